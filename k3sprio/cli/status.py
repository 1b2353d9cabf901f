"""`status` and `explain`: what the service is doing now, and why."""

import shutil
from typing import Annotated

import typer

from k3sprio.cli.options import NamespaceOption, PodArgument, target_of
from k3sprio.cli.output import JsonFlag, print_error, print_json, print_lines
from k3sprio.model.errors import AmbiguousError, K3sprioError

commands = typer.Typer()

_PIPED_COLUMNS = 1000  # each workload stays on one line, for grep


@commands.command(epilog="Examples:\n\nk3sprio status\n\nk3sprio status --json | jq -r .summary")
def status(
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="List normal and finished workloads too.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show priority work, the batch work held back for it, and what is at risk."""
    from k3sprio.control.client import Client
    from k3sprio.render.status import status_lines

    now = Client().status()
    if as_json:
        print_json(now)
    else:
        columns = shutil.get_terminal_size(fallback=(_PIPED_COLUMNS, 0)).columns
        print_lines(status_lines(now, everything=everything, columns=columns))


@commands.command(
    epilog="Examples:\n\nk3sprio explain train-7x2kq\n\nk3sprio explain ml/train --json"
)
def explain(
    pod: PodArgument,
    namespace: NamespaceOption = "",
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show how the batch pool is worked out, too.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what a pod or a Job waits for, when it should end, and what has happened to it."""
    from k3sprio.control.client import Client
    from k3sprio.control.protocol import ServiceDownError
    from k3sprio.history.reader import History
    from k3sprio.history.records import Filter
    from k3sprio.render.history import RECENT_EVENTS, recent_lines
    from k3sprio.render.status import explain_lines

    target, client = target_of(pod, namespace), Client()
    try:
        now = client.status()
    except ServiceDownError as error:
        _recall(target, error, gone=False, as_json=as_json)
        print_error(error, as_json=False)
        raise typer.Exit(1) from None
    try:
        workload = client.explain(target)
    except AmbiguousError:
        raise
    except K3sprioError as error:
        _recall(target, error, gone=True, as_json=as_json)
        return
    try:
        rows = list(History().rows(Filter(pod=workload["uid"]), RECENT_EVENTS))
    except K3sprioError as error:
        print_error(error, as_json=False)
        rows = []
    if as_json:
        print_json({**workload, "gone": False, "pool": now["pool"], "history": rows})
    else:
        lines = explain_lines(workload, now["pool"] if verbose else None, now["pods"])
        print_lines(lines + recent_lines(rows))


def _recall(target: str, why_not_live: K3sprioError, *, gone: bool, as_json: bool) -> None:
    """Tell the history of the last workload of that name. Without the service, it may live on."""
    from k3sprio.history.reader import History
    from k3sprio.history.records import Filter
    from k3sprio.render.history import RECENT_EVENTS, recalled_lines

    history = History()
    try:
        (last,) = history.newest(Filter(pod=target.removeprefix("pod/")), 1)
        rows = list(history.rows(Filter(pod=last["uid"] or ""), RECENT_EVENTS))
    except (K3sprioError, ValueError):
        raise why_not_live from None
    if as_json:
        identity = {key: last.get(key) for key in ("uid", "kind", "namespace", "name", "role")}
        print_json({**identity, "gone": gone or None, "history": rows})
    else:
        print_lines(recalled_lines(last, rows, gone=gone))
