"""Making the cgroup tree match a plan."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from k3sprio.host import settings
from k3sprio.host.cgroups import Cgroup, cgroup_of, container_cgroups, possible_cgroups
from k3sprio.host.features import Features
from k3sprio.host.grants import Grant, Grants, limit_text
from k3sprio.host.knobs import Knobs
from k3sprio.host.oom import OomScores
from k3sprio.host.prefetcher import Prefetcher
from k3sprio.host.reclaimer import Reclaimer
from k3sprio.host.release import FREEZE, Knob
from k3sprio.host.settings import STANDING_PROBE_WEIGHT, WEIGHT, Placed, Values
from k3sprio.host.systemd import Systemd
from k3sprio.host.waker import Waker
from k3sprio.model.config import Config
from k3sprio.model.journal import Entry, Subject, Verb
from k3sprio.model.plans import NEVER_S, Action, Decision, Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Kind, Phase, Role

_CHECK_ALL_EVERY_S = 30  # for stray freezes in the cgroups that we otherwise leave alone


class Enforcer:
    def __init__(
        self,
        root: Cgroup,
        features: Features,
        systemd: Systemd,
        intent_file: Path,
        record: Callable[[Sequence[Entry]], None],
        probe_failed: Callable[[str], None],
    ) -> None:
        self._root, self._features, self._systemd = root, features, systemd
        self._record, self._probe_failed = record, probe_failed
        self._knobs = Knobs(intent_file)
        self._grants = Grants(systemd)
        self._reclaimer = Reclaimer(has_memory_reclaim=features.memory_reclaim)
        self._prefetcher = Prefetcher()
        self._oom_scores = OomScores()
        self._wakers: dict[tuple[str, frozenset[Cgroup]], Waker] = {}
        self._checked_all_s = NEVER_S

    @property
    def trouble(self) -> str:
        return self._knobs.trouble

    def enforce(self, plan: Plan, config: Config) -> None:
        alive = [d for d in plan.decisions.values() if d.workload.phase is not Phase.FINISHED]
        placements = [
            Placed(decision, cgroup, container_cgroups(decision.workload, cgroup))
            for decision in alive
            if _concerns_us(decision) and (cgroup := cgroup_of(decision.workload, self._root))
        ]

        wanted = settings.protection(placements, self._root)
        for placed in placements:
            self._keep_probe_weight(placed)
            wanted |= self._restraint(placed, config)
        self._knobs.apply(wanted)
        self._post_wakers(placements)
        self._grant_swap(alive)
        self._reclaimer.want(
            {p.cgroup: p.decision.swap_out_bytes for p in placements if p.decision.swap_out_bytes}
        )
        self._prefetcher.want(
            [each for p in placements if p.decision.swap_in for each in p.containers.values()]
        )

        for placed in placements:
            self._thaw_strays(placed.decision, (placed.cgroup, *placed.containers.values()))
        self._check_all_when_due(alive)
        self._oom_scores.adjust(
            {
                container: placed.decision.treatment.role
                for placed in placements
                for container in placed.containers.values()
                if placed.decision.treatment.role is not Role.NORMAL
            }
        )
        self._watch_for_stops(alive)

    def release(self) -> None:
        self._reclaimer.want({})
        self._prefetcher.want(())
        self._knobs.apply({})
        self._post_wakers([])

    def _restraint(self, placed: Placed, config: Config) -> Values:
        decision, high = placed.decision, Knob(placed.cgroup, "memory.high")
        values = settings.restraint(placed, self._knobs.original)
        if decision.action is Action.THROTTLE and config.batch.disk_bytes_per_second:
            disks = settings.real_disks()
            values |= settings.disk_limit(placed, config.batch.disk_bytes_per_second, disks)
        if decision.memory_cap_bytes is not None:
            # A write below current use would block on reclaim, so follow the reclaimer down.
            now_bytes = placed.cgroup.read_int("memory.current") or 0
            now_bytes = min(now_bytes, placed.cgroup.read_int(high.file) or now_bytes)
            values[high] = limit_text(max(decision.memory_cap_bytes, now_bytes))
        elif not self._features.memory_reclaim and (decision.swap_out_bytes or decision.restrained):
            values[high] = None
        return values

    def _grant_swap(self, decisions: list[Decision]) -> None:
        grants: dict[Cgroup, Grant] = {}
        for decision in decisions:
            workload, size_bytes = decision.workload, decision.treatment.swap_bytes
            if workload.kind is Kind.POD and size_bytes is not None:
                # Setting a property reapplies the device list, which can cost a pod its GPU.
                containers = () if workload.holds_device else workload.containers
                grant = Grant(size_bytes, frozenset(each.id for each in containers if each.id))
                grants |= dict.fromkeys(possible_cgroups(workload, self._root), grant)
        self._grants.want(grants)

    def _keep_probe_weight(self, placed: Placed) -> None:
        """It stands in for a CPU request, which the scheduler could preempt the pod over."""
        decision, cgroup = placed.decision, placed.cgroup
        if decision.treatment.role is not Role.BATCH or not decision.workload.probes:
            return
        if (cgroup.read_int(WEIGHT) or STANDING_PROBE_WEIGHT) < STANDING_PROBE_WEIGHT:
            with suppress(OSError):
                cgroup.write(WEIGHT, str(STANDING_PROBE_WEIGHT))
            if cgroup.unit:
                self._systemd.persist(cgroup.unit, "CPUWeight", str(STANDING_PROBE_WEIGHT))

    def _post_wakers(self, placements: list[Placed]) -> None:
        sleepers = {
            (placed.decision.workload.uid, frozenset(placed.containers.values())): placed
            for placed in placements
            if placed.decision.action is Action.PAUSE
            and any(
                c.running and c.liveness and c.liveness.port
                for c in placed.decision.workload.containers
            )
        }
        for key in self._wakers.keys() - sleepers.keys():
            self._wakers.pop(key).stop()
        for key in sleepers.keys() - self._wakers.keys():
            self._wakers[key] = self._waker(sleepers[key])

    def _waker(self, placed: Placed) -> Waker:
        workload, knobs = placed.decision.workload, self._knobs

        def set_awake(awake: bool) -> None:
            knobs.overlay(workload.uid, settings.awake(placed, knobs.original) if awake else {})

        return Waker(
            workload.title,
            [each.liveness for each in workload.containers if each.running and each.liveness],
            lambda: [pid for each in placed.containers.values() for pid in each.pids()],
            set_awake,
            lambda: self._probe_failed(workload.uid),
        )

    def _check_all_when_due(self, decisions: list[Decision]) -> None:
        if time.monotonic() - self._checked_all_s < _CHECK_ALL_EVERY_S:
            return
        self._checked_all_s = time.monotonic()
        for decision in decisions:
            if cgroup := cgroup_of(decision.workload, self._root):
                self._thaw_strays(decision, (cgroup, *cgroup.children()))

    def _thaw_strays(self, decision: Decision, cgroups: Sequence[Cgroup]) -> None:
        workload, role = decision.workload, decision.treatment.role
        if workload.kind is not Kind.POD:
            return  # systemctl freeze is a unit's owner's to use
        knobs = (Knob(each, FREEZE) for each in cgroups)
        if strays := [knob for knob in knobs if knob.read() == "1" and not self._knobs.holds(knob)]:
            for knob in strays:
                with suppress(OSError):
                    knob.write("0")
            reason, subject = Reason.FOUND_FROZEN, Subject.of(workload, role)
            self._record([Entry(time.time(), Verb.WARN, reason.value, reason.meaning, subject)])

    def _watch_for_stops(self, decisions: list[Decision]) -> None:
        """A restrained unit that systemd wants to stop must be let go to do so."""
        units = [
            each.workload.name
            for each in decisions
            if each.workload.kind is Kind.UNIT and (each.restrained or each.workload.deleting)
        ]
        if units:
            self._systemd.ask_which_are_stopping(units)
        else:
            self._systemd.stopping = ()


def _concerns_us(decision: Decision) -> bool:
    return bool(
        decision.treatment.role is not Role.NORMAL
        or decision.workload.deleting
        or decision.workload.kind is Kind.UNIT
        or decision.memory_low_bytes
        or decision.swap_out_bytes
    )
