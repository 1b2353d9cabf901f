"""`pause`, `resume` and `promote`: an operator overrules the policy for one pod."""

from typing import Annotated

import typer

from k3sprio.cli.options import NamespaceOption, PodArgument, parser_of, target_of
from k3sprio.cli.output import JsonFlag, print_answer
from k3sprio.model.quantities import parse_duration_s

commands = typer.Typer()


def _lasting_s(text: str) -> float:
    if not (seconds := parser_of(parse_duration_s)(text)):
        raise typer.BadParameter("write a duration above zero, such as 10m")
    return seconds


ForOption = Annotated[
    float | None,
    typer.Option("--for", metavar="DURATION", parser=_lasting_s, help="How long, such as 10m."),
]


@commands.command(
    epilog="Examples:"
    "\n\nsudo k3sprio pause train-7x2kq"
    "\n\nsudo k3sprio pause ml/train-7x2kq --for 30m"
)
def pause(
    pod: PodArgument,
    for_s: ForOption = None,
    namespace: NamespaceOption = "",
    as_json: JsonFlag = False,
) -> None:
    """Pause a batch pod until it is resumed, or for a while."""
    _send("pause", target_of(pod, namespace), for_s, as_json)


@commands.command(
    epilog="Examples:"
    "\n\nsudo k3sprio resume train-7x2kq"
    "\n\nsudo k3sprio resume train-7x2kq --for 5m"
)
def resume(
    pod: PodArgument,
    for_s: ForOption = None,
    namespace: NamespaceOption = "",
    as_json: JsonFlag = False,
) -> None:
    """End a pause by hand. With --for, let the pod run that long, whatever else runs."""
    _send("resume", target_of(pod, namespace), for_s, as_json)


@commands.command(epilog="Examples:\n\nsudo k3sprio promote ml/train-7x2kq")
def promote(pod: PodArgument, namespace: NamespaceOption = "", as_json: JsonFlag = False) -> None:
    """Move a queued pod to the front. It still waits for room, and yields to priority work."""
    _send("promote", target_of(pod, namespace), None, as_json)


def _send(verb: str, target: str, for_s: float | None, as_json: bool) -> None:
    from k3sprio.control.client import Client

    print_answer(Client().call(verb, target=target, for_s=for_s), as_json=as_json)
