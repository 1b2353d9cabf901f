"""Options and arguments that several commands take, with their completion."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.status import Status

_Value = TypeVar("_Value")

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help=f"Default: {names.CONFIG_FILE}."),
]
KubeconfigOption = Annotated[
    Path | None,
    typer.Option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, or k3s's own."),
]
NodeNameOption = Annotated[
    str | None,
    typer.Option("--node-name", metavar="NAME", help="Which node this is, if there are several."),
]
COMPLETION_TIMEOUT_S = 1.0


def parser_of(parse: Callable[[str], _Value], option: str | None = None) -> Callable[[str], _Value]:
    """Typer would show a bad value, but drop the ValueError's advice."""

    def parser(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=option) from None

    return parser


def complete_pod(incomplete: str) -> list[str]:
    """Both `namespace/name` and, once something is typed, the bare name."""
    from k3sprio.render.status import workload_title

    pods = status["pods"] if (status := _status()) else []
    bare = (pod["name"] for pod in pods if incomplete)
    return _offer({*map(workload_title, pods), *bare}, incomplete)


def complete_condition(incomplete: str) -> list[str]:
    health = status["sections"].get("health", {}) if (status := _status()) else {}
    raised = {each["type"] for each in health.get("conditions", ()) if each["status"] == "True"}
    return _offer(raised, incomplete)


def _status() -> Status | None:
    from k3sprio.control.client import Client

    try:
        return Client(timeout_s=COMPLETION_TIMEOUT_S).status()
    except K3sprioError:  # a shell is no place for an error
        return None


def _offer(names: set[str], incomplete: str) -> list[str]:
    # The shell puts a candidate on the command line unquoted.
    plain = (name for name in names if all(c.isalnum() or c in "/.-_@:" for c in name))
    return sorted(name for name in plain if name.startswith(incomplete))


PodArgument = Annotated[
    str,
    typer.Argument(
        metavar="POD", help="A name, namespace/name or UID.", autocompletion=complete_pod
    ),
]
NamespaceOption = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="The pod's namespace.")
]


def target_of(pod: str, namespace: str) -> str:
    if not pod.strip():
        raise typer.BadParameter("name a pod", param_hint="POD")
    return f"{namespace}/{pod}" if namespace and "/" not in pod else pod
