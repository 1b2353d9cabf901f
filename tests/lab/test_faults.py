"""Faults at random points of an episode, on a default install. All five promises must hold.

There is one of each kind, unless K3SPRIO_FAULTS says how many to deal. K3SPRIO_FAULT_SEED shuffles.
"""

import itertools
import json
import os
import random
import time
from functools import partial

import pytest

from tests.lab.faults import DECK, STATE
from tests.lab.harness import pods, programs, wait_for
from tests.lab.harness.live import START_S, ProgramJob
from tests.lab.harness.pods import resources, worker
from tests.lab.k3s_standin import Box
from tests.lab.scenarios import MOST_OF_THE_NODE, PAUSE, REACTION_S, capped_batch, is_free
from tests.lab.secrets_on_disk import HELD_MIB, Holder

SEED = int(os.environ.get("K3SPRIO_FAULT_SEED", "1"))
CARDS = DECK if "K3SPRIO_FAULTS" in os.environ else list(dict.fromkeys(DECK))
COUNT = int(os.environ.get("K3SPRIO_FAULTS", len(CARDS)))
# All fit in RAM, so that swap can be taken away, but only just, so that swap is used.
WORKING_SET_MIB = 700
REAL_PROGRAMS = programs.JVM, programs.POSTGRES
RECORD = "/run/k3sprio/restraints.json"


def deal():
    dealer, hand = random.Random(SEED), []
    while len(hand) < COUNT:
        hand += dealer.sample(CARDS, len(CARDS))
    return hand[:COUNT]


class Stage:
    """Batch pods and a normal one that must outlive it all, and priority pods that come and go."""

    def __init__(self, box):
        self.box, self.lab = box, box.lab
        self.ns, self.random = box.lab.namespace(), random.Random(SEED)
        self.urgent = self._leaving = None
        self.alone, self._numbers = True, itertools.count()
        small = worker(requests=resources("50m", "16Mi"))
        self.paused = self.ns.submit(pods.batch("paused", small, annotations=PAUSE))
        self.throttled = self.ns.submit(capped_batch("throttled"))
        self.bystander = self.ns.submit(pods.pod("bystander", small))
        self.holder = Holder(self.lab, self.ns)
        # Not as Jobs, whose pods would not return after a power cut.
        self.programs = [ProgramJob(self.ns, each, each.pod()) for each in REAL_PROGRAMS]
        self.jvm, self.postgres = (each.pod for each in self.programs)
        self.batch = self.jvm, self.postgres, self.paused, self.throttled, self.holder.pod
        self._remember()

    def _remember(self):
        for each in self.programs:
            each.wait_working()
        for pod in (self.paused, self.throttled, self.bystander):
            pod.wait_loaded()
        self.holder.pod.wait_ready()
        self.identities = {pod: pod.identity() for pod in (*self.batch, self.bystander)}
        self._scopes = self._live_scopes()
        assert len(self._scopes) >= 2 * len(self.identities), "a sandbox and a container for each"
        self.service_pid, self.oom_kills = self.lab.service.pid(), self.lab.oom_kills()

    def _live_scopes(self):
        """A pod's status tells of a lost sandbox so late that the next fault would be blamed."""
        uids = [uid.replace("-", "_") for uid, _ in self.identities.values()]
        globs = (f"/sys/fs/cgroup/kubepods.slice/*/*{uid}.slice/*.scope" for uid in uids)
        return set(self.lab.run(f"echo {' '.join(globs)}").split())

    def after_boot(self):
        """A boot ends every container. They come back, and must be looked after again."""
        for pod, identity in self.identities.items():
            wait_for(lambda pod=pod, old=identity: pod.identity() != old, 180, f"{pod} to return")
        self.lab.service.wait_for_webhook()
        if self.urgent:
            self.move_on()
        self._remember()

    def new_name(self, stem):
        return f"{stem}-{next(self._numbers)}"

    def move_on(self):
        """Begin an episode or end it, and do not wait for either."""
        if self.urgent:
            self.urgent.delete()
            self.urgent, self._leaving = None, self.urgent
            return
        if self._leaving:
            self._leaving.wait_gone()
        container = worker(mib=WORKING_SET_MIB, requests=MOST_OF_THE_NODE)
        self.urgent = self.ns.submit(pods.priority(self.new_name("urgent"), container))

    def assert_pods_can_be_created(self):
        assert self.ns.dry_run(pods.batch("trial"))["metadata"]["name"] == "trial"

    def assert_a_small_job_is_done(self):
        """Stock Kubernetes would have room for it, also beside the priority pod."""
        container = worker(threads=1, steps=10, requests=resources("10m", "8Mi"))
        pod = self.ns.submit(pods.batch(self.new_name("small"), container))
        pod.wait_done()
        pod.delete()

    def assert_promises(self):
        lab = self.lab
        wait_for(lambda: lab.service.status()["sections"]["service"]["api_connected"], 90, "it")
        if self.urgent:
            # It can be Ready while a start that was cut off is retried.
            swapped = partial(self.urgent.wait_ready().cgroup, "../memory.swap.current")
            assert wait_for(swapped, START_S, "its container") == "0"
            wait_for(self.paused.is_frozen, REACTION_S, "the pause")
            wait_for(self.throttled.cpu_cap, REACTION_S, "the throttle")
            wait_for(self._programs_give_way, REACTION_S, "both to give way")
        else:
            wait_for(lambda: not self.restraints(), REACTION_S, "the restraints to end")

        wait_for(lambda: not self._unrecorded(), REACTION_S, "all that is in force to be on record")
        wait_for(lambda: self.jvm.cgroup("memory.swap.max") != "0", REACTION_S, "its swap")
        assert is_free(self.bystander)
        assert self.bystander.swap_mib() == 0
        self.assert_pods_can_be_created()
        if self.alone:
            lab.service.wait_for_webhook()
        assert {pod: pod.identity() for pod in self.identities} == self.identities
        assert self._live_scopes() == self._scopes, "a container or a sandbox has ended"
        # Not the priority pod's restarts: containerd drops a container that it was starting.
        assert lab.oom_kills() == self.oom_kills
        assert lab.service.pid() == self.service_pid, "the service crashed"

    def restraints(self):
        """The cgroup files that freeze or cap a pod. No pod here has a limit of its own."""
        files = "--include=cgroup.freeze --include=cpu.max"
        found = self.lab.run(f"grep -rL {files} -e '^0$' -e ^max /sys/fs/cgroup/kubepods* || :")
        return set(found.split())

    def _programs_give_way(self):
        """They may be paused at first, and then borrow what the idle priority pod leaves."""
        actions = {self.lab.service.explain(pod)["action"] for pod in (self.jvm, self.postgres)}
        return actions <= {"pause", "throttle"}

    def _unrecorded(self):
        in_force = self.restraints()
        knobs = json.loads(self.lab.run(f"cat {RECORD} || echo {{}}")).get("knobs", [])
        return in_force - {f"{knob['cgroup']}/{knob['file']}" for knob in knobs}


