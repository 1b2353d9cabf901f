"""The metrics. Gauges are made from the status at each scrape, so none outlives its pod."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from k3sprio.model.events import Event, Verb
from k3sprio.model.printing import printable
from k3sprio.model.reasons import Reason
from k3sprio.model.status import Amounts, Status, WaitsStatus, WorkloadStatus
from k3sprio.model.workloads import KILL_REASONS

MAX_PODS = 250  # with series of their own; the kubelet runs 110 unless told otherwise
_START_BUCKETS_S = (0.5, 1, 2, 3, 5, 10, 20, 30, 60, 120, 300)
_BATCH_STATES = ("running", "throttled", "paused", "queued")
_POD_LABELS = ("namespace", "pod", "role")


class Metrics:
    """Also a recorder of events. Other parts add their collectors to `registry`."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._actions = Counter(
            "k3sprio_actions",
            "Events recorded in the history, by action.",
            ["action"],
            registry=self.registry,
        )
        for verb in Verb:  # increase() misses the first count of a series that starts at 1
            self._actions.labels(verb.value)
        self._kills = Counter(
            "k3sprio_kills", "Pods and containers that were killed.", registry=self.registry
        )
        self._lost_s = Counter(
            "k3sprio_lost_cpu_seconds", "The CPU time of what was killed.", registry=self.registry
        )
        self._spared = Counter(
            "k3sprio_preemptions_avoided",
            "Times that stock Kubernetes would have preempted a batch pod.",
            registry=self.registry,
        )
        self._start_s = Histogram(
            "k3sprio_priority_start_seconds",
            "From the creation of priority work until it runs.",
            buckets=_START_BUCKETS_S,
            registry=self.registry,
        )

    def record(self, entries: Sequence[Event]) -> None:
        for event in entries:
            self._actions.labels(event.verb.value).inc()
            killed_in_place = event.verb is Verb.RESTART and event.reason in KILL_REASONS
            if event.verb is Verb.KILLED or killed_in_place:
                self._kills.inc()
                self._lost_s.inc(event.cpu_s or 0)
            if event.reason == Reason.STOCK_PREEMPTS:
                self._spared.inc()
            if event.verb is Verb.PRIORITY_RUNNING and event.duration_s is not None:
                self._start_s.observe(event.duration_s)


class StatusCollector(Collector):
    def __init__(self, status: Callable[[], Status | None], idle_s: Callable[[], float]) -> None:
        self.names_pods = False
        self._status = status
        self._idle_s = idle_s

    def collect(self) -> Iterator[Metric]:
        yield _gauge("loop_age_seconds", "Time since the last reconcile.", self._idle_s())
        if status := self._status():
            yield from _service(status)
            yield from _node(status)
            pods = [pod for pod in status["pods"] if pod["state"] != "finished"]
            yield from _workloads(pods)
            yield from _priority(status, pods)
            yield from _by_pod(pods, MAX_PODS if self.names_pods else 0)
            yield from _network(status)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"k3sprio_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"k3sprio_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _service(status: Status) -> Iterator[Metric]:
    yield _gauges("build_info", "The running release.", "version", {status["version"]: 1})
    yield _gauge("notices", "Problems and fallbacks that the status lists.", len(status["notices"]))
    service = status["sections"].get("service", {})
    if (connected := service.get("api_connected")) is not None:
        yield _gauge("api_connected", "Whether the API server answers.", int(connected))
    for name, meaning in (
        ("webhook_calls", "Calls to the webhook."),
        ("webhook_missed", "Batch pods that were created without the webhook."),
    ):
        if name in service:
            yield CounterMetricFamily(f"k3sprio_{name}", meaning, service[name])


def _node(status: Status) -> Iterator[Metric]:
    pool: dict[str, Amounts] = {part: status["pool"][part] for part in ("size", "charged")}
    meaning = "What is left for batch work (size), and what admitted batch work needs (charged)."
    cores = {part: amounts["cpu_millis"] / 1000 for part, amounts in pool.items()}
    memory = {part: amounts["memory_bytes"] for part, amounts in pool.items()}
    yield _gauges("pool_cpu_cores", meaning, "part", cores)
    yield _gauges("pool_memory_bytes", meaning, "part", memory)

    swap = status["node"]["swap"]
    devices = {"disk": swap["disk_bytes"], "zram": swap["zram_bytes"]}
    yield _gauges("swap_size_bytes", "The node's swap.", "device", devices)
    yield _gauge("swap_used_bytes", "Swap in use.", swap["used_bytes"])
    yield _gauge("swap_usable_bytes", "Swap that can back batch memory.", swap["usable_bytes"])
    yield CounterMetricFamily(
        "k3sprio_swap_written_bytes", "Written to swap since boot.", swap["written_bytes"]
    )
    if (celsius := status["node"]["cpu_celsius"]) is not None:
        yield _gauge("cpu_temperature_celsius", "The CPU's temperature.", celsius)
    if (on_battery := status["node"]["on_battery"]) is not None:
        yield _gauge("on_battery", "Whether the node runs on a battery or a UPS.", on_battery)
    drain = status["drain"]
    drain_s = max(1, status["at"] - drain["began_at"]) if drain else 0
    yield _gauge("drain_seconds", "For how long a drain has been in force.", drain_s)
    awaited = len(drain["waits_for"]) if drain else 0
    yield _gauge("drain_awaited_pods", "Batch pods that a drain waits for.", awaited)
    if pressure := status["node"]["pressure"]:
        shares = {
            "cpu": pressure["cpu_percent"] / 100,
            "memory": pressure["memory_percent"] / 100,
            "memory_full": pressure["memory_full_percent"] / 100,
            "io": pressure["io_percent"] / 100,
        }
        yield _gauges(
            "pressure_ratio", "The share of time that tasks stall (PSI).", "resource", shares
        )


