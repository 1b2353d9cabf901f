"""`k3sprio install` and `k3sprio uninstall`."""

import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from k3sprio.cli.options import parser_of
from k3sprio.cli.output import JsonFlag, print_json, print_text
from k3sprio.model.errors import K3sprioError, did_you_mean, quoted
from k3sprio.model.printing import printable
from k3sprio.model.quantities import human_bytes, parse_bytes, parse_duration_s

if TYPE_CHECKING:
    from k3sprio.setup.install.entries import Change
    from k3sprio.setup.install.record import SwapChoice

commands = typer.Typer()

RootOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        exists=True,
        file_okay=False,
        help="Work on the files of an image under DIR, and run nothing.",
    ),
]
UnitOption = Annotated[
    str, typer.Option(metavar="NAME", help="k3s's unit, if there are several.", show_default=False)
]
VersionOption = Annotated[
    str,
    typer.Option(
        metavar="VERSION", help="With --root: the image's k3s, such as v1.33.4.", show_default=False
    ),
]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")]
_Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
_NoRestart = Annotated[bool, typer.Option("--no-restart", help="Leave restarting k3s to you.")]
_Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="How long the node may take to come back.")
]
_timeout_s = parser_of(parse_duration_s, "--timeout")


@commands.command(
    epilog="Examples:\n\nsudo k3sprio install\n\n"
    "sudo k3sprio install --swap file:8Gi --yes\n\n"
    "k3sprio install --root /mnt/image --k3s-version v1.33.4+k3s1 --yes"
)
def install(
    dry_run: _DryRun = False,
    yes: _Yes = False,
    no_restart: _NoRestart = False,
    swap: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="auto (the default), zram, file:SIZE, existing or none."),
    ] = None,
    swap_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the swap file goes (/var/lib).")
    ] = None,
    encrypt_swap: Annotated[
        bool | None,
        typer.Option(help="Let pods use only encrypted swap (the default), or any swap."),
    ] = None,
    swap_behavior: Annotated[
        str | None, typer.Option(metavar="NAME", help="For the kubelet: NoSwap or LimitedSwap.")
    ] = None,
    take_over_reboot: Annotated[
        bool | None,
        typer.Option(help="Make unattended-upgrades' reboot wait for batch work (the default)."),
    ] = None,
    unit: UnitOption = "",
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For the service, if not k3s's own.")
    ] = None,
    timeout: _Timeout = "5m",
    root: RootOption = None,
    k3s_version: VersionOption = "",
    as_json: JsonFlag = False,
) -> None:
    """Set up swap, the kubelet and the service. It rolls back if the node does not return.

    Choices that you leave out stay as the last install had them.
    """
    from k3sprio.host.apt import TAKEOVER_FILE
    from k3sprio.setup.install import apply as installing
    from k3sprio.setup.install.payload import PROGRAM
    from k3sprio.setup.install.plan import Request, plan_install
    from k3sprio.setup.install.steps import alone
    from k3sprio.setup.machine import Machine
    from k3sprio.setup.swap.sizing import describe
    from k3sprio.setup.system.distribution import sudo_finds

    request = Request(
        swap=None if swap is None else parser_of(_swap_choice, "--swap")(swap),
        encrypt=encrypt_swap,
        swap_dir=swap_dir and Path("/" if root else Path.cwd(), swap_dir),
        swap_behavior="" if swap_behavior is None else _swap_behavior(swap_behavior),
        take_over_reboot=take_over_reboot,
        unit=unit,
        k3s_version=k3s_version,
        kubeconfig=kubeconfig and Path("/" if root else Path.cwd(), kubeconfig),
        restart=not no_restart,
        timeout_s=_timeout_s(timeout),
    )
    machine, dialog = Machine.at(root), _Dialog(as_json=as_json, dry_run=dry_run, yes=yes)
    with nullcontext() if dry_run else alone(machine):
        plan = plan_install(machine, request)
        chosen = plan.installation
        swap = describe(chosen.swap) or "k3sprio adds none"
        dialog.heading = f"For {chosen.unit}, version {chosen.k3s_version}. Swap: {swap}."
        if takes_over := TAKEOVER_FILE in chosen.files:
            dialog.heading += (
                "\nk3sprio takes over the automatic reboot of unattended-upgrades, and makes it "
                "wait for batch work. To decline that, add --no-take-over-reboot."
            )
        dialog.show(plan.steps.changes, plan.steps.described, plan.warnings)
        if plan.changes_anything and dialog.agrees():
            dialog.warn(installing.install(machine, plan, say))
            command = PROGRAM.name if sudo_finds(machine, PROGRAM) else PROGRAM
            hint = f" To try it: sudo {command} selftest"
            hint += f"\nTo see which workloads to label: sudo {command} suggest"
            dialog.outcome = f"k3sprio is installed.{hint if machine.live else ''}"
    dialog.end(
        changed=plan.changes_anything,
        restart_needed=plan.restart_owed,
        unit=chosen.unit,
        k3s_version=chosen.k3s_version,
        takes_over_reboot=takes_over,
        swap=chosen.swap.model_dump(mode="json"),
    )


