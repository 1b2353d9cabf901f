"""`release`: undo every restraint, with or without the service and the API."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from k3sprio.cli.options import KubeconfigOption
from k3sprio.cli.output import JsonFlag, print_json, print_text
from k3sprio.cli.pause import ForOption

commands = typer.Typer()

_SERVICE_TIMEOUT_S = 5
_GATES_EVERY_S = 10


@commands.command(
    epilog="Examples:"
    "\n\nsudo k3sprio release"
    "\n\nsudo k3sprio release --for 1h"
    "\n\nsudo systemctl stop k3sprio && sudo k3sprio release --gates --wait"
)
def release(
    for_s: ForOption = None,
    local: Annotated[bool, typer.Option("--local", help="Bypass the service.")] = False,
    gates: Annotated[
        bool, typer.Option("--gates", help="If the service is off, admit queued pods that fit.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="With --gates: wait to admit all.")] = False,
    watch: Annotated[
        bool,
        typer.Option("--watch", help="As --wait, and go on enforcing probes and deadlines."),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="With --gates: admit all at once.")
    ] = False,
    kubeconfig: KubeconfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Let all batch work run. A running service restrains none for 10 minutes, or for --for."""
    if (wait or watch or force) and not gates:
        raise typer.BadParameter("--wait, --watch and --force go with --gates")
    answer = None if local or gates else _ask_service(for_s)
    restored: list[str] = []
    failures: list[str] = []
    lifted: list[str] = []
    waiting: list[str] = []
    if gates:
        lifted, waiting = _lift_gates(kubeconfig, wait or watch, watch, force)
        answer = f"Admitted {len(lifted)} queued pods."
        if waiting:
            answer += f" No room yet for {', '.join(waiting)}. Add --wait, or --force."
    elif answer is None:
        restored, failures = _restore()
        answer = (
            f"Restored {len(restored)} cgroup files." if restored else "Nothing was restrained."
        )

    ok = not failures and not waiting
    if as_json:
        done = {"restored": restored, "failures": failures, "lifted": lifted, "waiting": waiting}
        print_json({"ok": ok, "message": answer, **done})
    else:
        print_text("\n".join([answer, *failures]))
    raise typer.Exit(0 if ok else 1)


def _ask_service(for_s: float | None) -> str | None:
    from k3sprio.control.client import Client
    from k3sprio.control.protocol import ServiceDownError

    try:
        return Client(timeout_s=_SERVICE_TIMEOUT_S).release(for_s)
    except ServiceDownError:
        return None


def _restore() -> tuple[list[str], list[str]]:
    from k3sprio.host.cgroup.release import release_restraints
    from k3sprio.host.lock import require_root

    require_root("release")
    result = release_restraints()
    return result.restored, result.failures


def _lift_gates(
    kubeconfig: Path | None, wait: bool, watch: bool, force: bool
) -> tuple[list[str], list[str]]:
    from k3sprio.admission.gates import lift_gates
    from k3sprio.host.lock import require_root, take_lock
    from k3sprio.kube.client import Api, ApiError, find_kubeconfig
    from k3sprio.kube.states import clear_states
    from k3sprio.service.fallback import Fallback

    require_root("release")
    api, lifted = Api(find_kubeconfig(kubeconfig)), []
    fallback = Fallback(api) if watch else None
    while True:
        os.close(take_lock())  # a running service has a queue of its own
        try:
            admitted, waiting = lift_gates(api, force=force)
            lifted += [pod.title for pod in admitted]
            clear_states(api, time.time())
            is_needed = fallback and fallback.look()
        except ApiError as error:
            if not (watch or (wait and error.retryable)):
                raise
        else:
            if not (is_needed or (wait and waiting)):
                return lifted, [pod.title for pod in waiting]
        time.sleep(_GATES_EVERY_S)
