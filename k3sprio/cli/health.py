"""`k3sprio health`: node problems, their monitors and their remedies."""

import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, cast

import typer

from k3sprio.cli.options import complete_condition
from k3sprio.cli.output import (
    JsonFlag,
    print_answer,
    print_json,
    print_json_rows,
    print_table,
    print_text,
)
from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError
from k3sprio.model.printing import printable
from k3sprio.model.quantities import MIB

MAX_LOG_BYTES = 64 * MIB

commands = typer.Typer()
health = typer.Typer(
    no_args_is_help=True,
    help="Node problems, and what is done about them.",
    epilog="Examples:\n\nk3sprio health status\n\nk3sprio health check /etc/k3sprio/monitors.d",
)
commands.add_typer(health, name="health")


@health.command(epilog="Example: k3sprio health check kernel-monitor.json /etc/k3sprio/config.yaml")
def check(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE",
            help="Monitors, ConfigMaps, Helm values, folders, a k3sprio config or a Draino "
            "manifest. "
            "Without any, what the service would load.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Report every fault in monitors and remedies, and rules that cannot fire on this node."""
    from k3sprio.config.health import HealthConfig
    from k3sprio.health.config.checking import check_files
    from k3sprio.health.config.loading import load_monitors

    if files or names.CONFIG_FILE.exists():
        loaded = check_files(files or [names.CONFIG_FILE])
    else:
        loaded = load_monitors(HealthConfig())
    monitors = [
        {"file": m.file, "source": m.source, "plugin": m.plugin, "rules": len(m.rules)}
        for m in loaded.monitors
    ]
    if as_json:
        faults, warnings = ([*map(asdict, found)] for found in (loaded.faults, loaded.warnings))
        print_json({"ok": not faults, "faults": faults, "warnings": warnings, "monitors": monitors})
    else:
        lines = ["ok: {file}: {source} ({plugin}), rules: {rules}".format_map(m) for m in monitors]
        lines += [f"warning: {warning}" for warning in loaded.warnings]
        lines += [f"error: {fault}" for fault in loaded.faults]
        lines.append(f"Errors: {len(loaded.faults)}. Warnings: {len(loaded.warnings)}.")
        print("\n".join(map(printable, lines)))
    if loaded.faults:
        raise typer.Exit(1)


@health.command(epilog="Example: dmesg | k3sprio health replay builtin -")
def replay(
    config: Annotated[
        Path,
        typer.Argument(
            metavar="CONFIG", help="A monitor, a ConfigMap, a k3sprio config, or `builtin`."
        ),
    ],
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG", help="Bare messages, or the output of dmesg or journalctl; - for stdin."
        ),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Show what a log would trigger. Nothing is changed."""
    from k3sprio.config.health import HealthConfig
    from k3sprio.files.text import read_lines
    from k3sprio.health.config import builtin
    from k3sprio.health.config.checking import check_files
    from k3sprio.health.config.definitions import LogMonitor
    from k3sprio.health.monitors.matching import MAX_LINE_BYTES
    from k3sprio.health.monitors.replay import replay as replay_log

    if str(config) == builtin.FILE:
        monitors = builtin.builtin_monitors(HealthConfig())
    else:
        loaded = check_files([config])
        if loaded.faults:
            raise InputError(*loaded.faults)
        monitors = loaded.monitors
    if not (readers := [monitor for monitor in monitors if isinstance(monitor, LogMonitor)]):
        raise K3sprioError(f"{config} has no log monitor. Name a kmsg, journald or filelog one.")
    lines = _remark_if_empty(read_lines(log, MAX_LOG_BYTES, MAX_LINE_BYTES))
    matches = replay_log(readers, lines, time.time())
    if as_json:
        print_json_rows("matches", map(asdict, matches))
        return
    rows = (
        (str(m.line), m.reason, f"{m.condition}=True" if m.condition else "event", m.message)
        for m in matches
    )
    if not print_table(("LINE", "REASON", "RESULT", "MESSAGE"), rows, right=[0]):
        print("No rule matches.")


def _remark_if_empty(lines: Iterator[str]) -> Iterator[str]:
    is_empty = True
    for line in lines:
        is_empty = is_empty and not line.strip()
        yield line
    if is_empty:
        print("k3sprio: The log is empty. dmesg and journalctl may need sudo.", file=sys.stderr)


@health.command(epilog="Example: k3sprio health status --json")
def status(as_json: JsonFlag = False) -> None:
    """Show the node's problems, the remedies in force and the monitors."""
    from k3sprio.control.client import Client
    from k3sprio.health.status import HealthStatus
    from k3sprio.render.health import health_lines

    section = Client().status()["sections"].get("health")
    if section is None:
        raise K3sprioError("The service runs no health monitors. See: journalctl -u k3sprio")
    if as_json:
        print_json(section)
    else:
        print_text("\n".join(health_lines(cast(HealthStatus, section), time.time())))


@health.command(epilog="Example: sudo k3sprio health clear FilesystemReadOnly")
def clear(
    condition: Annotated[
        str,
        typer.Argument(
            metavar="[CONDITION]",
            help="Without one, all that came from logs.",
            autocompletion=complete_condition,
        ),
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Clear a condition that a log line has set. Its remedies end."""
    from k3sprio.control.client import Client

    print_answer(Client().call("health-clear", condition=condition), as_json=as_json)


@health.command(
    "import-draino",
    epilog="Example: k3sprio health import-draino -- --drain-buffer=5m KernelDeadlock",
)
def import_draino(
    arguments: Annotated[
        list[str], typer.Argument(metavar="-- ARGS", help="Draino's flags and conditions.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Print the config that does what a Draino command line does."""
    import yaml

    from k3sprio.health.config import draino
    from k3sprio.health.config.advice import SINGLE_NODE_WARNING, advise_on_config
    from k3sprio.health.config.builtin import builtin_monitors

    imported = draino.import_draino(arguments)
    config = imported.config
    advice = [each for _, each in advise_on_config(config, builtin_monitors(config))]
    if mistakes := [f"{each.message}. {each.fix}" for each in advice if each.fatal]:
        raise K3sprioError("\n".join(mistakes))
    notes = imported.notes + [f"{each.message}. {each.fix}" for each in advice]
    notes.append(f"Note that {SINGLE_NODE_WARNING}. Consider pause-batch.")
    if as_json:
        print_json({"config": {"health": imported.section}, "notes": notes})
        return
    print(yaml.safe_dump({"health": imported.section}, sort_keys=False), end="")
    for note in notes:
        print(f"k3sprio: {printable(note)}", file=sys.stderr)
