"""A run of plans over pods that use what they request, unless the test says otherwise."""

from dataclasses import replace

from k3sprio.engine.commands import Command
from k3sprio.engine.reserving import reserve
from k3sprio.model.names import ROLE_LABEL
from k3sprio.model.plans import State
from k3sprio.model.quantities import parse_bytes
from k3sprio.model.snapshots import Usage
from k3sprio.model.workloads import Phase
from k3sprio.policy.planner import plan
from tests.fast.builders import config, in_phase, node, snapshot


class Rig:
    """Plans once when it is made. Change `node`, `usage` or `seen`, then `wait`."""

    def __init__(self, *workloads, settings="", on=None, usage=None, **seen):
        self.workloads = {each.uid: each for each in workloads}
        self.config, self.node = config(settings), on or node()
        self.usage, self.seen = usage or {}, seen
        self.now_s, self._state = 0, State()
        self._look()

    def __getitem__(self, uid):
        return self.plan.decisions[uid]

    def verdict(self, uid):
        return f"{self[uid].action} {self[uid].why.reason}"

    def having(self, action):
        return {uid for uid, each in self.plan.decisions.items() if each.action == action}

    def add(self, *workloads):
        self.workloads.update({each.uid: each for each in workloads})
        return self._look()

    def start(self, uid):
        return self.add(in_phase(self.workloads[uid], Phase.RUNNING))

    def remove(self, *uids):
        for uid in uids:
            del self.workloads[uid]
            self.usage.pop(uid, None)
        return self._look()

    def reserve(self, size, for_s=None):
        command = Command("reserve", "root", for_s=for_s, size_bytes=parse_bytes(size))
        reserved, _ = reserve(command, self._state.reservations, self.plan, self.now_s)
        self._state = replace(self._state, reservations=reserved)
        return self._look()

    def wait(self, seconds=1):
        """One plan, that much later."""
        self.now_s += seconds
        return self._look()

    def seconds_until(self, uid, verdict, *, step_s=1, most_s=7200):
        """None if it does not come."""
        began_s = self.now_s
        while not self.verdict(uid).startswith(verdict):
            if self.now_s - began_s >= most_s:
                return None
            self.wait(step_s)
        return self.now_s - began_s

    def _as_requested(self, workload):
        """Priority work is busy. What does not fit is in swap, and comes back at once."""
        last, asked = self._state.batch.get(workload.uid), workload.ledger
        if last and last.displaced:
            return Usage(swap_bytes=asked.memory_bytes)
        is_priority = workload.labels.get(ROLE_LABEL) == "priority"
        return Usage(max(asked.cpu_millis, 100 * is_priority), asked.memory_bytes)

    def _look(self):
        working = (each for each in self.workloads.values() if each.working)
        usage = {each.uid: self._as_requested(each) for each in working} | self.usage
        self.snapshot = snapshot(
            *self.workloads.values(), now_s=self.now_s, on=self.node, usage=usage, **self.seen
        )
        self.plan = plan(self.snapshot, self._state, self.config)
        self._state = self.plan.state
        return self
