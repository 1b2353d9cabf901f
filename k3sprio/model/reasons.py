"""The named reason behind every decision. Logs, history, events and the dashboard show it."""

from k3sprio.model.workloads import Word


class Reason(Word):
    meaning: str

    def __new__(cls, value: str, meaning: str = "") -> "Reason":
        member = str.__new__(cls, value)
        member._value_ = value
        member.meaning = meaning
        return member

    # Left alone
    NORMAL = "normal", "It is neither priority nor batch work, so it is never restrained"
    SYSTEM = "system", "System workloads are never restrained and never count as priority work"
    FINISHED = "finished", "It has finished"
    TERMINATING = "terminating", "It is being stopped, so it runs freely to shut down"
    NOT_STARTED = "not-started", "It has not started yet"
    ROOM = "room", "The batch pool has room for it"
    ALONE = "alone", "It is larger than the batch pool, so it runs alone"
    BLOCKS_PRIORITY = (
        "blocks-priority",
        "It runs on, since only its end makes room for priority work",
    )
    FIXED_DEADLINE = "fixed-deadline", "It runs freely, since its deadline cannot be stopped"
    RESUMED_BY_HAND = "resumed-by-hand", "It was resumed by hand"

    # Priority work
    STARTING = "starting", "It is starting, and batch work makes way"
    ACTIVE = "active", "It is running, and batch work makes way"
    IDLE = "idle", "It is idle, so batch work may have what it does not use"
    UNSCHEDULABLE = "unschedulable", "It cannot be scheduled, so nothing is set aside for it"
    CANNOT_START = "cannot-start", "It is failing to start, so nothing is set aside for it"
    EXITED = "exited", "Its containers have exited"

    # Restraints
    PRIORITY_STARTING = "priority-starting", "Priority work is starting"
    PRIORITY_RUNNING = "priority-running", "Priority work is running"
    PRIORITY_STALLED = "priority-stalled", "Priority work had to wait for CPU"
    CPU_POOL = "cpu-pool", "The batch pool is short of CPU"
    MEMORY_POOL = "memory-pool", "The batch pool is short of memory"
    CPU_USAGE = "cpu-usage", "The node's CPU use is over its threshold"
    MEMORY_USAGE = "memory-usage", "The node's memory use is over its threshold"
    TURN = "turn", "It has been paused for its max-pause, so it gets a short turn to run"
    PRIORITY_IDLE = "priority-idle", "Idle priority work may be waiting for it, so it gets a turn"
    TURN_OVER = "turn-over", "It is another batch workload's turn to use the memory"
    WARMING_UP = "warming-up", "A container is starting, so it cannot be paused yet"
    MAY_BE_EVICTED = "may-be-evicted", "It is not frozen, so that its preStop hook could run"
    SWAP_FULL = "swap-full", "Swap is nearly full, and its memory was growing the fastest"
    THRASHING = "thrashing", "The node is thrashing, and it had the most major page faults"
    TIME_WINDOW = "time-window", "A time window in the config restrains batch work"
    NODE_PROBLEM = "node-problem", "A node condition pauses batch work"
    TOO_HOT = "too-hot", "The CPU is near its temperature limit"
    ON_BATTERY = "on-battery", "The node runs on a battery"
    PAUSED_BY_HAND = "paused-by-hand", "It was paused by hand"

    # The queue
    NO_ROOM = "no-room", "The batch pool has no room for it yet"
    BEHIND_OTHERS = "behind-others", "Other batch work is ahead of it in the queue"
    NO_SWAP_ROOM = "no-swap-room", "Swap has no room for more batch work yet"
    DRAINING = "draining", "The node is being drained, so no new batch work is admitted"
    NEVER_FITS = "never-fits", "It requests more than this node can ever give it"
    OTHER_GATE = "other-gate", "Another controller's scheduling gate holds it"
    REPLACEMENT = "replacement", "It replaces a pod of the same Deployment"
    WAITED_LONG = "waited-long", "It has been queued for its max-pause, so it is admitted anyway"
    GANG = "gang", "It is admitted with the pods that cannot finish without it"
    BACKFILL = "backfill", "It fits in room that the batch work ahead of it cannot use yet"
    SEVERAL_NODES = "several-nodes", "The cluster has several nodes, so nothing is queued"

    # Memory
    MAKE_ROOM = "make-room", "Its memory was swapped out to keep RAM free"
    COLD_MEMORY = "cold-memory", "Memory that it was not using was swapped out"
    OUT_OF_MEMORY = "out-of-memory", "It is evicted, since RAM and swap are both full"

    # Reservations
    RESERVED_BY_HAND = "reserved-by-hand", "Memory was reserved by hand"
    CRONJOB_DUE = "cronjob-due", "Memory was reserved, since a priority CronJob runs soon"
    TAKEN_OVER = "taken-over", "Priority work took over the reservation"
    EXPIRED = "expired", "The reservation expired, since no priority work took it over"
    CANCELLED = "cancelled", "The reservation was cancelled or replaced"

    # Where a promise cannot be kept
    REQUESTS_KEPT = "requests-kept", "It keeps some requests, so the scheduler may preempt it"
    BLOCKED = "blocked", "It cannot be scheduled until batch work ends"
    NO_SWAP = "no-swap", "Swap cannot hold its memory, so it may be OOM-killed"
    DEADLINE = "deadline", "Its deadline keeps counting while it waits, and may end it"
    SHARED_DEVICE = "shared-device", "It keeps its device or host port even while paused"
    FRAGILE_PROBE = "fragile-probe", "One missed liveness probe restarts it"
    PROBES_KEPT = "probes-kept", "The kubelet enforces its probes, so it is not paused"
    UNSWAPPABLE = "unswappable", "Part of its memory cannot go to swap, so it may be OOM-killed"
    CRONJOB_REPLACE = "cronjob-replace", "Its CronJob deletes it if the next run comes due first"
    POD_SLOTS = "pod-slots", "The node is running out of pod slots, so it may be preempted"
    DISK_SPACE = "disk-space", "The node's disk is nearly full, so the kubelet may evict it"
    GROWTH_SLOWED = (
        "growth-slowed",
        "Its memory growth is slowed, or batch work would be OOM-killed",
    )
    SWAP_WEAR = "swap-wear", "Swap is written fast enough to wear the disk"
    OVER_MAX_MEMORY = "over-max-memory", "Priority work wants more than priority.max-memory"
    REQUESTS_LOWERED = (
        "requests-lowered",
        "It is no longer batch work, but its requests stay lowered",
    )
    MEMORY_UNIT = "memory-unit", "A memory size is so small that its unit is probably wrong"
    BAD_SETTING = "bad-setting", "A label or annotation is ignored"

    # Only in the history
    MISSED_WEBHOOK = (
        "missed-webhook",
        "It missed the webhook, so its requests were lowered in place",
    )
    REQUEST_LENT = "request-lent", "A request is lowered while a more important pod needs the room"
    REQUEST_RETURNED = "request-returned", "A request is given back, since it is needed again"
    REQUEST_BACKED = "request-backed", "Its memory request is lowered, since swap can now hold more"
    FOUND_FROZEN = "found-frozen", "Its cgroup was found frozen, with no record of why"
    HUNG = "hung", "A container is stopped for failing its probe while nothing slowed it"
    STOCK_PREEMPTS = "stock-preempts", "Stock Kubernetes would have preempted it"
    STOCK_PENDING = "stock-pending", "Stock Kubernetes would have left it Pending behind batch work"
    DRAINED = "drained", "All batch work that had begun has finished"
    DRAIN_ENDED = "drain-ended", "The drain has ended, and the queue is open"
    REBOOTED = "rebooted", "The node has booted again, so the drain has ended"
    UPLINK = "uplink", "Batch work began or ceased to yield the uplink"
    SERVICE = "service", "The service started, stopped or read its config"
