"""Checks of k3s's and the kubelet's settings."""

from collections.abc import Iterator
from pathlib import Path

from k3sprio.kube.client import Api
from k3sprio.setup import cluster
from k3sprio.setup.doctor.findings import Finding, Level, failure, of_fault, passed, warning
from k3sprio.setup.k3s.kubelet import NO_SWAP, Field, KubeletSettings, read_kubelet_settings
from k3sprio.setup.k3s.mistakes import CHECK, KNOWN_MINOR, KUBELET_ARG, find_mistakes
from k3sprio.setup.k3s.service import OLDEST_MINOR, KubeletService
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap.swapoff import find_swapoffs

_RESIZE_MINOR = 33


def check_files(machine: Machine, kubelet: KubeletService) -> Iterator[Finding]:
    """Whatever would fail at the next restart."""
    yield _check_version(kubelet)
    if not kubelet.exec_start:
        message = f"k3s is not installed in the image, so a stock {kubelet.unit} is assumed."
        yield warning("k3s", message, "If it gets other flags, run `k3sprio install` after it.")
    mistakes: list[Finding] = []
    if kubelet.k3s:
        mistakes += find_mistakes(
            kubelet.k3s, kubelet.minor, kubelet.managed_dir, is_agent=kubelet.is_k3s_agent
        )
    settings = read_kubelet_settings(machine, kubelet)
    mistakes += [of_fault(CHECK, Level.FAIL, fault) for fault in settings.faults]
    mistakes += [of_fault(CHECK, Level.WARN, slip) for slip in settings.slips]
    mistakes += _check_pod_cgroups(settings)
    mistakes += find_swapoffs(machine, kubelet.unit)
    yield from mistakes or [passed(CHECK, f"No mistake was found in {kubelet.title}'s settings.")]


def _check_pod_cgroups(settings: KubeletSettings) -> Iterator[Finding]:
    for name in (Field.CGROUPS_PER_QOS, Field.CGROUP_ROOT):
        if (value := settings[name]).data not in (name.default, "", None):
            message = (
                f"{name.flag} ({name.key}) is {_spelled(name, value.data)}, so pods are not under "
                "the cgroup /kubepods, where k3sprio pauses and throttles them"
            )
            fix = "Remove it, and reboot the node so that its pods move."
            yield of_fault(CHECK, Level.FAIL, value.source.fault(message, fix))


def _check_version(kubelet: KubeletService) -> Finding:
    runs = "runs" if kubelet.exec_start else "will run"
    found = f"{kubelet.unit} {runs} {kubelet.title} {kubelet.version}"
    if kubelet.minor < OLDEST_MINOR:
        fix = f"Upgrade to 1.{OLDEST_MINOR} or newer."
        return failure("k3s", f"{found}, which is too old.", fix)
    if kubelet.minor > KNOWN_MINOR:
        newer = f"It is newer than 1.{KNOWN_MINOR}, so try it with `k3sprio selftest`."
        return passed("k3s", f"{found}. {newer}")
    if kubelet.minor < _RESIZE_MINOR:
        return passed("k3s", f"{found}. Before 1.33, running pods keep their requests.")
    return passed("k3s", f"{found}.")


def check_ours_wins(
    kubelet: KubeletService, settings: KubeletSettings, ours: Path, swap_behavior: str
) -> Iterator[Finding]:
    if str(ours) not in (value.source.file for value in settings.given[Field.SWAP_BEHAVIOR]):
        wiped = kubelet.k3s.wiped() if kubelet.k3s else ()
        wipers = [key.source for _, key in wiped if key.name == KUBELET_ARG]
        why, fix = "", "Give it --config-dir for that folder."
        if wipers:
            why = f", because {wipers[-1]} throws the argument away"
            fix = f"Write `{KUBELET_ARG}+:` there."
        yield failure("kubelet", f"The kubelet would not read {ours}{why}.", fix)
        return
    if (winner := settings[Field.FAIL_SWAP_ON]).data is not False:
        message = f"{winner.source} overrides k3sprio's failSwapOn, so swap would stop the kubelet."
        yield failure("kubelet", message, "Remove that setting.")
    if not (gate := settings[Field.SWAP_GATE]).data:
        message = f"{gate.source} turns NodeSwap off, so any swapBehavior would stop the kubelet."
        yield failure("kubelet", message, "Remove that feature gate.")
    if ((winner := settings[Field.SWAP_BEHAVIOR]).data or NO_SWAP) != swap_behavior:
        message = f"{winner.source} overrides k3sprio's swapBehavior with {winner.data or NO_SWAP}."
        yield warning("kubelet", message, f"Remove it there to get {swap_behavior}.")


