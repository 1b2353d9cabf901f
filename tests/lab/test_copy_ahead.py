"""Batch memory is copied to swap while it runs, so that priority work gets it with no writes."""

import time

import pytest

from tests.lab.harness import wait_for
from tests.lab.scenarios import (
    OVER_HALF_OF_RAM_MIB,
    REACTION_S,
    copied_mib,
    large_priority,
    sweeping_batch,
    wait_copied,
    wait_free,
)

WRITER_MIB, NOISE_MIB = 200, 64
KHUGEPAGED_SLEEP = "cat /sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs"


@pytest.fixture(scope="module")
def usual_sleep(lab):
    return lab.run(KHUGEPAGED_SLEEP)


@pytest.fixture(scope="module")
def reader(lab, usual_sleep):
    lab.swap_on()
    lab.service.start()
    ns = lab.namespace()
    pod = ns.submit(sweeping_batch("reading")).wait_loaded()
    identity = pod.identity()
    yield pod
    assert pod.identity() == identity
    pod.finish()
    ns.delete()


def test_what_is_only_read_is_copied_once_and_stays_in_ram(lab, ns, reader):
    read_before_mib, written_before_mib = lab.swapped_mib()
    manifest = sweeping_batch("writing", WRITER_MIB, "writer")
    writer = ns.submit(manifest).wait_loaded()

    weight = "cat /sys/fs/cgroup/k3sprio-background/cpu.weight || :"
    wait_for(lambda: lab.run(weight) == "1", 180, "a pass at the lowest weight")
    wait_copied(lab, reader)
    time.sleep(70)  # for another pass, in which khugepaged would undo 100 MiB of the copy

    read_mib, written_mib = lab.swapped_mib()
    lab.say(
        f"\n{lab.service.cli('status').stdout}{written_mib - written_before_mib:.0f} MiB written"
    )
    assert written_mib - written_before_mib < OVER_HALF_OF_RAM_MIB + NOISE_MIB
    assert read_mib - read_before_mib < NOISE_MIB
    assert reader.memory_mib() > OVER_HALF_OF_RAM_MIB - 10
    assert copied_mib(lab, reader) > 0.97 * OVER_HALF_OF_RAM_MIB
    assert copied_mib(lab, writer) < 10
    status = lab.service.status()
    assert status["room"]["copied_bytes"] > 1000 * 2**20
    assert status["node"]["swap"]["used_bytes"] < NOISE_MIB * 2**20


@pytest.mark.parametrize("episode", ["first", "second"])
def test_priority_work_gets_that_memory_with_no_writes(lab, ns, reader, episode):
    wait_copied(lab, reader)
    before_mib = lab.swapped_mib()[1]

    urgent = ns.start(large_priority()).wait_loaded()

    lab.say(f"\nloaded in {urgent.ask()['load_us'] / 1e6:.1f} s")
    assert reader.memory_mib() < 600
    assert lab.swapped_mib()[1] - before_mib < NOISE_MIB
    ns.empty()
    wait_free(reader)
    wait_for(lambda: reader.memory_mib() > OVER_HALF_OF_RAM_MIB - 10, REACTION_S, "its way back")


def test_a_restarted_service_finds_the_copies_and_makes_none_again(lab, reader, usual_sleep):
    wait_copied(lab, reader)
    # It wakes while a pod's memory is on its way back.
    wait_for(lambda: lab.run(KHUGEPAGED_SLEEP) != usual_sleep, REACTION_S, "khugepaged to sleep")
    before = lab.swapped_mib()

    lab.service.signal("KILL")

    wait_for(lambda: lab.run(KHUGEPAGED_SLEEP) == usual_sleep, REACTION_S, "khugepaged to go on")
    lab.service.wait_for_webhook()
    time.sleep(100)  # three passes
    assert copied_mib(lab, reader) > 0.95 * OVER_HALF_OF_RAM_MIB
    read_mib, written_mib = (
        now - then for now, then in zip(lab.swapped_mib(), before, strict=True)
    )
    assert max(read_mib, written_mib) < 2 * NOISE_MIB
