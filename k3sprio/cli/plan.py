"""`suggest` and `plan`: what to label, and what the service would do. Neither needs it."""

import os
from pathlib import Path
from typing import Annotated

import typer

from k3sprio.cli.options import ConfigOption, KubeconfigOption, NodeNameOption, parser_of
from k3sprio.cli.output import JsonFlag, print_json, print_lines
from k3sprio.model.quantities import parse_bytes

commands = typer.Typer()


@commands.command(
    epilog="Examples:"
    "\n\nsudo k3sprio suggest"
    "\n\nk3sprio suggest manifests/*.yaml"
    "\n\nhelm template my-chart | k3sprio suggest - --json"
)
def suggest(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Saved kubectl output, and manifests. - is stdin. Default: the cluster.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Only this one of the cluster. With files, for manifests that name none.",
        ),
    ] = None,
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Propose a role for each workload, with the commands that would give it. Changes nothing."""
    from k3sprio import api
    from k3sprio.render.suggestions import suggestion_lines

    answer = api.suggest(
        *files or (), config=api.load_config(config), kubeconfig=kubeconfig, namespace=namespace
    )
    if as_json:
        print_json(answer)
    else:
        print_lines(suggestion_lines(answer))


@commands.command(
    epilog="Examples:"
    "\n\nkubectl get nodes,ns,pods,jobs,cj,deploy,sts,ds -A -o yaml > cluster.yaml"
    "\n\nk3sprio plan cluster.yaml --swap 8Gi"
    "\n\nk3sprio plan cluster.yaml new-job.yaml --config new.yaml"
)
def plan(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="Saved kubectl output, and manifests. - is stdin."),
    ],
    config: ConfigOption = None,
    swap: Annotated[
        int | None,
        typer.Option(metavar="SIZE", parser=parser_of(parse_bytes), help="Assume this disk swap."),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="For manifests that name none."),
    ] = None,
    node_name: NodeNameOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what k3sprio would do with saved objects, if each pod used what it requests."""
    from k3sprio import api
    from k3sprio.config.loading import load_kept_config_map
    from k3sprio.render.status import plan_lines

    status = api.plan(
        *files,
        config=api.load_config(config),
        swap_bytes=swap,
        node_name=node_name,
        namespace=namespace,
        config_map=None if config else load_kept_config_map(),
    )
    if status["node"]["name"] == os.uname().nodename.lower():  # the files are of this machine
        from k3sprio.setup.doctor.reboot_checks import check_updaters
        from k3sprio.setup.machine import Machine

        status["notices"] += map(str, check_updaters(Machine.at(None)))
    if as_json:
        print_json({key: value for key, value in status.items() if key not in ("at", "sections")})
    else:
        print_lines(plan_lines(status))
