"""Finding the service that runs this node's kubelet: k3s under any name, or a plain kubelet."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError, quoted
from k3sprio.setup.k3s.config import DEFAULT_FILE, K3sConfig, Value, parse_flags, read_k3s_config
from k3sprio.setup.k3s.mistakes import KUBELET_ARG, split_kubelet_arg
from k3sprio.setup.machine import TOP, Machine
from k3sprio.setup.system.shell import UNKNOWN, Command, Source
from k3sprio.setup.system.units import ADMIN_UNITS, DROP_IN, Units

OLDEST_MINOR = 30
_FIRST_MINOR_WITH_DROP_INS = 32
_DATA_DIR = "/var/lib/rancher/k3s"
_VERBS = ("server", "agent")
_USUAL_UNITS = "k3s.service, k3s-NAME.service or kubelet.service"
_SIGNS_OF_K3S = (str(DEFAULT_FILE.parent), "/usr/local/bin/k3s", _DATA_DIR)
_KUBEADM_KUBECONFIG = Path("/etc/kubernetes/admin.conf")
_RUNTIME_KEY = "container-runtime-endpoint"
_VERSION = re.compile(r"(?:^|\sv|^v)(1\.(\d{1,3})(?:\.\d{1,3}[\w.+-]{0,30})?)(?:\s|$)")
_VERSION_EXAMPLE = "--k3s-version v1.33.4+k3s1"


class UnknownVersionError(K3sprioError):
    pass


@dataclass(frozen=True, slots=True)
class KubeletService:
    unit: str
    exec_start: str  # as written. Empty where an image has no unit yet, and a stock one is assumed.
    command: Command  # `k3s VERB FLAGS` or `kubelet FLAGS`, without what is around that
    version: str  # such as v1.33.4+k3s1
    k3s: K3sConfig | None  # None for a plain kubelet

    @property
    def title(self) -> str:
        return "k3s" if self.k3s else "the kubelet"

    @property
    def is_k3s_agent(self) -> bool:
        return self.command.words[1:2] == ("agent",)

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
        if k3s and not k3s.is_on("docker") and not k3s.text(_RUNTIME_KEY):
            return [self.data_dir / "agent/containerd"]
        return [Path("/var/lib", name) for name in ("containerd", "docker", "containers")]

    @property
    def flags(self) -> dict[str, Value]:
        """The user's own; the last of each wins."""
        if not self.k3s:
            pairs = parse_flags(self.command.words[1:])
            return {name: Value(text, self.command.source) for name, text in pairs}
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
        elif self.k3s and not self.k3s.is_on("with-node-id"):
            name = self.k3s.text("node-name", "K3S_NODE_NAME")
        return "" if UNKNOWN in name else name.lower()

    def etcd_dir(self, machine: Machine) -> Path | None:
        """Once k3s has made it, it uses etcd whatever its settings say."""
        folder = self.data_dir / "server/db/etcd" if self.k3s else Path("/var/lib/etcd")
        is_asked_for = self.k3s and self.k3s.is_on("cluster-init", "K3S_CLUSTER_INIT")
        # Under SQLite the folder is there too, with no member in it.
        return folder if is_asked_for or machine.exists(folder / "member") else None

    def kubeconfig(self, machine: Machine) -> Path | None:
        """None on a k3s agent, which has no credentials that are enough."""
        if self.k3s:
            return None if self.is_k3s_agent else names.K3S_KUBECONFIG
        if machine.exists(_KUBEADM_KUBECONFIG):
            return _KUBEADM_KUBECONFIG
        return self.path_flag("kubeconfig")


def find_kubelet(machine: Machine, wanted: str, version: str) -> KubeletService:
    """The unit and the version are found out if they are empty."""
    wanted = wanted and f"{wanted.removesuffix('.service')}.service"
    units = Units(machine)
    if found := _find_unit(units, wanted):
        unit, command = found
        exec_start = units.listed(unit, "ExecStart")[-1][0]
    elif not machine.live and (version or any(map(machine.exists, _SIGNS_OF_K3S))):
        unit, exec_start = wanted or "k3s.service", ""  # k3s comes later, or at first boot
        command = Command(("k3s", "server"), {}, Source(unit))
    else:
        folder = machine.locate(ADMIN_UNITS)
        later = "" if machine.live else f" If the image gets k3s later, add {_VERSION_EXAMPLE}."
        raise K3sprioError(
            f"k3s is not installed: no {wanted or _USUAL_UNITS} runs it in {folder}. "
            f"Install k3s first, or name its unit with --unit.{later}"
        )
    if not version and not machine.live:
        raise UnknownVersionError(
            f"An image cannot be asked for its version. Give it, such as {_VERSION_EXAMPLE}."
        )
    version = _parse_version(version or machine.run(command.words[0], "--version"))
    k3s = read_k3s_config(machine, command) if _is_k3s(command) else None
    kubelet = KubeletService(unit, exec_start, command, version, k3s)
    if kubelet.k3s and UNKNOWN in f"{kubelet.data_dir}{kubelet.k3s.file}":
        message = "k3s's data directory or config file is worked out only as this command runs"
        raise InputError(command.source.fault(message, "Write the path out."))
    return kubelet


def without_us(machine: Machine, kubelet: KubeletService) -> KubeletService:
    """The service as the user set it up."""
    ours = [ADMIN_UNITS / f"{kubelet.unit}.d" / DROP_IN]
    ours += [k3s_drop_in(kubelet.k3s)] if kubelet.k3s else []
    bare = replace(machine, imagined=dict.fromkeys(ours))
    return find_kubelet(bare, kubelet.unit, kubelet.version)


def k3s_drop_in(config: K3sConfig) -> Path:
    """Named to sort last, since a plain `kubelet-arg:` in a later file would wipe it out."""
    return config.drop_in_dir / "zz-k3sprio.yaml"


def _parse_version(text: str) -> str:
    if not (match := _VERSION.search(text.strip())):
        raise K3sprioError(f"{quoted(text)} is not a version. Write it like v1.33.4+k3s1.")
    return f"v{match[1]}"


def _is_k3s(command: Command) -> bool:
    return command.words[1:2] in [(verb,) for verb in _VERBS]


def _find_unit(units: Units, wanted: str) -> tuple[str, Command] | None:
    pattern = re.escape(wanted) or r"(k3s(-[^@]+)?|kubelet)\.service"
    candidates = sorted(name for name in units.names if re.fullmatch(pattern, name))
    found = {name: command for name in candidates if (command := _kubelet_command(units, name))}
    machine, best = units.machine, list(found)
    if len(best) > 1 and machine.live:
        best = [*filter(machine.is_active, best)] or best
    if len(best) > 1:
        best = sorted(units.started().intersection(best)) or best
    if len(best) > 1:
        raise K3sprioError(f"Several units run a kubelet: {', '.join(best)}. Choose with --unit.")
    return (best[0], found[best[0]]) if best else None


def _kubelet_command(units: Units, name: str) -> Command | None:
    """None for a unit such as k3s-backup.service, which runs the same program with another verb."""
    commands = list(units.commands(name, "ExecStart"))
    k3s = next(filter(_is_k3s, commands[:1]), None)  # under any name
    plain = None
    for command in commands:
        k3s = next(filter(None, map(_verb_first, command.running("k3s.*"))), k3s)  # or k3s-arm64
        plain = next(command.running("kubelet"), plain)
    return k3s or (None if name.startswith("k3s") else plain)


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