def _network(status: Status) -> Iterator[Metric]:
    if network := status["sections"].get("network"):
        yield _gauge(
            "network_yielding_workloads", "Workloads whose TCP yields.", network["yielding"]
        )
        both = {way: network[f"{way}link_bits_per_s"] for way in ("up", "down")}
        rates = {way: rate / 8 for way, rate in both.items() if rate}
        meaning = "The link's rate, while cake shapes it."
        yield _gauges("network_link_bytes_per_second", meaning, "direction", rates)


def _workloads(pods: list[WorkloadStatus]) -> Iterator[Metric]:
    states = Tally(pod["state"] for pod in pods if pod["role"] == "batch")
    longest_s = {
        state: max((pod["held_back_s"] or 0 for pod in pods if pod["state"] == state), default=0)
        for state in _BATCH_STATES[1:]
    }
    warnings = Tally(warning["reason"] for pod in pods for warning in pod["warnings"])
    by_state = {state: states[state] for state in _BATCH_STATES}
    claiming = sum(pod["claims"] for pod in pods)
    yield _gauge("priority_workloads", "Priority workloads that claim the node.", claiming)
    yield _gauges("batch_workloads", "Batch workloads.", "state", by_state)
    yield _gauges(
        "longest_held_back_seconds", "The longest time so far in this state.", "state", longest_s
    )
    yield _gauges("warnings", "Workloads that have a warning in the status.", "reason", warnings)
    swapped_bytes = sum(pod["swap_bytes"] or 0 for pod in pods if pod["role"] == "priority")
    yield _gauge("priority_swap_bytes", "Priority work's memory in swap.", swapped_bytes)


def _priority(status: Status, pods: list[WorkloadStatus]) -> Iterator[Metric]:
    pending_s = max((pod["pending_s"] or 0 for pod in pods if pod["is_pending"]), default=0)
    yield _gauge("priority_pending_seconds", "The longest wait so far for a start.", pending_s)
    meaning = "How long the worst-off priority workload has waited."
    family = CounterMetricFamily("k3sprio_priority_wait_seconds", meaning, labels=["resource"])
    for resource, seconds in _by_resource(status["priority_waits"]):
        family.add_metric([resource], seconds)
    yield family


def _by_resource(waits: WaitsStatus | None) -> list[tuple[str, float]]:
    each = (
        {"cpu": waits["cpu_s"], "memory": waits["memory_s"], "io": waits["io_s"]} if waits else {}
    )
    return [(resource, seconds) for resource, seconds in each.items() if seconds is not None]


def _by_pod(pods: list[WorkloadStatus], most: int) -> Iterator[Metric]:
    measured = [pod for pod in pods if pod["memory_bytes"] is not None]
    measured.sort(key=lambda pod: (pod["role"] == "normal", -(pod["swap_bytes"] or 0)))
    # A pod and the one that replaces it can share a name, but two series cannot.
    shown = {
        (printable(pod["namespace"]), printable(pod["name"]), pod["role"]): pod
        for pod in reversed(measured[:most])
    }
    yield _gauge("pods_omitted", "Workloads left out of pod_*.", len(measured) - len(shown))
    readings: list[tuple[str, str, Callable[[WorkloadStatus], float | None]]] = [
        ("swap_bytes", "A workload's memory in swap.", lambda pod: pod["swap_bytes"]),
        ("memory_bytes", "A workload's memory in RAM.", lambda pod: pod["memory_bytes"]),
        ("copied_bytes", "Its memory in RAM that has a copy in swap.", lambda p: p["copied_bytes"]),
        ("held_back_seconds", "How long it has been held back.", lambda pod: pod["held_back_s"]),
        ("ends_in_seconds", "An estimate of the time until it ends.", lambda pod: pod["ends_in_s"]),
        ("blocks_priority", "1 while it keeps a priority pod off the node.", _blocks_priority),
    ]
    for name, meaning, read in readings:
        family = GaugeMetricFamily(f"k3sprio_pod_{name}", meaning, labels=_POD_LABELS)
        for labels, pod in shown.items():
            if (value := read(pod)) is not None:
                family.add_metric(labels, value)
        yield family
    meaning, names = "How long priority work has waited.", (*_POD_LABELS, "resource")
    waits = CounterMetricFamily("k3sprio_pod_wait_seconds", meaning, labels=names)
    for labels, pod in shown.items():
        for resource, seconds in _by_resource(pod["waits"]):
            waits.add_metric((*labels, resource), seconds)
    yield waits


def _blocks_priority(pod: WorkloadStatus) -> int | None:
    return 1 if pod["reason"] == Reason.BLOCKS_PRIORITY else None
