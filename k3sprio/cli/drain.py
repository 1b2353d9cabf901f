"""`drain`: admit no more batch work, and wait for what has begun."""

import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from k3sprio.cli.options import parser_of
from k3sprio.cli.output import JsonFlag, print_answer, print_json, print_lines
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import parse_duration_s

if TYPE_CHECKING:
    from k3sprio.control.client import Client
    from k3sprio.model.status import Status

commands = typer.Typer()

_POLL_S, _REPEAT_S = 1, 60
_PATIENCE_S = 60  # for a service that restarts, or has yet to see the drain


@commands.command(
    epilog="Examples:"
    "\n\nsudo k3sprio drain && sudo apt-get upgrade"
    "\n\nsudo k3sprio drain --timeout 2h"
    "\n\nsudo k3sprio drain --cancel"
)
def drain(
    timeout_s: Annotated[
        float | None,
        typer.Option(
            "--timeout",
            metavar="DURATION",
            parser=parser_of(parse_duration_s),
            help="Stop waiting after this long, and exit with 1. The drain goes on.",
        ),
    ] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Open the queue again.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Admit no more batch work, and return once the batch work that has begun has finished.

    The drain lasts until the next boot, or until it is cancelled.
    """
    from k3sprio.control.client import Client

    client = Client()
    if cancel:
        if timeout_s is not None:
            raise typer.BadParameter("it takes no --timeout", param_hint="--cancel")
        print_answer(str(client.call("cancel-drain")), as_json=as_json)
        return
    until_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    answer = str(client.call("drain"))
    if not as_json:
        print_answer(answer, as_json=False)
    for status in follow_drain(client, quietly=as_json):
        if (progress := status["drain"]) and (progress["drained"] or time.monotonic() >= until_s):
            break
    is_drained = bool(progress and progress["drained"])
    message = "The node is drained." if is_drained else "The timeout has passed."
    message += " The queue stays closed until the next boot, or: sudo k3sprio drain --cancel"
    if as_json:
        print_json({"ok": is_drained, "message": message, "drain": progress})
    else:
        print_answer(message, as_json=False)
    raise typer.Exit(0 if is_drained else 1)


def follow_drain(client: "Client", *, quietly: bool) -> Iterator["Status"]:
    """Each status that shows the drain. Its progress is printed on a change, and now and then."""
    from k3sprio.control.protocol import ServiceDownError
    from k3sprio.render.drain import drain_lines

    seen_s, printed, printed_s = time.monotonic(), None, -math.inf
    while True:
        now_s = time.monotonic()
        try:
            status = client.status()
        except ServiceDownError:
            if now_s - seen_s >= _PATIENCE_S:
                raise
        else:
            if progress := status["drain"]:
                seen_s, uids = now_s, [pod["uid"] for pod in progress["waits_for"]]
                if uids != printed or now_s - printed_s >= _REPEAT_S:
                    printed, printed_s = uids, now_s
                    if not quietly and (lines := drain_lines(progress)):
                        print_lines(lines)
                        sys.stdout.flush()
                yield status
            elif now_s - seen_s >= _PATIENCE_S or (printed is not None and status["pods"]):
                raise K3sprioError("The drain was ended. To see by whom, run: k3sprio history")
        time.sleep(_POLL_S)