@pytest.fixture(scope="module")
def stage(any_lab):
    """The history has a small disk of its own, which is quick to fill."""
    box = Box(any_lab).with_k3s().with_package()
    any_lab.run(
        f"truncate -s 16M /state.img && mkfs.ext4 -qm0 /state.img && mkdir -p {STATE} &&"
        f"echo /state.img {STATE} ext4 loop >>/etc/fstab && mount {STATE}"
    )
    box.as_found = box.files()
    assert box.report("install --yes")["swap"]["encrypted"]
    any_lab.service.wait_for_webhook()
    any_lab.say(f"\nseed {SEED}, {COUNT} faults")
    stage = Stage(box)
    any_lab.run("sync")
    return stage


@pytest.mark.parametrize("fault", deal(), ids=lambda fault: fault.__name__)
def test_the_promises_hold(stage, fault):
    if stage.random.random() < 0.4:
        stage.move_on()
        time.sleep(stage.random.uniform(0, 3))  # the random point, and no wait for anything
    with fault(stage):
        stage.assert_promises()
    if stage.random.random() < 0.1:
        stage.assert_a_small_job_is_done()


def test_a_secret_that_was_in_swap_is_not_on_the_disk(stage):
    assert stage.holder.push_out() >= HELD_MIB
    assert not stage.holder.is_on_disk()


def test_it_starts_on_a_disk_with_room_for_only_part_of_the_wal_index(stage):
    """Recovering the WAL touches all 32 KiB of its mapped index, which would be a SIGBUS."""
    lab = stage.lab
    wait_for(lambda: not any("History" in n for n in lab.service.status()["notices"]), 30, "it")
    assert lab.service.history()
    # A fault may have damaged the WAL where only a recovery reads it, so begin a new history.
    lab.run(f"rm {STATE}/history.db")
    stage.move_on()
    wait_for(lab.service.history, 60, "the new history")
    lab.run(
        f"systemctl kill -s KILL k3sprio; systemctl stop k3sprio; cd {STATE} &&"
        "test -s history.db-wal && : >history.db-shm && { cat /dev/zero >filler; sync;"
        "cat /dev/zero >>filler; truncate -s -16K filler; sync; systemctl start k3sprio; }"
    )
    stage.service_pid = lab.service.pid()
    stage.assert_promises()
    assert any("the disk is full" in notice for notice in lab.service.status()["notices"])
    assert lab.service.history()
    lab.run(f"rm {STATE}/filler")


def test_afterwards_the_box_is_put_back_and_batch_finishes(stage):
    stage.move_on()
    stage.assert_promises()
    assert "Traceback" not in stage.lab.service.journal()

    stage.lab.service.stop()

    assert not stage.restraints()
    assert stage.lab.service.history(), "nothing is recorded any more"
    for each in stage.programs:
        each.ask_to_finish()
    for each in stage.programs:
        assert each.wait_result() == each.program.undisturbed_result()
    stage.paused.finish()
    stage.throttled.finish()
    assert {pod: pod.identity() for pod in stage.identities} == stage.identities
    stage.lab.say(f"\n{stage.lab.swapped_mib()[1]:.0f} MiB written to swap since the last boot")

    stage.box.report("uninstall --yes")

    assert stage.box.files() == stage.box.as_found
    assert stage.box.swaps() == {}
    assert stage.bystander.identity() == stage.identities[stage.bystander]
