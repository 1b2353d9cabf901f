"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from k3sprio.model import names

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help=f"Settings, in place of {names.CONFIG_FILE}."),
]
KubeconfigOption = Annotated[
    Path | None,
    typer.Option("--kubeconfig", metavar="FILE", help="In place of $KUBECONFIG or k3s's own."),
]
NodeNameOption = Annotated[
    str | None,
    typer.Option("--node-name", metavar="NAME", help="Which node this is, if there are several."),
]