def check_eviction(settings: KubeletSettings) -> Iterator[Finding]:
    for name in (Field.HARD_EVICTION, Field.SOFT_EVICTION):
        winner = settings[name]
        given = [value for value in settings.given[name][1:-1] if value.data]
        if winner.data and str(winner.data) not in ("0", "0%", "100%"):
            yield warning(
                "eviction",
                f"{name.key} is {winner.data}, from {winner.source}. Eviction ignores swap "
                "and kills batch pods first.",
                "Remove that threshold, and leave memory shortage to k3sprio and the kernel.",
            )
        elif given and given[-1].source.line:
            message = f"{name.key} at {given[-1].source} is overridden by {winner.source}."
            yield warning("eviction", message, "Remove it. In force, it would evict batch pods.")
        elif name == Field.HARD_EVICTION:
            yield passed("eviction", f"No hard memory threshold is set ({winner.source}).")


def check_in_force(machine: Machine, kubelet: KubeletService, api: Api | None) -> Iterator[Finding]:
    """Each value with its source, and whether the running kubelet has it."""
    settings = read_kubelet_settings(machine, kubelet)
    live = cluster.live_kubelet_config(api, kubelet.node_name) if api else None
    if api and not live:
        message = "The kubelet does not show its live config, so only its files were read."
        yield warning("kubelet", message, "Check that it runs, with enableDebuggingHandlers on.")
    yield from check_eviction(settings)
    for name in (Field.FAIL_SWAP_ON, Field.SWAP_BEHAVIOR, Field.HARD_EVICTION, Field.SOFT_EVICTION):
        value = settings[name]
        written = _spelled(name, value.data)
        running = _spelled(name, name.within(live)) if live else written
        said = f"{name.key} is {written}, from {value.source}"
        if running != written and not (name == Field.HARD_EVICTION and written == "100%"):
            fix = f"Run: systemctl restart {kubelet.unit}"
            yield warning("kubelet", f"{said}, but the running kubelet has {running}.", fix)
        elif name == Field.FAIL_SWAP_ON and value.data:
            message = f"{said}, so the kubelet does not start while swap is on."
            yield warning("kubelet", message, "Run: k3sprio install")
        elif name == Field.FAIL_SWAP_ON:
            yield passed("kubelet", f"{said}.")
        elif name == Field.SWAP_BEHAVIOR:
            yield _check_behavior(kubelet, written, said)


def _check_behavior(kubelet: KubeletService, behavior: str, said: str) -> Finding:
    if behavior != NO_SWAP:
        return warning(
            "kubelet",
            f"{said}. A Burstable container whose memory request is below its limit gets the same "
            "share of swap as its request is of RAM, and others get none. A running batch pod's "
            "memory request cannot be lowered.",
            "Unless you want that, run: k3sprio install --swap-behavior NoSwap",
        )
    flags = " ".join(f"{name}={value.data}" for name, value in kubelet.flags.items())
    if "NodeSwap=true" in flags or "fail-swap-on=false" in flags:
        said += (
            ". fail-swap-on and NodeSwap do not let pods swap: NoSwap is the default, and the "
            "setting has no flag"
        )
    return passed("kubelet", f"{said}. Only pods that k3sprio gives a swap limit can swap.")


def _spelled(name: Field, data: object) -> str:
    if name.default is True:
        return str(bool(data)).lower()
    return str(data or (NO_SWAP if name == Field.SWAP_BEHAVIOR else "unset"))
