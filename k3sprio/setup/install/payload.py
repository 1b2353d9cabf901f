"""Every file that an installation consists of."""

import sys
import sysconfig
from pathlib import Path

import k3sprio
from k3sprio.host.apt import TAKEOVER_FILE
from k3sprio.host.memory.swap import ALLOW_PLAIN_SWAP
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB
from k3sprio.setup.install.record import NO_LAYOUT, Entries, Entry, Installation, SwapLayout
from k3sprio.setup.install.shutdown import (
    SHUTDOWN_FILES,
    SHUTDOWN_UNIT,
    TAKEOVER_LINES,
    automatic_reboot,
)
from k3sprio.setup.k3s.service import KubeletService, k3s_drop_in
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import storage
from k3sprio.setup.swap.disk_room import DiskThresholds
from k3sprio.setup.swap.sizing import ASSUMED_MEMORY_BYTES
from k3sprio.setup.system.units import ADMIN_UNITS, ATTACHED_UNITS, DROP_IN, OUR_UNITS, quote

PROGRAM = Path("/usr/local/bin/k3sprio")
SWAP_UNIT = "k3sprio-swap.service"
RESIZE_UNIT = "k3sprio-swap-resize.service"
SWAP_SCRIPT = Path("/usr/local/lib/k3sprio/swap")
OWN_KUBELET_DIR = names.CONFIG_FILE.parent / "kubelet.conf.d"
_ENABLED = ADMIN_UNITS / "multi-user.target.wants"
_HEADER = "# Written by `k3sprio install`, and removed by `k3sprio uninstall`."
_K3S_MEMORY_MIB = 768  # a k3s server at rest, with its containerd; at most a quarter of RAM
_OTHER_SERVICES_MIB = 128


def shipped(name: str) -> Path:
    """A file from systemd/, which the wheel carries inside the package."""
    package = Path(k3sprio.__file__).parent
    in_wheel = package / "systemd" / name
    return in_wheel if in_wheel.exists() else package.parent / "systemd" / name


def own_program() -> Path:
    """The `k3sprio` that pip, pipx or install.sh made for the code that is running."""
    scripts = Path(sysconfig.get_path("scripts"))
    for program in (Path(sys.argv[0]), scripts / "k3sprio"):
        if program.name == "k3sprio" and program.is_file():
            return program.resolve()
    raise K3sprioError("The k3sprio command is not installed. Run ./install.sh, or pip install.")


def kubelet_dir(kubelet: KubeletService) -> Path:
    """Where the kubelet's drop-in goes. It takes one such folder, so the user's is shared."""
    return kubelet.managed_dir or kubelet.path_flag("config-dir") or OWN_KUBELET_DIR


def unit_dir(machine: Machine) -> Path:
    """Where systemd will find our units at boot."""
    return ATTACHED_UNITS if storage.is_mounted_late(machine, OUR_UNITS) else OUR_UNITS


def build_payload(
    machine: Machine,
    kubelet: KubeletService,
    installation: Installation,
    program: Path | None,
    thresholds: DiskThresholds,
) -> Entries:
    """In an order that leaves a node that boots, wherever a power cut falls."""
    units = unit_dir(machine)
    files: Entries = {PROGRAM: Entry(link=str(program))} if program else {}
    files |= _kubelet_files(kubelet, installation.swap_behavior)
    files |= _protection(kubelet, storage.memory_bytes(machine) or ASSUMED_MEMORY_BYTES)
    if installation.swap_choice.allow_plain:
        files[ALLOW_PLAIN_SWAP] = _text("# While this file exists, pods may use unencrypted swap.")
    if installation.swap != NO_LAYOUT:
        files |= _swap_files(installation.swap, units, thresholds)
    files[Path("/etc/sysusers.d/k3sprio.conf")] = _copy("k3sprio.sysusers")
    variables = {"KUBECONFIG": str(installation.kubeconfig)}
    variables |= {"K3SPRIO_NODE_NAME": kubelet.node_name} if kubelet.node_name else {}
    if variables != {"KUBECONFIG": str(names.K3S_KUBECONFIG)}:
        files[units / f"{names.UNIT}.d/10-cluster.conf"] = _text(*_environment(variables))
    if units != OUR_UNITS:  # a mount with `nofail` is not waited for otherwise
        wait = f"RequiresMountsFor={PROGRAM.parent}"
        files[units / f"{names.UNIT}.d/10-mounts.conf"] = _text("[Unit]", wait)
    files[units / SHUTDOWN_UNIT] = _copy(SHUTDOWN_UNIT)
    files |= {path: _text(*lines) for path, lines in SHUTDOWN_FILES.items()}
    files |= _enabled_unit(names.UNIT, units)
    if installation.may_take_over_reboot and automatic_reboot(machine).asked_in:
        files[TAKEOVER_FILE] = _text(*TAKEOVER_LINES)
    return files


