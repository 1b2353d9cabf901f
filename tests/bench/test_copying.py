"""What copying ahead costs batch work, and the disk.

Two alike pods read all their memory again and again, on a CPU each. They run side by side, since
the emulator's speed wanders from one minute to the next. The one that is not copied is a normal
pod with batch work's CPU weight.
"""

import time

from tests.bench.pairing import ROUNDS, Figure
from tests.lab.harness import pods
from tests.lab.scenarios import sweeping_batch, wait_copied

EACH_MIB = 500
PLAIN, COPIED, SIZE = "not copied", "copied", "the pod's size"


def test_copying_ahead(lab, ns):
    speeds = Figure("Batch work's speed, from its start until it has a copy", "steps/s")
    written = Figure("Written to swap", "MiB")
    lab.swap_on()
    lab.service.start()
    plain = pods.worker(mib=EACH_MIB, threads=1, requests=pods.resources(memory="1Mi"))
    for _ in range(ROUNDS):
        before_mib, cpu_s = lab.swapped_mib()[1], lab.service.cpu_s()
        both = {
            PLAIN: ns.submit(pods.pod("plain", pods.sweeping(plain, "reading"))),
            COPIED: ns.submit(sweeping_batch("reading", EACH_MIB, "copied")),
        }
        first = {setup: pod.wait_loaded().ask() for setup, pod in both.items()}
        began_s = time.monotonic()
        wait_copied(lab, both[COPIED], EACH_MIB)
        for setup, pod in both.items():
            last = pod.ask()
            steps, cpu_us, clock_us = (
                last[key] - first[setup][key] for key in ("steps", "cpu_us", "clock_us")
            )
            speeds.add(setup, steps * 1e6 / clock_us)
            print(
                f"\n{setup}: {cpu_us / clock_us:.3f} CPUs, {steps * 1e6 / cpu_us:.4g} steps/CPU s"
            )
        written.add(SIZE, EACH_MIB)
        written.add(COPIED, lab.swapped_mib()[1] - before_mib)
        took_s, cpu_s = time.monotonic() - began_s, lab.service.cpu_s() - cpu_s
        print(f"\nCopied after {took_s:.0f} s, with {cpu_s:.1f} s of CPU for the whole service")
        ns.empty()
    speeds.compare(PLAIN, COPIED, at_least=0.97)
    written.compare(SIZE, COPIED, at_most=1.05)
