"""Making the cgroup tree match a plan."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from k3sprio.config.settings import Config
from k3sprio.host.cgroup import restraints
from k3sprio.host.cgroup.restraints import Placed, Values
from k3sprio.host.cgroup.tree import Cgroup, cgroup_of, container_cgroups, possible_cgroups
from k3sprio.host.cgroup.writer import (
    FREEZE,
    OOM_SCORE_ADJ,
    SWAP_MAX,
    CgroupFile,
    CgroupWriter,
    thaw,
)
from k3sprio.host.disks import real_disks
from k3sprio.host.features import Features
from k3sprio.host.memory.copier import Copier
from k3sprio.host.memory.grants import Grant, Grants, limit_text
from k3sprio.host.memory.oom import OomScores
from k3sprio.host.memory.prefetcher import Prefetcher
from k3sprio.host.memory.reclaimer import Reclaimer
from k3sprio.host.memory.swap import reclaim_takes_swappiness
from k3sprio.host.systemd import Systemd
from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.plans import Action, CopyBudget, Decision, Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Kind, Phase, Role


class Enforcer:
    def __init__(
        self,
        root: Cgroup,
        features: Features,
        systemd: Systemd,
        intent_file: Path,
        record: Callable[[Sequence[Event]], None],
    ) -> None:
        self._root, self._features, self._systemd = root, features, systemd
        self._record = record
        self._writer = CgroupWriter(intent_file)
        self._grants = Grants(systemd, root)
        self._reclaimer = Reclaimer(
            has_memory_reclaim=features.memory_reclaim,
            takes_swappiness=reclaim_takes_swappiness(root),
        )
        self._prefetcher = Prefetcher()
        self._copier = Copier(root)
        self._oom_scores = OomScores()

    @property
    def trouble(self) -> str:
        return self._writer.trouble

    @property
    def reclaim_bytes_per_s(self) -> int | None:
        return self._reclaimer.bytes_per_s

    def dirty_bytes(self, cgroup: Cgroup) -> int | None:
        return self._copier.dirty_bytes(cgroup)

    def enforce(self, plan: Plan, config: Config) -> None:
        # A queue can be hundreds long, and nothing in it has a cgroup to look for.
        admitted = (d for d in plan.decisions.values() if d.action is not Action.QUEUE)
        alive = [d for d in admitted if d.workload.phase is not Phase.FINISHED]
        placements = [
            Placed(decision, cgroup, container_cgroups(decision.workload, cgroup))
            for decision in alive
            if _needs_cgroup_settings(decision)
            and (cgroup := cgroup_of(decision.workload, self._root))
        ]

        self._set_swap_limits(alive)
        scores = {
            CgroupFile(container, OOM_SCORE_ADJ): score
            for placed in placements
            for container in placed.containers.values()
            if (score := placed.decision.oom_score_adj) is not None
        }
        wanted = restraints.protection(placements, self._root, self._writer.original)
        wanted |= dict.fromkeys(scores)
        for placed in placements:
            wanted |= self._restraint(placed, config)
        if plan.copy_budget.keeps_copies:
            wanted |= restraints.without_khugepaged(self._root)
        self._writer.apply(wanted)
        self._reclaimer.want(
            {p.cgroup: p.decision.swap_out_bytes for p in placements if p.decision.swap_out_bytes},
            paused={p.cgroup for p in placements if p.decision.action is Action.PAUSE},
        )
        self._prefetcher.want(
            [each for p in placements if p.decision.swap_in for each in p.containers.values()]
        )
        batch = (p for p in placements if p.decision.settings.role is Role.BATCH)
        self._copier.want({p.cgroup: p.decision.copy_bytes for p in batch}, plan.copy_budget)

        for placed in placements:
            self._thaw_unexpected(placed)
        on_record = filter(self._writer.holds, scores)
        self._oom_scores.adjust({file.cgroup: scores[file] for file in on_record})
        self._watch_for_stops(alive)

    def release(self) -> None:
        self._reclaimer.want({})
        self._prefetcher.want(())
        self._copier.want({}, CopyBudget())
        self._writer.apply({})

    def _restraint(self, placed: Placed, config: Config) -> Values:
        decision, high = placed.decision, CgroupFile(placed.cgroup, "memory.high")
        values = restraints.restraint(placed, self._writer.original)
        swap_max, most_bytes = CgroupFile(placed.cgroup, SWAP_MAX), self._grants.pods_limit_bytes
        if swap_max in values and most_bytes is not None:  # a unit, which is outside kubepods
            values[swap_max] = limit_text(min(most_bytes, decision.swap_max_bytes or 0))
        caps, fixed = decision.disk_caps_bytes_per_s, config.batch.disk_bytes_per_second
        if fixed and decision.action is Action.THROTTLE and not decision.swap_out_bytes:
            values |= restraints.disk_limit(placed, fixed, real_disks())
        for disk in caps and caps.keys() & real_disks():
            values |= restraints.disk_limit(placed, caps[disk], [disk])
        if high_bytes := decision.memory_cap_bytes or decision.growth_limit_bytes:
            values |= restraints.memory_high(placed.cgroup, high_bytes, self._writer.original)
        elif not self._features.memory_reclaim and (decision.swap_out_bytes or decision.restrained):
            values[high] = None
        return values

    def _set_swap_limits(self, decisions: list[Decision]) -> None:
        grants: dict[Cgroup, Grant] = {}
        for decision in decisions:
            workload, size_bytes = decision.workload, decision.swap_max_bytes
            if workload.kind is Kind.POD and size_bytes is not None:
                # Setting a property reapplies the device list, which can cost a pod its GPU.
                containers = () if workload.holds_device else workload.containers
                grant = Grant(size_bytes, frozenset(each.id for each in containers if each.id))
                grants |= dict.fromkeys(possible_cgroups(workload, self._root), grant)
        self._grants.want(grants)

    def _thaw_unexpected(self, placed: Placed) -> None:
        """A freeze on anything but a batch pod is somebody else's to make, and to undo."""
        workload, role = placed.decision.workload, placed.decision.settings.role
        if workload.kind is not Kind.POD or role is not Role.BATCH:
            return
        cgroups = {placed.cgroup, *placed.cgroup.children(), *placed.containers.values()}
        files = (CgroupFile(each, FREEZE) for each in cgroups)
        if frozen := [
            file for file in files if file.read() == "1" and not self._writer.holds(file)
        ]:
            for file in frozen:
                thaw(file.cgroup)
            reason, subject = Reason.FOUND_FROZEN, Subject.of(workload, role)
            self._record([Event(time.time(), Verb.WARN, reason.value, reason.meaning, subject)])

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


def _needs_cgroup_settings(decision: Decision) -> bool:
    return bool(
        decision.settings.role is not Role.NORMAL
        or decision.workload.kind is Kind.UNIT
        or decision.memory_low_bytes
        or decision.swap_out_bytes
    )
