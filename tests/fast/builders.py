"""Short ways to write workloads, nodes, snapshots and settings.

    scene = snapshot(batch("backup", cpu=2, memory="4Gi"), priority("urgent", **WAITING))
    plan(scene, State(), config("batch: {max-pause: 5m}"))

A workload's UID is its name. CPU and memory are written as in a manifest.
"""

from dataclasses import replace

import yaml

from k3sprio.admission.patches import TOKEN
from k3sprio.config.settings import Config
from k3sprio.model import names
from k3sprio.model.quantities import parse_bytes, parse_cpu_millis
from k3sprio.model.snapshots import Node, Observation, Pressure, Snapshot, Swap, Usage
from k3sprio.model.workloads import NOTHING, Container, Kind, Phase, Resources, Workload

NODE_NAME = "box"
MONDAY_NOON_AT = 1_704_110_400.0  # 2024-01-01 12:00 UTC
NO_PRESSURE = Pressure()

# A pod runs unless it is given one of these.
WAITING = {"phase": Phase.WAITING}
QUEUED = {"phase": Phase.WAITING, "gated": True}
UNSCHEDULABLE = {"phase": Phase.UNSCHEDULABLE}
FINISHED = {"phase": Phase.FINISHED}


def amounts(cpu=0, memory=0):
    return Resources(parse_cpu_millis(cpu), parse_bytes(memory))


def config(text=""):
    """Settings, as config.yaml would give them."""
    return Config.model_validate(yaml.safe_load(text) or {})


def pod(name, role=None, *, cpu=0, memory=0, liveness=None, restarts=0, **fields):
    """A pod with one container. Other keywords are the fields of `Workload`."""
    labels = {**({names.ROLE_LABEL: role} if role else {}), **fields.pop("labels", {})}
    ledger = amounts(cpu, memory)
    container = Container("main", id=f"{name}-{restarts}", liveness=liveness, restarts=restarts)
    usual = Workload(
        uid=name,
        name=name,
        namespace="default",
        labels=labels,
        cgroup_id=name,
        containers=(replace(container, requests=fields.get("requests", ledger)),),
        requests=ledger,
        ledger=ledger,
    )
    return replace(in_phase(usual, fields.get("phase", Phase.RUNNING)), **fields)


def priority(name, **fields):
    return pod(name, "priority", **fields)


def batch(name, **fields):
    """As the webhook leaves it: its requests are in the ledger."""
    left = Resources(0, TOKEN.memory_bytes) if fields.get("memory") else NOTHING
    return pod(name, "batch", **{"requests": left, **fields})


def unit(name, **fields):
    return Workload(name, name, kind=Kind.UNIT, cgroup_id=f"/system.slice/{name}", **fields)


def in_phase(workload, phase):
    """The same pod, earlier or later in its life, and with no gate."""
    running, placed = phase is Phase.RUNNING, phase in (Phase.RUNNING, Phase.FINISHED)
    return replace(
        workload,
        phase=phase,
        gated=False,
        node_name=NODE_NAME if placed else "",
        containers=tuple(replace(c, running=running, started=running) for c in workload.containers),
    )


def using(cpu=0, memory=0, swap=0, **fields):
    return Usage(parse_cpu_millis(cpu), parse_bytes(memory), parse_bytes(swap), **fields)


def node(cpu=4, memory="8Gi", swap="16Gi", *, used=NOTHING, pressure=NO_PRESSURE, **fields):
    """`swap` is a size on disk, or a whole `Swap`."""
    size = amounts(cpu, memory)
    swap = swap if isinstance(swap, Swap) else Swap(disk_bytes=parse_bytes(swap))
    return replace(Node(NODE_NAME, size, size, used, swap, pressure), **fields)


def observation(*workloads, on=None, usage=None, **fields):
    """What the workloads use, by UID, is added to what the node uses by itself."""
    on, usage = on or node(), usage or {}
    used = sum((Resources(each.cpu_millis, each.memory_bytes) for each in usage.values()), on.used)
    swapped_bytes = on.swap.used_bytes + sum(each.swap_bytes for each in usage.values())
    on = replace(on, used=used, swap=replace(on.swap, used_bytes=swapped_bytes))
    return Observation(on, workloads, usage, **fields)


def snapshot(*workloads, now_s=0.0, overrides=None, node_problem="", **seen):
    """Other keywords go to `observation`. The clock starts at noon UTC on a Monday."""
    observed = observation(*workloads, **seen)
    return Snapshot(now_s, MONDAY_NOON_AT + now_s, observed, overrides or {}, node_problem)
