"""Carrying out an install, and rolling it back if that fails."""

import signal
from collections.abc import Callable, Iterator
from dataclasses import replace

from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.setup import cluster
from k3sprio.setup.install import teardown
from k3sprio.setup.install.entries import (
    find_changes,
    missing_folders,
    remove_empty_folders,
    save_record,
)
from k3sprio.setup.install.plan import InstallPlan
from k3sprio.setup.install.record import NO_LAYOUT, RECORD_FILE, Fallback, Record, SwapLayout
from k3sprio.setup.install.steps import Say, Steps, handling, trying_to
from k3sprio.setup.k3s.restart import wait_until
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import own_swap

_WEBHOOK_WAIT_S = 60


@trying_to(f"update {RECORD_FILE}")
def install(machine: Machine, plan: InstallPlan, say: Say) -> list[str]:
    """Returns warnings. A dropped SSH session does not stop it; Ctrl-C rolls it back."""
    record = _record_ahead(machine, plan)
    first_invocation = _k3s_invocation(machine, plan)
    with handling(signal.SIG_IGN, signal.SIGHUP):
        try:
            save_record(machine, record)
        except OSError as error:
            if not plan.record:
                remove_empty_folders(machine, record.made_folders)
            message = f"Cannot write {machine.locate(RECORD_FILE)}: {error.strerror}."
            raise K3sprioError(f"{message} Nothing was changed.") from None
        try:
            with handling(signal.default_int_handler, signal.SIGTERM):
                plan.steps.take(machine, say)
        except (K3sprioError, KeyboardInterrupt) as error:
            cause = str(error) or "The install was interrupted."
            with handling(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM):
                resumed = bool(plan.record and plan.record.unfinished)
                disturbed = resumed or _k3s_invocation(machine, plan) != first_invocation
                taken = plan.steps if disturbed else replace(plan.steps, restart=None)
                outcome = _roll_back(machine, record, taken, say)
            raise K3sprioError(f"{cause}\n{outcome}") from None
        done = {"unfinished": None, "restart_owed": plan.restart_owed}
        save_record(machine, record.model_copy(update=done))
    return _await_webhook(machine, record) if plan.steps.start_service else []


def _record_ahead(machine: Machine, plan: InstallPlan) -> Record:
    """All that it takes to finish or undo this run, should it be cut short."""
    old = plan.record or Record(installation=plan.installation)
    fallback = old.unfinished or Fallback(
        installation=old.installation if plan.record else None,
        files={},
        restart_owed=old.restart_owed,
    )
    before = {change.path: change.before for change in plan.steps.changes}
    written = {c.path: c.before for c in plan.steps.changes if c.after}
    swap_file = plan.installation.swap.file  # whose own folder comes and goes with it
    paths = [RECORD_FILE, *written, *([swap_file.parent] if swap_file else [])]
    folders = {*old.made_folders, *missing_folders(machine, paths)}
    has_group = f"\n{names.GROUP}:" in f"\n{machine.peek('/etc/group')}"
    # What was noted first is what the node had, and stays first.
    files = fallback.files | before | fallback.files
    return Record(
        installation=plan.installation,
        originals=old.originals | written | old.originals,
        made_folders=tuple(sorted(folders)),
        made_group=old.made_group or not has_group,
        restart_owed=plan.restart_owed or bool(plan.steps.restart),
        unfinished=fallback.model_copy(update={"files": files, "swaps": tuple(old.swaps)}),
    )


def _k3s_invocation(machine: Machine, plan: InstallPlan) -> dict[str, str] | None:
    """Differs once k3s has been restarted."""
    return machine.unit_state(plan.steps.restart.unit) if plan.steps.restart else None


def _roll_back(machine: Machine, record: Record, taken: Steps, say: Say) -> str:
    """Returns what became of the node. One part failing does not keep k3s from coming back."""
    assert record.unfinished
    say("roll back")
    problems = []
    for part in _rollback_steps(machine, record, record.unfinished, taken):
        try:
            part(machine, say)
        except K3sprioError as error:
            problems.append(str(error))
    if problems:
        return "\n".join(["The rollback failed too:", *problems, "Run: k3sprio uninstall"])
    if earlier := record.unfinished.installation:
        owed = record.unfinished.restart_owed and not taken.restart
        back = {"installation": earlier, "unfinished": None, "restart_owed": owed}
        save_record(machine, record.model_copy(update=back))
    else:
        teardown.forget(machine, record)
    return "It was rolled back, and the node is as it was."


def _rollback_steps(
    machine: Machine, record: Record, fallback: Fallback, taken: Steps
) -> Iterator[Callable[[Machine, Say], object]]:
    earlier = fallback.installation
    layout = earlier.swap if earlier else NO_LAYOUT
    if machine.live:
        if not earlier and machine.exists(names.RUN_DIR):  # the service has run
            yield lambda machine, say: teardown.withdraw(machine, record.installation, say)
        added = [swap for swap in record.swaps if not _is_kept(machine, swap, layout)]
        yield Steps(spare=taken.spare if added else NO_LAYOUT, old_swaps=added).take
    changes = find_changes(machine, dict(reversed(fallback.files.items())))
    yield Steps(changes=changes, reload=taken.reload).take
    if machine.live:
        is_whole = own_swap.is_on(machine, layout) and not taken.old_swaps
        yield Steps(
            new_swap=NO_LAYOUT if is_whole else layout, remove_spare=taken.remove_spare
        ).take
        yield Steps(restart=taken.restart).take
        yield Steps(start_service=bool(earlier) and taken.start_service).take


def _is_kept(machine: Machine, swap: SwapLayout, earlier: SwapLayout) -> bool:
    """Whether removing it would only remove the earlier swap, which has the same file."""
    has_replaced = own_swap.is_on(machine, swap) or not own_swap.is_on(machine, earlier)
    return swap == earlier or bool(swap.file and swap.file == earlier.file and not has_replaced)


def _await_webhook(machine: Machine, record: Record) -> list[str]:
    api, node_name = machine.api(record.installation.kubeconfig), record.installation.node_name

    def obstacle() -> str:
        called = cluster.members(api, node_name).peers or cluster.webhook_is_called(api)
        return "" if called else "the API server does not call its webhook"

    if found := wait_until(machine, obstacle, _WEBHOOK_WAIT_S):
        return [f"{names.UNIT} is running but not ready: {found}. Run `k3sprio doctor`."]
    return []