@commands.command(
    epilog="Examples:\n\nsudo k3sprio uninstall --dry-run\n\nsudo k3sprio uninstall --purge --yes"
)
def uninstall(
    dry_run: _DryRun = False,
    yes: _Yes = False,
    no_restart: _NoRestart = False,
    purge: Annotated[bool, typer.Option("--purge", help="Delete the history too.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go on, and kill the pods that do not fit without swap.")
    ] = False,
    timeout: _Timeout = "5m",
    root: RootOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Put the node back as it was before the install."""
    from k3sprio.setup.install import uninstall as removing
    from k3sprio.setup.install.steps import alone
    from k3sprio.setup.machine import Machine

    machine, dialog = Machine.at(root), _Dialog(as_json=as_json, dry_run=dry_run, yes=yes)
    with nullcontext() if dry_run else alone(machine):
        plan = removing.plan_uninstall(
            machine, purge=purge, force=force, restart=not no_restart, timeout_s=_timeout_s(timeout)
        )
        dialog.heading = "" if plan.record else "k3sprio is not installed here."
        first = [removing.WITHDRAWAL] if plan.record and machine.live else []
        changes = [*plan.steps.changes, *plan.last_steps.changes]
        dialog.show(changes, first + plan.described, plan.warnings)
        changed = bool(plan.record or plan.deletions)
        if changed and dialog.agrees():
            dialog.warn(removing.uninstall(machine, plan, say))
            dialog.outcome = "k3sprio is uninstalled."
    dialog.end(
        changed=changed,
        lowered_pods=plan.lowered_pods,
        kept_classes=plan.kept_classes,
        raised_probe_pods=plan.raised_probe_pods,
        unrecognised=plan.unrecognised,
    )


def say(text: str) -> None:
    with suppress(OSError):  # the terminal may be gone, and the work must go on
        sys.stdout.flush()  # in a log, the plan comes before its progress
        print(f"... {printable(text)}", file=sys.stderr, flush=True)


class _Dialog:
    """Shows a plan, asks, and tells how it went: to a person, or as one JSON object."""

    def __init__(self, *, as_json: bool, dry_run: bool, yes: bool) -> None:
        self.heading = ""
        self.outcome = "Nothing was changed." if dry_run else "There is nothing to change."
        self._as_json, self._dry_run, self._yes = as_json, dry_run, yes
        self._facts: dict[str, Any] = {}

    def show(self, changes: "list[Change]", steps: list[str], warnings: list[str]) -> None:
        files = [{"path": str(c.path), "action": c.verb, "diff": c.diff} for c in changes]
        self._facts = {"files": files, "steps": steps, "warnings": []}
        if not self._as_json:
            listed = ["Steps:", *(f"  {step}" for step in steps)] if steps else []
            parts = (*(change.diff for change in changes), self.heading, "\n".join(listed))
            print_text("\n\n".join(filter(None, parts)))
        self.warn(warnings)

    def warn(self, warnings: list[str]) -> None:
        self._facts["warnings"] += warnings
        for text in () if self._as_json else warnings:
            print_text(f"Warning: {text}")

    def agrees(self) -> bool:
        if self._dry_run or self._yes:
            return not self._dry_run
        if self._as_json:
            raise K3sprioError("With --json nothing is asked. Add --yes, or --dry-run.")
        try:
            answer = input("Continue? [y/N] ")
        except EOFError:
            raise K3sprioError("No answer was given, so nothing was changed. Add --yes.") from None
        if answer.strip().lower() not in ("y", "yes"):
            raise K3sprioError("Nothing was changed.")
        return True

    def end(self, **facts: object) -> None:
        if self._as_json:
            print_json({"ok": True, "dry_run": self._dry_run, **facts, **self._facts})
        else:
            print(self.outcome)


def _swap_choice(text: str) -> "SwapChoice":
    from k3sprio.setup.install.record import SwapChoice
    from k3sprio.setup.swap.sizing import SMALLEST_FILE_BYTES

    mode, _, size = text.strip().partition(":")
    if mode.lower() != "file" or not size:
        word = _one_of(text, ("auto", "zram", "file:SIZE", "existing", "none"), "--swap")
        return SwapChoice.model_validate({"mode": word})
    if (size_bytes := parse_bytes(size)) < SMALLEST_FILE_BYTES:
        least = human_bytes(SMALLEST_FILE_BYTES)
        raise ValueError(f"the minimum is {least}. Write it like file:4Gi")
    return SwapChoice(mode="file", file_bytes=size_bytes)


def _swap_behavior(text: str) -> str:
    return _one_of(text, ("NoSwap", "LimitedSwap"), "--swap-behavior")


def _one_of(text: str, choices: tuple[str, ...], option: str) -> str:
    for choice in choices:
        if text.strip().lower() == choice.lower():
            return choice
    hint = f"{did_you_mean(text, choices)} Write one of {', '.join(choices)}.".strip()
    raise typer.BadParameter(f"{quoted(text)} is not a choice. {hint}", param_hint=option)
