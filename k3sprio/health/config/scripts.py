"""Whether a plugin is safe to run as root."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from k3sprio.model.errors import K3sprioError

TRUSTED_UIDS = {0}
_INTERPRETER = re.compile(r"(?:ba|da|a|z|k)?sh|env|busybox|(?:python|perl|ruby|node)[\d.]*")
_HELPERS = {
    "log-counter": "It comes with node-problem-detector: install it there, or drop the monitor. "
    "The built-in K3sRestartLoop counts restarts of k3s.",
    "health-checker": "It comes with node-problem-detector, and repairs units that k3s does not "
    "have. Drop the monitor: Ready and the built-in K3sRestartLoop cover k3s.",
}
_MAX_LINKS = 40
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


class ScriptError(K3sprioError):
    def __init__(self, message: str, fix: str) -> None:
        super().__init__(f"{message}. {fix}")
        self.message = message
        self.fix = fix


def find_script(written: str, folder: Path) -> Path:
    """A relative path starts at the monitor's folder or, as the stock ones do, at its parent."""
    places = (folder / written, folder.parent / written)
    return next((place for place in places if os.path.lexists(place)), places[0])


def check_script(path: Path, args: Sequence[str]) -> None:
    """Raises ScriptError."""
    if any("\0" in word for word in (str(path), *args)):
        raise ScriptError("the command holds a NUL character", "Remove it.")
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode) or not mode & 0o111:
            raise ScriptError(f"{path} is not an executable file", "Run chmod +x on the script.")
        check_only_root_writes(path)
        if _INTERPRETER.fullmatch(path.name):
            files = (Path("/", arg) for arg in args)
            if script := next(filter(os.path.isfile, files), None):
                check_only_root_writes(script)
    except FileNotFoundError:
        fix = _HELPERS.get(path.name, "Install it there, or correct the path.")
        raise ScriptError(f"the script {path} does not exist", fix) from None
    except (OSError, UnicodeError) as error:
        raise ScriptError(f"the script cannot be read: {error}", "Check the path.") from None


def check_only_root_writes(path: Path, links_left: int = _MAX_LINKS) -> None:
    """Whoever can write to a folder on the way can put another file there."""
    for step in (*reversed(path.parents), path):
        found = step.lstat()
        if found.st_uid not in TRUSTED_UIDS:
            raise ScriptError(f"{step} does not belong to root", f"Run chown root {step}.")
        if stat.S_ISLNK(found.st_mode) and links_left:
            check_only_root_writes(step.parent / step.readlink(), links_left - 1)
        elif found.st_mode & _WRITABLE_BY_OTHERS and not _is_sticky_folder(found.st_mode):
            raise ScriptError(f"others than root can write to {step}", f"Run chmod go-w {step}.")


def _is_sticky_folder(mode: int) -> bool:
    return stat.S_ISDIR(mode) and bool(mode & stat.S_ISVTX)
