"""`reserve`: free memory for a priority pod that is about to be created."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from k3sprio.cli.options import parser_of
from k3sprio.cli.output import JsonFlag, print_answer
from k3sprio.cli.pause import ForOption
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB, UNLIMITED_BYTES, human_bytes, parse_bytes

if TYPE_CHECKING:
    from k3sprio.control.client import Client

commands = typer.Typer()

_POLL_S, _PATIENCE_S = 0.5, 60


@commands.command(
    epilog="Examples:"
    "\n\nsudo k3sprio reserve 2Gi && kubectl apply -f urgent.yaml"
    "\n\nsudo k3sprio reserve 2Gi --for 30m"
    "\n\nsudo k3sprio reserve --cancel"
)
def reserve(
    size_bytes: Annotated[
        int | None,
        typer.Argument(metavar="SIZE", parser=parser_of(parse_bytes), help="Such as 2Gi."),
    ] = None,
    for_s: ForOption = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Give the memory back.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Swap batch work out ahead of a priority pod, and return once the memory is free.

    The next priority pod of at least half that size takes it over. It expires after 5 minutes.
    """
    from k3sprio.control.client import Client

    client = Client()
    if cancel:
        if size_bytes is not None or for_s is not None:
            raise typer.BadParameter("it takes no size and no --for", param_hint="--cancel")
        print_answer(client.cancel_reservation(), as_json=as_json)
        return
    if size_bytes is None or size_bytes < MIB:
        raise typer.BadParameter("write a size of at least 1Mi, such as 2Gi", param_hint="SIZE")
    answer = client.reserve(size_bytes, for_s)
    if not as_json:
        print_answer(answer, as_json=False)
    done = f"The memory is free, after {_wait_for_room(client):.0f}s."
    print_answer(f"{answer} {done}" if as_json else done, as_json=as_json)


def _wait_for_room(client: "Client") -> float:
    """Returns the seconds that it took."""
    began_s = progressed_s = time.monotonic()
    least_bytes = UNLIMITED_BYTES
    while True:
        status, now_s = client.status(), time.monotonic()
        if all(each["cronjob"] for each in status["reservations"]):
            raise K3sprioError(
                "The reservation ended before the memory was free. To see why, run: k3sprio history"
            )
        if not (missing_bytes := status["room"]["missing_bytes"]):
            return now_s - began_s
        if missing_bytes < least_bytes:
            least_bytes, progressed_s = missing_bytes, now_s
        elif now_s - progressed_s >= _PATIENCE_S:
            raise K3sprioError(
                f"{human_bytes(missing_bytes)} of the memory is still in use, and none was freed "
                f"in the last {_PATIENCE_S}s. k3sprio status shows what uses it. The reservation "
                "stays until it expires, or until you run: sudo k3sprio reserve --cancel"
            )
        time.sleep(_POLL_S)
