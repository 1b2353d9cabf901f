"""A box of any size, for seeing how the cost of deciding grows."""

from dataclasses import replace

from k3sprio.engine.transitions import Transitions
from k3sprio.model.plans import State
from k3sprio.model.quantities import GIB
from k3sprio.policy.planner import plan
from tests.fast.builders import QUEUED, batch, config, node, pod, priority, snapshot, using

CONFIG = config("rules: [{match: {namespace: 'ml-*', owner: Job}, role: batch}]")
FEW, MANY = 110, 1100


def crowded(count, *, with_priority):
    """A box in proportion to its pods, where some are queued, some paused and some throttled."""
    makers = [pod, pod, priority if with_priority else pod, *[batch] * 8]
    pods = [
        makers[number % 11](
            f"pod-{number}",
            cpu="500m",
            memory="1Gi",
            priority=number * 7 % 5,
            created_at=number * 37 % 101,
            **(QUEUED if number % 11 > 8 else {}),
        )
        for number in range(count)
    ]
    usage = {each.uid: using("300m", "1Gi") for each in pods if each.working}
    on = node(cpu=count // 4, memory=count * GIB * 6 // 10, swap=count * GIB)
    return snapshot(*pods, on=on, usage=usage)


def decide(seen, *, and_tell):
    """The first plan takes victims; the later ones rotate them and give turns."""
    state, chronicle = State(), Transitions()
    for now_s in (0, 10, 700, 710):
        seen = replace(seen, now_s=now_s)
        wanted = plan(seen, state, CONFIG)
        state = wanted.state
        if and_tell:
            chronicle.news(seen, wanted)
    return wanted
