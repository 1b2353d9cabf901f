"""Finding the service that runs this node's kubelet: k3s under any name, or a plain kubelet."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError, quoted
from k3sprio.setup.k3s.config import DEFAULT_FILE, K3sConfig, Value, parse_flags, read_k3s_config
from k3sprio.setup.k3s.mistakes import KUBELET_ARG, split_kubelet_arg
from k3sprio.setup.machine import TOP, Machine
from k3sprio.setup.system.shell import Command, commands_run_by
from k3sprio.setup.system.units import (
    ADMIN_UNITS,
    DROP_IN,
    UNKNOWN,
    Source,
    Unit,
    read_unit,
    unit_names,
)

OLDEST_MINOR = 30
_FIRST_MINOR_WITH_DROP_INS = 32
_DATA_DIR = "/var/lib/rancher/k3s"
_VERBS = ("server", "agent")
_KUBELET_UNIT = "kubelet.service"
_KUBEADM_KUBECONFIG = Path("/etc/kubernetes/admin.conf")
_RUNTIME_KEY = "container-runtime-endpoint"
_VERSION = re.compile(r"(?:^|\sv|^v)(1\.(\d{1,3})(?:\.\d{1,3}[\w.+-]{0,30})?)(?:\s|$)")
_VERSION_EXAMPLE = "--k3s-version v1.33.4+k3s1"


class UnknownVersionError(K3sprioError):
    pass


@dataclass(frozen=True, slots=True)
class KubeletService:
    unit: Unit
    version: str  # such as v1.33.4+k3s1
    k3s: K3sConfig | None  # None for a plain kubelet

    @property
    def title(self) -> str:
        return "k3s" if self.k3s else "the kubelet"

    @property
    def is_assumed(self) -> bool:
        """The image has no unit yet."""
        return not self.unit.command_text

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    @property
    def managed_dir(self) -> Path | None:
        """The drop-in directory that k3s gives its kubelet, from 1.32 on."""
        if not self.k3s or self.minor < _FIRST_MINOR_WITH_DROP_INS:
            return None
        return self.data_dir / "agent/etc/kubelet.conf.d"

    @property
    def data_dir(self) -> Path:
        return TOP / ((self.k3s and self.k3s.text("data-dir", "K3S_DATA_DIR")) or _DATA_DIR)

    @property
    def image_dirs(self) -> list[Path]:
        """Where the container runtime may keep its images."""
        k3s = self.k3s
        if k3s and k3s.text("docker").lower() != "true" and not k3s.text(_RUNTIME_KEY):
            return [self.data_dir / "agent/containerd"]
        return [Path("/var/lib", name) for name in ("containerd", "docker", "containers")]

    @property
    def flags(self) -> dict[str, Value]:
        """The user's own; the last of each wins."""
        if not self.k3s:
            pairs = parse_flags(self.unit.command[1:])
            return {name: Value(text, self.unit.command_source) for name, text in pairs}
        flags = {}
        for value in self.k3s.values(KUBELET_ARG):
            name, text = split_kubelet_arg(str(value.data))
            flags[name] = Value(text, value.source)
        return flags

    def path_flag(self, flag: str) -> Path | None:
        value = self.flags.get(flag)
        return TOP / str(value.data) if value and value.data else None

    @property
    def node_name(self) -> str:
        """Empty where it is the host's name, or cannot be told from the settings."""
        name = ""
        if override := self.flags.get("hostname-override"):
            name = str(override.data)
        elif self.k3s and self.k3s.text("with-node-id").lower() != "true":
            name = self.k3s.text("node-name", "K3S_NODE_NAME")
        return "" if UNKNOWN in name else name.lower()

    def kubeconfig(self, machine: Machine) -> Path | None:
        """None on a k3s agent, which has no credentials that are enough."""
        if self.k3s:
            return None if self.unit.command[1:2] == ("agent",) else names.K3S_KUBECONFIG
        if machine.exists(_KUBEADM_KUBECONFIG):
            return _KUBEADM_KUBECONFIG
        return self.path_flag("kubeconfig")


def find_kubelet(machine: Machine, unit_name: str = "", version: str = "") -> KubeletService:
    unit = _find_unit(machine, unit_name)
    if not unit:
        if machine.live or not (version or _has_k3s_files(machine)):
            raise _not_installed(machine, unit_name)
        unit = _stock_unit(unit_name)
    if not version and not machine.live:
        raise UnknownVersionError(
            f"An image cannot be asked for its version. Give it, such as {_VERSION_EXAMPLE}."
        )
    version = parse_version(version or machine.run(unit.command[0], "--version"))
    kubelet = KubeletService(
        unit, version, read_k3s_config(machine, unit) if _is_k3s(unit) else None
    )
    if kubelet.k3s and UNKNOWN in f"{kubelet.data_dir}{kubelet.k3s.file}":
        message = "k3s's data directory or config file is worked out only as this command runs"
        raise InputError(unit.command_source.fault(message, "Write the path out."))
    return kubelet


