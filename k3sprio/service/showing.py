"""Which states a plan gives the pods and the node, and which of them are worth a write now."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from k3sprio.engine.describe import STATES
from k3sprio.kube.states import RUNNING, PodState, shows
from k3sprio.model.plans import Action, Decision, Plan, Pool
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Kind, Phase, Resource, Resources, Role, Workload
from k3sprio.policy.pool import amount_text
from k3sprio.runtime.rate_limit import RateLimit

_EXACT_PLACES = 10  # or each admission would cost a write for every pod in the queue
_ROUND_PLACES = (10, 20, 50, 100, 200, 500, 1000)
_SETTLE_S = 2
# k3s rebuilds its firewall whenever a pod's label changes, so writes wait for starts to end.
_LONGEST_START_S = 30
_BURST, _WRITE_EVERY_S = 10, 30  # for each pod
_POOL_PERCENT, _POOL_EVERY_S, _HEARTBEAT_S = 10, 30, 300


def pod_state(decision: Decision) -> PodState | None:
    if decision.settings.role is not Role.BATCH or decision.workload.phase is Phase.FINISHED:
        return None
    state = STATES.get(decision.action, RUNNING)
    pod, why = decision.workload, decision.why
    unready = decision.action is Action.PAUSE and (pod.behind_service or pod.shown.unready)
    return PodState(state, why.reason.value, str(why), _place(decision), unready)


def _place(decision: Decision) -> str:
    if not (position := decision.queue_position):
        return ""
    if position <= _EXACT_PLACES:
        return f"It is number {position} in the queue."
    return f"At least {max(n for n in _ROUND_PLACES if n < position)} pods are ahead of it."


class Write(NamedTuple):
    pod: Workload
    state: PodState | None


@dataclass
class PodPacer:
    """A pod that flaps gets a burst of writes, and then one now and again."""

    _stale_s: dict[str, float] = field(default_factory=dict)  # since when; by UID
    _limit: RateLimit = field(default_factory=lambda: RateLimit(_BURST, _WRITE_EVERY_S))
    _writes: Mapping[str, Write] = field(default_factory=dict)
    _is_starting: bool = False

    def follow(self, plan: Plan, now_s: float) -> None:
        pods = (each for each in plan.decisions.values() if _is_there(each.workload))
        wanted = (Write(each.workload, pod_state(each)) for each in pods)
        self._writes = {each.pod.uid: each for each in wanted if not shows(*each)}
        self._is_starting = any(d.why.reason is Reason.STARTING for d in plan.decisions.values())
        self._stale_s = {uid: self._stale_s.get(uid, now_s) for uid in self._writes}

    def take(self, now_s: float) -> Write | None:
        """The next that is due. A long queue does not hold up the pods that run."""
        due = [self._writes[uid] for uid in self._stale_s if self._due_s(uid) <= now_s]
        if not (write := min(due, key=lambda each: each.pod.gated, default=None)):
            return None
        del self._stale_s[write.pod.uid]
        self._limit.spend(write.pod.uid, now_s)
        return write

    def next_due_s(self) -> float | None:
        return min(map(self._due_s, self._stale_s), default=None)

    def _due_s(self, uid: str) -> float:
        pod, state = self._writes[uid]
        unready = bool(state and state.unready)
        if pod.shown.unready and not unready:
            return self._stale_s[uid]
        delay_s = _LONGEST_START_S if self._is_starting else _SETTLE_S
        delay_s = delay_s if unready == pod.shown.unready else 0  # its clients are waiting
        return max(self._stale_s[uid] + delay_s, self._limit.allowed_from_s(uid))


def _is_there(pod: Workload) -> bool:
    return pod.kind is Kind.POD and not (pod.deleting and pod.phase is Phase.FINISHED)


def node_message(pool: Pool) -> str:
    cpu, memory = (amount_text(each, pool.size[each]) for each in Resource)
    return f"k3sprio is running. The batch pool has {cpu} and {memory} of memory."


def node_is_due(pool: Pool, shown: Resources, age_s: float) -> bool:
    moved = any(
        abs(pool.size[each] - shown[each]) * 100 >= pool.allocatable[each] * _POOL_PERCENT
        for each in Resource
    )
    return age_s >= (_POOL_EVERY_S if moved else _HEARTBEAT_S)
