"""`run`: the service."""

from typing import Annotated

import typer

from k3sprio.cli.options import ConfigOption, KubeconfigOption, NodeNameOption
from k3sprio.kube.imports import defer_unused_imports

commands = typer.Typer()


@commands.command(epilog="Examples:\n\nsudo k3sprio run\n\nsudo k3sprio run --dry-run")
def run(
    kubeconfig: KubeconfigOption = None,
    node_name: NodeNameOption = None,
    config: ConfigOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Log every decision, and change nothing.")
    ] = False,
) -> None:
    """Run the service in the foreground. The systemd unit does this."""
    defer_unused_imports()
    from k3sprio.kube.client import find_kubeconfig
    from k3sprio.runtime.log import log_to_stderr
    from k3sprio.service import main

    log_to_stderr()
    main.run(find_kubeconfig(kubeconfig), node_name, config, dry_run)
