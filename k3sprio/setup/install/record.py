"""The install record: what was asked for, and all that it takes to put the node back.

It is written before anything else is touched. Version 1 must stay readable for ever.
"""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from k3sprio.model import names
from k3sprio.model.errors import Fault, InputError
from k3sprio.setup.machine import Machine

RECORD_FILE = names.STATE_DIR / "install.json"
RECORD_VERSION = 1

SwapMode = Literal["auto", "zram", "file", "existing", "none"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Entry(_Stored):
    """A file, or a symbolic link if `link` is set."""

    content: bytes = b""
    mode: int = 0o644
    link: str | None = None
    owner: tuple[int, int] | None = None


Entries = dict[Path, Entry | None]  # None: nothing is there


class SwapChoice(_Stored):
    mode: SwapMode = "auto"
    file_bytes: int = 0  # for the mode `file`
    allow_plain: bool = False  # not `encrypt` of earlier releases, whose False was no choice
    folder: Path = Path("/var/lib")


class SwapLayout(_Stored):
    """The swap that k3sprio itself provides."""

    file: Path | None = None
    file_mib: int = 0
    encrypted: bool = False
    zram_mib: int = 0
    zswap_percent: int = 0


NO_LAYOUT = SwapLayout()


class Installation(_Stored):
    k3sprio_version: str
    unit: str
    k3s_version: str
    kubeconfig: Path
    node_name: str
    swap_behavior: str
    swap_choice: SwapChoice
    swap: SwapLayout
    files: tuple[Path, ...] = ()
    may_take_over_reboot: bool = True


class Fallback(_Stored):
    """How the node was before a run that has not ended."""

    installation: Installation | None
    files: Entries
    swaps: tuple[SwapLayout, ...] = ()  # every layout that may be partly there
    restart_owed: bool = False


class Record(_Stored):
    version: int = RECORD_VERSION
    installation: Installation
    originals: Entries = Field(default_factory=dict)  # in the order first written
    made_folders: tuple[Path, ...] = ()
    made_group: bool = False
    restart_owed: bool = False  # k3s has not yet read the kubelet's new settings
    unfinished: Fallback | None = None

    @property
    def swaps(self) -> list[SwapLayout]:
        """The layouts that are on the node, in whole or in part."""
        layouts = (self.installation.swap, *(self.unfinished.swaps if self.unfinished else ()))
        return [layout for layout in dict.fromkeys(layouts) if layout != NO_LAYOUT]


def load_record(machine: Machine) -> Record | None:
    file = machine.locate(RECORD_FILE)
    try:
        raw = file.read_bytes()
        version = json.loads(raw)["version"]
        if version <= RECORD_VERSION:
            return Record.model_validate_json(raw)
        message, fix = f"has version {version}", "Use the newer k3sprio that wrote it."
    except FileNotFoundError:
        return None
    except OSError as error:
        message, fix = f"cannot be read: {error.strerror}", "Run as root."
    except (ValueError, KeyError, TypeError, RecursionError):
        message = "is damaged"
        fix = (
            "Restore it from a backup. Or remove it: `k3sprio uninstall` then finds its own files."
        )
    raise InputError(Fault(str(file), message, fix))
