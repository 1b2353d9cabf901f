"""`config check`, `config show` and `config schema`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from k3sprio.cli.options import ConfigOption
from k3sprio.cli.output import JsonFlag, print_json, print_lines, print_text
from k3sprio.model import names
from k3sprio.model.errors import InputError

config_commands = typer.Typer(
    no_args_is_help=True,
    help="Check and show the settings.",
    epilog="Example:\n\nk3sprio config check && sudo systemctl reload k3sprio",
)
commands = typer.Typer()
commands.add_typer(config_commands, name="config")

FileArgument = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help=f"Default: {names.CONFIG_FILE}.")
]


@config_commands.command(epilog="Example:\n\nk3sprio config check new.yaml")
def check(
    file: FileArgument = None, config: ConfigOption = None, as_json: JsonFlag = False
) -> None:
    """Report the errors and likely mistakes in a config file or the ConfigMap's manifest."""
    from k3sprio.config.loading import check_config, config_in_use
    from k3sprio.config.settings import Config
    from k3sprio.health.config.loading import load_monitors

    file = config_in_use(file or config)
    settings, warnings = check_config(file) if file else (Config(), [])
    if not as_json:
        for warning in warnings:
            print_text(f"warning: {warning}")
    if faults := load_monitors(settings.health).faults:
        raise InputError(*faults)
    if as_json:
        doubts = {"warnings": [asdict(warning) for warning in warnings]} if warnings else {}
        print_json({"ok": True, "faults": [], **doubts})
    elif file:
        print_text(f"{file} is valid{', but see the warnings' if warnings else ''}.")
    else:
        print(f"There is no {names.CONFIG_FILE}, so the defaults apply.")


@config_commands.command(epilog="Examples:\n\nk3sprio config show\n\nk3sprio config show --sources")
def show(
    file: FileArgument = None,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
    only_sources: Annotated[
        bool, typer.Option("--sources", help="Print only where each value is from.")
    ] = False,
) -> None:
    """Print every setting and where it is from. The output is a valid config."""
    from k3sprio.config.layers import layered, sources
    from k3sprio.config.loading import load_config, load_kept_config_map
    from k3sprio.render.config import annotated_yaml, source_of_each

    file = file or config
    host, cluster = load_config(file), None if file else load_kept_config_map()
    settings = layered(host, cluster).model_dump(mode="json", by_alias=True)
    origins = sources(host, cluster, str(file or names.CONFIG_FILE))
    if as_json:
        print_json(source_of_each(origins) if only_sources else settings)
    elif only_sources:
        lines = [f"{key}: {source}" for key, source in source_of_each(origins).items()]
        print_lines([*lines, "Every other value is a default."])
    else:
        readable = sys.stdout.encoding.lower() == "utf-8"
        print(annotated_yaml(settings, origins, allow_unicode=readable))


@config_commands.command(epilog="Example:\n\nk3sprio config schema > config.schema.json")
def schema(_: JsonFlag = False) -> None:
    """Print the config's JSON Schema, for editors."""
    from k3sprio.config.json_schema import config_schema

    print_json(config_schema())
