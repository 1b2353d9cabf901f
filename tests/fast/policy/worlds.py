"""Boxes, settings and arrivals for the simulator, each made from a seed."""

import math
import random
from dataclasses import replace

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Resources
from tests.fast import builders
from tests.fast.builders import QUEUED, WAITING
from tests.fast.policy.simulator import Pod, Simulator

HOUR_S, DAY_S = 3600, 86400
MEMORY_SET_UPS = [(1, 3), (2, 1), (4, 3), (1, 1), (2, 1.5)]  # swap for each byte of RAM; overcommit


class World:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.cpu_millis = dice.choice([2, 4, 8]) * 1000
        self.ram_bytes = dice.choice([2, 4, 8, 16]) * GIB
        swap_per_ram, overcommit_ratio = MEMORY_SET_UPS[seed % len(MEMORY_SET_UPS)]
        self.node = builders.node(
            f"{self.cpu_millis}m",
            self.ram_bytes,
            swap=int(self.ram_bytes * swap_per_ram),
            used=Resources(100, self.ram_bytes // 20),
            pressure=dice.choice([builders.NO_PRESSURE, builders.NO_PRESSURE, None]),
        )
        self.config = builders.config(f"""
            pool:
              cpu: {{usage: {{enabled: {dice.random() < 0.2}}}}}
              memory: {{overcommit-ratio: {overcommit_ratio}}}
        """)
        self.pods = []

    def simulator(self):
        return Simulator(self.node, self.config, self.pods)

    def add(self, role, largest_share, *, modes=("auto",), rank=0, **habits):
        """It asks for a share of the box. It may use less memory than that, or any CPU."""
        dice, name = self.dice, f"{role}-{len(self.pods)}"
        cpu_millis = round(self.cpu_millis * dice.uniform(0.02, largest_share))
        memory_bytes = round(self.ram_bytes * dice.uniform(0.02, largest_share))
        fields = {"cpu": f"{cpu_millis}m", "memory": memory_bytes, "priority": rank}
        fields["endless"] = "work_s" not in habits
        if role == "batch":
            annotations = {"on-priority": dice.choice(modes)}
            workload = builders.batch(name, annotations=annotations, **fields, **QUEUED)
        else:
            workload = builders.pod(name, role, **fields, **WAITING)
        wants = Resources(
            round(cpu_millis * dice.choice([0.3, 1, 1, 2 if role == "batch" else 1])),
            round(memory_bytes * dice.choice([0.5, 0.9, 1])),
        )
        growth = dice.choice([5, 50, 200]) * MIB
        self.pods.append(Pod(workload, wants, growth_bytes_per_s=growth, **habits))


def busy_days(seed, days):
    """Jobs of every size, urgent work now and then, and some of each that never ends."""
    world = World(seed)
    dice, modes = world.dice, ("auto", "auto", "pause", "throttle")
    world.add("normal", 0.15, burst_s=dice.choice([0, 0, 900]))
    if seed % 2:
        world.add("priority", 0.6, arrives_s=dice.uniform(0, DAY_S / 2), touchy=seed % 4 == 1)
    for _ in range(dice.choice([0, 0, 1, 3])):
        world.add("batch", 0.3, modes=modes, arrives_s=dice.uniform(0, DAY_S / 2))
    for _ in range(8 * days):
        arrives_s = dice.uniform(0, days * DAY_S)
        for _ in range(dice.choice([1, 1, 2, 6])):
            world.add(
                "batch",
                dice.choice([0.2, 0.5, 0.95]),
                modes=modes,
                rank=dice.choice([0, 0, -10, 10]),
                arrives_s=arrives_s,
                work_s=dice.uniform(30, 900),
            )
        for _ in range(dice.choice([0, 1, 2])):
            world.add(
                "priority",
                0.25 if seed % 2 else 0.8,
                arrives_s=arrives_s + dice.uniform(-300, 600),
                work_s=dice.uniform(10, HOUR_S),
                touchy=dice.random() < 0.2,
                broken=dice.random() < 0.1,
            )
    return world


def steady(seed, *, crowded):
    """Nothing comes or goes after the first minute. Unless it is crowded, all memory fits."""
    world = World(seed)
    world.add("normal", 0.15)
    if seed % 2:
        world.add("priority", 0.6 if crowded else 0.3, arrives_s=60)
    for _ in range(4):
        world.add("batch", 0.5 if crowded else 0.1, modes=("auto", "throttle"))
    for pod in world.pods if not crowded else ():
        if pod.is_batch:  # so that the CPU, at least, is short
            pod.wants = Resources(pod.wants.cpu_millis * 6, pod.wants.memory_bytes)
    assert all(pod.work_s == math.inf for pod in world.pods)
    return world


def beside_a_camera(seed):
    """An always-on priority pod that takes its whole request at full speed now and then."""
    world = World(seed)
    dice = world.dice
    request = Resources(world.cpu_millis // 2, int(world.ram_bytes * dice.uniform(0.5, 0.8)))
    fields = {"cpu": f"{request.cpu_millis}m", "memory": request.memory_bytes, "endless": True}
    world.pods.append(
        Pod(
            builders.priority("camera", **fields, **WAITING),
            request,
            growth_bytes_per_s=10 * GIB,
            burst_s=dice.choice([900, 1800]),
            between_bursts=Resources(20, request.memory_bytes // 10),
        )
    )
    swap = replace(world.node.swap, disk_bytes=int(world.ram_bytes * dice.choice([0.5, 1, 2])))
    world.node = replace(world.node, swap=swap)
    for _ in range(20):
        world.add(
            "batch",
            dice.choice([0.1, 0.45]),
            modes=("auto", "auto", "throttle"),
            arrives_s=dice.uniform(0, 2 * HOUR_S),
            work_s=dice.choice([3, 60, 900]),
        )
    return world
