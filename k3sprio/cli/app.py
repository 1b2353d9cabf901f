"""The `k3sprio` command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from k3sprio import __version__
from k3sprio.cli import (
    config,
    demo,
    doctor,
    drain,
    health,
    history,
    install,
    pause,
    plan,
    prioritize,
    release,
    reserve,
    run,
    status,
    top,
)
from k3sprio.cli.output import guard_stdout, print_error
from k3sprio.model.errors import K3sprioError

app = typer.Typer(
    name="k3sprio",
    epilog="Examples:\n\nk3sprio demo\n\nk3sprio top\n\nk3sprio explain default/backup",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_READING = (top, status, history, plan, health, demo)
_ACTING = (pause, release, reserve, drain, prioritize)
_SETTING_UP = (install, doctor, config, run)
for _module in (*_READING, *_ACTING, *_SETTING_UP):
    app.add_typer(_module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"k3sprio {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Priority work starts at once on a single k3s node, and batch work survives it."""


@contextmanager
def _errors_without_traceback() -> Iterator[None]:
    try:
        yield
    except K3sprioError as error:
        print_error(error, as_json="--json" in sys.argv)
        sys.exit(1)


def main() -> None:
    guard_stdout()
    with _errors_without_traceback():  # of the output, the last of which is written here
        try:
            with _errors_without_traceback():
                app(prog_name="k3sprio")
        finally:
            sys.stdout.flush()
