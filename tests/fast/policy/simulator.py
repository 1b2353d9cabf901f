"""A box in arithmetic: a scheduler, CPUs, RAM and a swap disk that do as the plans say."""

import math
from collections import deque
from dataclasses import dataclass, replace

from k3sprio.model.plans import Action, State
from k3sprio.model.quantities import MIB
from k3sprio.model.snapshots import Pressure, Usage
from k3sprio.model.workloads import NOTHING, Phase, Resources, Workload
from k3sprio.policy.planner import plan
from tests.fast.builders import in_phase, snapshot

DISK_BYTES_PER_S = 100 * MIB
START_S = 3
# The clock leaps while nothing happens, or a day would take minutes.
SHORT_STEP_S, GROWING_STEP_S, LONG_STEP_S = 2, 10, 60


@dataclass(eq=False)
class Pod:
    workload: Workload
    wants: Resources  # what it uses when nothing stops it
    arrives_s: float = 0
    work_s: float = math.inf  # how long it takes on an idle box
    growth_bytes_per_s: int = 50 * MIB
    burst_s: float = 0  # it wants half as much in every other stretch of this length
    between_bursts: Resources | None = None  # or else it wants this then
    touchy: bool = False  # it stalls beside any busy batch work
    broken: bool = False  # its image cannot be pulled

    placed_s: float | None = None
    usage: Usage = Usage()  # noqa: RUF009 (frozen)

    @property
    def is_batch(self):
        return self.workload.labels.get("k3sprio.io/role") == "batch"

    def is_due_to_start(self, now_s):
        waiting = self.placed_s is not None and not (self.workload.working or self.broken)
        return waiting and now_s - self.placed_s >= START_S

    def wants_at(self, now_s):
        if self.burst_s and now_s // self.burst_s % 2:
            half = Resources(self.wants.cpu_millis // 2, self.wants.memory_bytes // 2)
            return self.between_bursts or half
        return self.wants


class Simulator:
    def __init__(self, node, config, pods):
        self.node, self.config = node, config
        self.coming = deque(sorted(map(replace, pods), key=lambda pod: pod.arrives_s))
        self.pods, self.finished_s = [], {}
        self.now_s = 0
        self.disturbed_s = 0  # when a pod last came, started or went
        self.out_of_memory = False

    def run(self, until_s, longest_step_s=LONG_STEP_S):
        """Yields each snapshot, the state that went with it, and the plan."""
        state, actions = State(), None
        while self.now_s < until_s:
            self._arrive()
            usage = {pod.workload.uid: pod.usage for pod in self.pods if pod.workload.working}
            workloads = (pod.workload for pod in self.pods)
            seen = snapshot(*workloads, now_s=self.now_s, on=self.node, usage=usage)
            wanted = plan(seen, state, self.config)
            yield seen, state, wanted
            before, actions = actions, [each.action for each in wanted.decisions.values()]
            state = wanted.state
            step_s = SHORT_STEP_S if actions != before else min(longest_step_s, self._step_s())
            self._share_cpu_and_memory(wanted.decisions, step_s)
            self.now_s += step_s
            self._move_on(wanted.decisions, step_s)

    def work_is_left(self):
        return any(pod.work_s < math.inf for pod in (*self.coming, *self.pods))

    def _step_s(self):
        growing = any(pod.usage.growth_bytes_per_s and not pod.burst_s for pod in self.pods)
        calm_s = self.now_s - self.disturbed_s
        calm_s = min(calm_s, GROWING_STEP_S if growing else max(LONG_STEP_S, calm_s / 4))
        until_next_s = self.coming[0].arrives_s - self.now_s if self.coming else math.inf
        return max(SHORT_STEP_S, min(calm_s, until_next_s))

    def _arrive(self):
        while self.coming and self.coming[0].arrives_s <= self.now_s:
            pod = self.coming.popleft()
            pod.workload = replace(pod.workload, created_at=pod.arrives_s)
            self.pods.append(pod)
            self.disturbed_s = self.now_s

    def _move_on(self, decisions, step_s):
        taken = sum((p.workload.requests for p in self.pods if p.placed_s is not None), NOTHING)
        for pod in list(self.pods):
            workload = pod.workload
            if pod.broken:
                pod.work_s -= step_s  # until somebody deletes it
            if pod.work_s <= 0:
                self.pods.remove(pod)
                self.finished_s[workload.uid] = self.now_s
            elif pod.placed_s is None and decisions[workload.uid].action is not Action.QUEUE:
                fits = (taken + workload.requests).fits_in(self.node.allocatable)
                if fits:
                    pod.placed_s, taken = self.now_s, taken + workload.requests
                    self.disturbed_s = self.now_s
                pod.workload = in_phase(workload, Phase.WAITING if fits else Phase.UNSCHEDULABLE)
            elif pod.is_due_to_start(self.now_s):
                pod.workload = in_phase(workload, Phase.RUNNING)
            if pod.work_s <= 0 or pod.workload.phase is not workload.phase:
                self.disturbed_s = self.now_s

    def _share_cpu_and_memory(self, decisions, step_s):
        pods = {pod: decisions[pod.workload.uid] for pod in self.pods if pod.workload.working}
        cpus = self._share_cpu(pods)
        memories, read_bytes, written_bytes = self._share_memory(pods, step_s)
        batch_millis = sum(millis for pod, millis in cpus.items() if pod.is_batch)
        worst_stall_percent = 0
        for pod, (resident, swapped) in memories.items():
            missing = swapped / (resident + swapped) if swapped and cpus[pod] else 0
            speed = cpus[pod] / pod.wants_at(self.now_s).cpu_millis * max(0.05, 1 - missing)
            pod.work_s -= speed * step_s
            grown = resident + swapped - pod.usage.memory_bytes - pod.usage.swap_bytes
            pod.usage = Usage(
                cpus[pod],
                resident,
                swapped,
                growth_bytes_per_s=int(grown / step_s),
                major_faults_per_s=round(5000 * missing),
                cpu_stall_percent=30 if pod.touchy and batch_millis > 100 else 0,
                memory_stall_percent=100 * missing,
            )
            worst_stall_percent = max(worst_stall_percent, min(100, 300 * missing))
        swap = replace(
            self.node.swap,
            in_bytes_per_s=int(read_bytes / step_s),
            out_bytes_per_s=int(written_bytes / step_s),
            written_bytes=self.node.swap.written_bytes + written_bytes,
        )
        pressure = self.node.pressure and Pressure(memory_full_percent=worst_stall_percent)
        self.node = replace(self.node, swap=swap, pressure=pressure)

    def _share_cpu(self, pods):
        """Batch work has the lowest weight, but is never left with nothing at all."""
        asks = {
            pod: min(pod.wants_at(self.now_s).cpu_millis, decision.cpu_cap_millis or math.inf)
            * (decision.action is not Action.PAUSE)
            for pod, decision in pods.items()
        }
        left = self.node.capacity.cpu_millis - self.node.used.cpu_millis
        shares = {}
        for is_batch in (False, True):
            tier = sorted((pod for pod in pods if pod.is_batch == is_batch), key=asks.get)
            for served, pod in enumerate(tier):
                shares[pod] = min(asks[pod], max(10, left // (len(tier) - served)))
                left -= shares[pod]
        return shares

    def _share_memory(self, pods, step_s):
        """Each pod's resident and swapped bytes, and what was read from swap and written to it."""
        memories, read, written = {}, 0, 0
        disk_bytes = int(DISK_BYTES_PER_S * step_s)
        for pod, decision in pods.items():
            resident, swapped = pod.usage.memory_bytes, pod.usage.swap_bytes
            out = min(decision.swap_out_bytes, resident, max(0, disk_bytes - written))
            if decision.action is not Action.PAUSE:
                back = min(swapped, max(0, disk_bytes - read))
                lacking = pod.wants_at(self.now_s).memory_bytes - resident - swapped
                resident += back + min(lacking, int(pod.growth_bytes_per_s * step_s))
                swapped, read = swapped - back, read + back
                out = max(0, resident - (decision.memory_cap_bytes or resident))
            memories[pod], written = [resident - out, swapped + out], written + out

        # The kernel takes what is still missing, from all batch pods alike.
        ram = self.node.capacity.memory_bytes * 99 // 100 - self.node.used.memory_bytes
        over = sum(resident for resident, _ in memories.values()) - ram
        batch = [memory for pod, memory in memories.items() if pod.is_batch]
        in_batch = sum(resident for resident, _ in batch)
        for memory in batch if over > 0 and in_batch else ():
            out = memory[0] * min(over, in_batch) // in_batch
            memory[0], memory[1], written = memory[0] - out, memory[1] + out, written + out
        self.out_of_memory |= sum(swapped for _, swapped in batch) > self.node.swap.total_bytes
        return memories, read, written
