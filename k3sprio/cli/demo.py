"""`k3sprio demo`."""

import sys
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from k3sprio.cli.output import JsonFlag, print_json, print_text
from k3sprio.cli.top import has_terminal

if TYPE_CHECKING:
    from k3sprio.demo.results import Results
    from k3sprio.demo.stage import Stage

commands = typer.Typer()


@commands.command(epilog="Examples:\n\nk3sprio demo\n\nk3sprio demo --json | jq .priority")
def demo(
    headless: Annotated[
        bool, typer.Option("--headless", help="Print the story instead of opening the dashboard.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Watch k3sprio pause local processes for under a minute. Needs no root and no cluster."""
    from k3sprio.demo.stage import open_stage

    with open_stage() as stage:
        if headless or as_json or not has_terminal():
            results: Results | None = _tell(stage, quietly=as_json)
        else:
            results = _show(stage)
    if results is None:
        print("The demo was stopped before its end, and left nothing behind.")
        return
    if as_json:
        print_json(results.as_json())
    else:
        print_text(results.as_text())
    raise typer.Exit(1 if results.failures else 0)


def _tell(stage: "Stage", *, quietly: bool) -> "Results":
    from k3sprio.demo.story import STEPS, Scene, Story

    def narrate(scene: Scene) -> None:
        text = textwrap.fill(f"{scene.step}/{STEPS}  {scene.text}", 80, subsequent_indent=" " * 5)
        print(text, end="\n\n" if scene.step == STEPS else "\n", flush=True)

    return (Story(stage) if quietly else Story(stage, narrate)).play()


def _show(stage: "Stage") -> "Results | None":
    from k3sprio.tui.narrated import NarratedDashboard

    dashboard = NarratedDashboard(stage)
    try:
        dashboard.run()
    finally:
        dashboard.story.interrupt()
    if dashboard.error:
        raise dashboard.error
    if dashboard.return_code:
        sys.exit(dashboard.return_code)
    return dashboard.results