def without_us(machine: Machine, kubelet: KubeletService) -> KubeletService:
    """The service as the user set it up."""
    ours = [ADMIN_UNITS / f"{kubelet.unit.name}.d" / DROP_IN]
    ours += [k3s_drop_in(kubelet.k3s)] if kubelet.k3s else []
    bare = replace(machine, imagined=dict.fromkeys(ours))
    return find_kubelet(bare, kubelet.unit.name, kubelet.version)


def k3s_drop_in(config: K3sConfig) -> Path:
    """Named to sort last, since a plain `kubelet-arg:` in a later file would wipe it out."""
    return config.drop_in_dir / "zz-k3sprio.yaml"


def parse_version(text: str) -> str:
    if not (match := _VERSION.search(text.strip())):
        raise K3sprioError(f"{quoted(text)} is not a version. Write it like v1.33.4+k3s1.")
    return f"v{match[1]}"


def _is_k3s(unit: Unit) -> bool:
    return unit.command[1:2] in [(verb,) for verb in _VERBS]


def _unwrapped(machine: Machine, unit: Unit) -> Unit:
    """With `k3s VERB FLAGS` or `kubelet FLAGS` as its command, whatever is around that."""
    outermost = Command(unit.command, unit.environment, unit.command_source)
    for command in commands_run_by(machine, outermost):
        found = [*map(_verb_first, command.running("k3s.*"))]  # such as k3s-arm64
        if not any(found) and not _is_k3s(unit) and not unit.name.startswith("k3s"):
            found = [*command.running("kubelet")]
        if inner := next(filter(None, found), None):
            unit = replace(
                unit,
                command=inner.words,
                environment=inner.environment,
                command_source=inner.source,
            )
    return unit


def _verb_first(command: Command) -> Command | None:
    """None unless this starts a server or an agent, which `k3s --debug server` does."""
    program, *words = command.words
    if UNKNOWN in program or not program.startswith("/"):  # such as $(dirname $0)/k3s
        program = Path(program).name
    for index, word in enumerate(words):
        follows_a_flag = index > 0 and re.fullmatch(r"--?(?!debug$)[\w-]+", words[index - 1])
        if word in _VERBS and "--cluster-reset" not in words:
            return replace(command, words=(program, word, *words[:index], *words[index + 1 :]))
        if not word.startswith("-") and not follows_a_flag:
            break
    return None


def _has_k3s_files(machine: Machine) -> bool:
    return any(map(machine.exists, (str(DEFAULT_FILE.parent), "/usr/local/bin/k3s", _DATA_DIR)))


def _service(name: str) -> str:
    return f"{name.removesuffix('.service')}.service"


def _stock_unit(name: str) -> Unit:
    """For an image that gets k3s later in its build, or at first boot."""
    name = _service(name or "k3s")
    return Unit(name, ("k3s", "server"), "", Source(name), {})


def _not_installed(machine: Machine, name: str) -> K3sprioError:
    units = _service(name) if name else "k3s.service, k3s-NAME.service or kubelet.service"
    later = "" if machine.live else f" If the image gets k3s later, add {_VERSION_EXAMPLE}."
    return K3sprioError(
        f"k3s is not installed: no {units} runs it in {machine.locate(ADMIN_UNITS)}. "
        f"Install k3s first, or name its unit with --unit.{later}"
    )


def _find_unit(machine: Machine, wanted: str) -> Unit | None:
    wanted = wanted and _service(wanted)
    present = unit_names(machine)
    usual = {name for name in present if re.fullmatch(r"k3s(-[^@]+)?\.service", name)}
    candidates = {wanted} & present if wanted else usual | ({_KUBELET_UNIT} & present)
    units = [_unwrapped(machine, read_unit(machine, name)) for name in sorted(candidates)]
    units = [unit for unit in units if _runs_a_kubelet(unit)]
    if len(units) > 1 and machine.live:
        units = [unit for unit in units if machine.is_active(unit.name)] or units
    if len(units) > 1:
        units = [unit for unit in units if _is_enabled(machine, unit.name)] or units
    if len(units) > 1:
        listed = ", ".join(unit.name for unit in units)
        raise K3sprioError(f"Several units run a kubelet: {listed}. Choose one with --unit.")
    return units[0] if units else None


def _runs_a_kubelet(unit: Unit) -> bool:
    """A timer's k3s-backup.service may run the same program, with another verb."""
    return _is_k3s(unit) or any(Path(word).name == "kubelet" for word in unit.command[:1])


def _is_enabled(machine: Machine, name: str) -> bool:
    link = ADMIN_UNITS / "multi-user.target.wants" / name
    return machine.locate(link, follow=False).is_symlink()