def _text(*lines: str) -> Entry:
    return Entry(content="\n".join((_HEADER, *lines, "")).encode())


def _copy(name: str, mode: int = 0o644) -> Entry:
    return Entry(content=shipped(name).read_bytes(), mode=mode)


def _environment(variables: dict[str, str]) -> list[str]:
    return ["[Service]", *(f"Environment={quote(f'{k}={v}')}" for k, v in variables.items())]


def _enabled_unit(name: str, units: Path) -> Entries:
    return {units / name: _copy(name), _ENABLED / name: Entry(link=str(units / name))}


def _kubelet_files(kubelet: KubeletService, swap_behavior: str) -> Entries:
    files: Entries = {
        kubelet_dir(kubelet) / DROP_IN: _text(
            "apiVersion: kubelet.config.k8s.io/v1beta1",
            "kind: KubeletConfiguration",
            "failSwapOn: false",
            "memorySwap:",
            f"  swapBehavior: {swap_behavior}",
        )
    }
    if kubelet.k3s and _lacks_kubelet_dir(kubelet):
        # Not config=, which would take the place of the user's own.
        argument = f"  - config-dir={OWN_KUBELET_DIR}"
        files[k3s_drop_in(kubelet.k3s)] = _text("kubelet-arg+:", argument)
    return files


def _lacks_kubelet_dir(kubelet: KubeletService) -> bool:
    return not kubelet.managed_dir and not kubelet.path_flag("config-dir")


def _protection(kubelet: KubeletService, memory_bytes: int) -> Entries:
    low_mib = min(_K3S_MEMORY_MIB, memory_bytes // 4 // MIB)
    lines = [
        "[Unit]",
        "# So that batch pods have swap from their first instant. Neither is required.",
        f"After=swap.target {SWAP_UNIT} {names.UNIT}",
        "",
        "[Service]",
        "MemorySwapMax=0",
        f"MemoryLow={low_mib}M",
    ]
    if not kubelet.k3s and _lacks_kubelet_dir(kubelet):
        command = f"{kubelet.exec_start} --config-dir={OWN_KUBELET_DIR}"
        lines += ["ExecStart=", f"ExecStart={command}"]
    return {
        ADMIN_UNITS / f"{kubelet.unit}.d" / DROP_IN: _text(*lines),
        # It sorts early, so that a figure of the user's own wins.
        ADMIN_UNITS / "system.slice.d/10-k3sprio.conf": _text(
            "[Slice]",
            "# A service is protected only as far as its slice is.",
            f"MemoryLow={low_mib + _OTHER_SERVICES_MIB}M",
        ),
    }


def swap_environment(layout: SwapLayout) -> dict[str, str]:
    return {
        "SWAP_FILE": str(layout.file or ""),
        "FILE_MIB": str(layout.file_mib),
        "ENCRYPT": str(int(layout.encrypted)),
        "ZRAM_MIB": str(layout.zram_mib),
        "ZSWAP_PERCENT": str(layout.zswap_percent),
    }


def _swap_files(layout: SwapLayout, units: Path, thresholds: DiskThresholds) -> Entries:
    files: Entries = {SWAP_SCRIPT: _copy("swap", 0o755)}
    unit, service = [], _environment(swap_environment(layout))
    if layout.file:
        unit = ["[Unit]", f"RequiresMountsFor={quote(str(layout.file.parent))}"]
        service.append(f"Environment=FREE_PERCENT={thresholds.free_percent}")
    if layout.file and thresholds.low_percent:
        unit.append(f"Wants={RESIZE_UNIT}")
        low = f"Environment=LOW_PERCENT={thresholds.low_percent}"
        files[units / f"{RESIZE_UNIT}.d/10-layout.conf"] = _text(*service, low)
        files[units / RESIZE_UNIT] = _copy(RESIZE_UNIT)
    files[units / f"{SWAP_UNIT}.d/10-layout.conf"] = _text(*unit, *service)
    return files | _enabled_unit(SWAP_UNIT, units)
