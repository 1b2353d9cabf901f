"""Batch pods' preStop hooks at a shutdown, between the end of containerd and systemd's SIGTERM.

The kubelet's graceful node shutdown would run them too, but it fails every pod for good. And while
containerd runs, a program that saves its state and exits with 0 passes for done. So the hooks go
to runc itself, as containerd's shim would send them.
"""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from k3sprio.model import names
from k3sprio.model.workloads import Json, PreStopHook, Workload
from k3sprio.probes.stopping import run_hook
from k3sprio.runtime import checkpoint

_LONGEST_S = 30  # every pod's SIGTERM waits for this, and so may a UPS that is nearly empty
_BUNDLES = "io.containerd.runtime.v2.task/k8s.io"
_CONTAINERD_STATES = ("run/k3s/containerd", "run/containerd")
_RUNC_ROOT = "/run/containerd/runc"  # under k3s too
_CONTENTS = "the preStop hooks"


@dataclass(frozen=True, slots=True)
class _Saved:
    hooks: list[tuple[str, str, PreStopHook]]  # with the pod's title and the container's ID


def _file() -> Path:
    return names.RUN_DIR / "pre-stop.json"  # k3sprio-shutdown.service looks for it


def save_hooks(pods: Iterable[Workload]) -> None:
    hooks = [
        (pod.title, container.id, hook)
        for pod in pods
        if not (pod.deleting or pod.being_killed)  # the kubelet has run them
        for hook in pod.pre_stop_hooks
        for container in pod.containers
        if container.running and container.name == hook.container["name"]
    ]
    if hooks:
        checkpoint.save(_file(), _Saved(hooks), _CONTENTS)


def run_saved_hooks(root: Path = Path("/")) -> list[str]:
    """All at once. Returns a sentence on each."""
    saved = checkpoint.load(_file(), _parse, _CONTENTS) or _Saved([])
    _file().unlink(missing_ok=True)
    errors = ["it did not end in time"] * len(saved.hooks)

    def run(number: int, container_id: str, hook: PreStopHook) -> None:
        hook = hook._replace(grace_s=min(max(0, hook.grace_s), _LONGEST_S))
        errors[number] = run_hook(hook, partial(_execute, root, container_id))

    threads = [
        threading.Thread(target=run, args=(number, container_id, hook), daemon=True)
        for number, (_, container_id, hook) in enumerate(saved.hooks)
    ]
    for thread in threads:
        thread.start()
    until_s = time.monotonic() + _LONGEST_S + 1
    for thread in threads:
        thread.join(max(0, until_s - time.monotonic()))
    return [
        f"The preStop hook of {title} {f'failed: {error}' if error else 'has run'}."
        for (title, _, _), error in zip(saved.hooks, errors, strict=True)
    ]


def _parse(stored: Json) -> _Saved:
    return _Saved([(title, each, PreStopHook(*hook)) for title, each, hook in stored["hooks"]])


def _execute(root: Path, container_id: str, command: Sequence[str], timeout_s: int) -> None:
    """With the container's own user, capabilities and environment."""
    bundles = (root / state / _BUNDLES / container_id for state in _CONTAINERD_STATES)
    if not (bundle := next(filter(Path.is_dir, bundles), None)):
        raise OSError("containerd has no such container")
    options = json.loads((bundle / "options.json").read_bytes()) or {}
    process = json.loads((bundle / "config.json").read_bytes())["process"]
    with tempfile.NamedTemporaryFile("w", dir=names.RUN_DIR) as file:
        json.dump(process | {"args": list(command), "terminal": False}, file)
        file.flush()
        state = f"{options.get('root') or _RUNC_ROOT}/k8s.io"
        runc = options.get("binary_name") or "runc", "--root", state
        try:
            code = subprocess.call(
                (*runc, "exec", "--process", file.name, container_id),
                env={"PATH": _path_of_shim(root, bundle)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"it took over {timeout_s}s") from None
    if code:
        raise OSError(f"it exited with {code}")


def _path_of_shim(root: Path, bundle: Path) -> str:
    """k3s has a runc of its own, in a folder that changes with each version."""
    stat = (root / "proc" / (bundle / "init.pid").read_text().strip() / "stat").read_bytes()
    shim = root / "proc" / stat.rpartition(b") ")[2].split()[1].decode()
    variables = (shim / "environ").read_text(errors="replace").split("\0")
    return next((each[5:] for each in variables if each.startswith("PATH=")), "")
