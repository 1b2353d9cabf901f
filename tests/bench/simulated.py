"""Two streams of priority Jobs in the policy's simulator. Prints what they cost, as JSON.

It runs in the tree of whichever release is measured, so it uses only what all of them have.
"""

import json
from dataclasses import replace

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Resources
from tests.fast.builders import QUEUED, WAITING, batch, config, node, priority
from tests.fast.policy.simulator import Pod, Simulator

LONGEST_S = 6 * 3600


def beside_a_stream(job, each, period_s):
    """The job's minutes and the GiB written to swap, until it ends or six hours have passed."""
    size, asked = job.wants.memory_bytes, each.wants.memory_bytes
    pods = [replace(job, workload=batch("job", cpu=1, memory=size, **QUEUED))]
    for arrives_s in range(60, LONGEST_S, period_s):
        workload = priority(f"urgent-{arrives_s}", cpu="100m", memory=asked, **WAITING)
        pods.append(replace(each, workload=workload, arrives_s=arrives_s))
    box = Simulator(node(used=Resources(100, 400 * MIB)), config(), pods)
    for _ in box.run(LONGEST_S, longest_step_s=2):
        if "job" in box.finished_s:
            break
    return {"minutes": box.now_s / 60, "written_gib": box.node.swap.written_bytes / GIB}


def large(job_mib, loading_mib_per_s):
    job = Pod(None, Resources(1000, job_mib * MIB), work_s=3600, growth_bytes_per_s=200 * MIB)
    each = Pod(
        None, Resources(1000, 4 * GIB), work_s=20, growth_bytes_per_s=loading_mib_per_s * MIB
    )
    return beside_a_stream(job, each, period_s=60)


def tiny():
    job = Pod(None, Resources(3800, GIB), work_s=600)
    return beside_a_stream(job, Pod(None, Resources(100, 16 * MIB), work_s=1), period_s=4)


if __name__ == "__main__":
    print(
        json.dumps({"fills": large(6700, 200), "fills a quarter": large(7400, 50), "tiny": tiny()})
    )
