"""Names of earlier releases, forwarded to where they are now, with a DeprecationWarning.

This is the one place that knows the old names. Nothing in the package may use them.
"""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# By (old package, new package): the modules that moved, as `name` or as `old>new`.
_MODULES = {
    ("cli", "cli"): "targets>options",
    ("cli.text", "render"): "history",
    ("cluster", "admission"): "webhook registration certificate selectors adoption lookups gates",
    ("cluster", "kube"): (
        "api>client watch>informer errands>workqueue pods context view events eviction "
        "stamps>timestamps"
    ),
    ("cluster", "node"): "writer>backend",
    ("cluster", "simulate"): "dumps objects templates placement forecast",
    ("control", "control"): "peers>server",
    ("control", "render"): "text>status tables",
    ("control", "runtime"): "listener",
    ("demo", "demo"): "box>backend scratch>stage sieve>story",
    ("engine", "engine"): "chronicle>transitions memo>loop orders>commands ports>loop",
    ("engine", "runtime"): "logbook>log",
    ("files", "config"): "settings>loading schema>json_schema",
    ("health", "health.config"): (
        "fields parsing loading checking advice draino layouts>time_layouts patterns "
        "surroundings>host_facts scripts monitors>definitions builtin"
    ),
    ("health", "health.monitors"): (
        "logs records>matching matching plugins runners sensors conditions replay "
        "board>findings memo>findings"
    ),
    ("health", "health.remedies"): "remedies>decisions cordoner drainer evictions>drainer",
    ("health", "kube"): "nodes",
    ("health", "render"): "text>health",
    ("health", "runtime"): "workers>worker",
    ("health", "setup.install"): "leftovers>teardown",
    ("host", "host"): "scopes>systemd",
    ("host", "host.cgroup"): "cgroups>tree knobs>writer release settings>restraints",
    ("host", "host.memory"): "grants reclaimer prefetcher oom swap",
    ("host", "node"): "enforcer observer",
    ("host", "probes"): "waker sockets",
    ("model", "config"): "config>settings sections windows health_config>health",
    ("model", "model"): "journal>events",
    ("policy", "admission"): "admission>patches pins",
    ("policy", "policy"): "pacing>backoff tempo>requeue claims>roles scene>values",
    ("policy", "simulate"): "settling",
    ("setup", "setup.doctor"): (
        "doctor>checks findings cluster_checks host_checks kernel_checks kubelet_checks"
    ),
    ("setup", "setup.install"): (
        "install>apply plan payload record steps entries uninstall teardown"
    ),
    ("setup", "setup.k3s"): "agent k3s_config>config k3s_mistakes>mistakes kubelet restart",
    ("setup", "setup.selftest"): "selftest>scenario selftest_pods>pods selftest_worker>worker",
    ("setup", "setup.swap"): "swap_plan>sizing own_swap storage",
    ("setup", "setup.system"): "units",
}
# By its old module: each name that did not just move with it, as `new` or as `module:new`.
_NAMES = {
    "cluster.context": {
        "NodeFacts": "kube.nodes:NodeFacts",
        "read_node": "kube.nodes:read_node",
        "find_node": "kube.membership:find_node",
    },
    "cluster.events": {"PodEvents": "EventRecorder"},
    "health.conditions": {"Condition": "kube.nodes:Condition"},
    "health.nodes": {
        "conditions_patch": "health.publisher:conditions_patch",
        "cordon_patch": "health.remedies.cordoner:cordon_patch",
    },
    "health.ports": {"News": "kube.events:NodeEvent"},
    "cluster.errands": {"Errands": "WorkQueue"},
    "cluster.lookups": {"surroundings": "namespace_constraints", "pod_path": "kube.pods:pod_path"},
    "cluster.writer": {"lift_gate": "admission.gates:lift_gate"},
    "cluster.watch": {"Mirror": "Informer"},
    "engine.chronicle": {"Chronicle": "Transitions"},
    "engine.memo": {
        "Memo": "Checkpoint",
        "read_memo": "read_checkpoint",
        "write_memo": "write_checkpoint",
    },
    "engine.orders": {"Order": "Command"},
    "engine.ports": {"Box": "Backend"},
    "demo.box": {"ProcessBox": "ProcessBackend"},
    "health.board": {"Board": "Findings", "Sight": "FindingsSnapshot"},
    "health.describe": {"news_of": "event_of"},
    "health.memo": {
        "Memo": "Checkpoint",
        "recall": "read_checkpoint",
        "remember": "write_checkpoint",
    },
    "health.sensors": {"Gauge": "Threshold", "gauges": "thresholds"},
    "host.knobs": {"Knobs": "CgroupWriter"},
    "host.release": {
        "Knob": "host.cgroup.writer:CgroupFile",
        "Original": "host.cgroup.writer:Original",
        "write_intent": "host.cgroup.writer:write_intent",
    },
    "host.settings": {"real_disks": "host.disks:real_disks"},
    "model.journal": {"Entry": "Event"},
    "model.plans": {"Spell": "Backoff"},
    "model.snapshots": {"Hold": "Override"},
    "model.config": {
        "OnPriority": "model.workloads:OnPriority",
        "ActiveWhen": "model.workloads:ActiveWhen",
    },
    "host.sockets": {"can_copy_sockets": "host.syscalls:can_copy_sockets"},
    "policy.admission": {"held_requests": "model.ledger:held_requests"},
    "policy.guards": {
        "guard": "policy._passes:guard",
        "written_today_bytes": "policy.wear:written_today_bytes",
    },
    "policy.pins": {"Surroundings": "NamespaceConstraints"},
    "tui.history": {"Journal": "HistoryView"},
} | {
    f"policy.{module}": {name: f"policy._passes:{name}" for name in names.split()}
    for module, names in {
        "cpu": "share_cpu",
        "holds": "update_holds",
        "memory": "make_room bring_back trim",
        "queue": "admit",
        "restraints": "restrain keep_alive",
        "scene": "Case",
        "tempo": "look_again_s",
        "turns": "give_turns",
    }.items()
}

_MOVED = {
    f"k3sprio.{old_package}.{old}": f"k3sprio.{new_package}.{new or old}"
    for (old_package, new_package), modules in _MODULES.items()
    for old, _, new in (each.partition(">") for each in modules.split())
}
_OLD_PACKAGES = {f"k3sprio.{package}" for package, _ in _MODULES}
_OLD = {*_MOVED, *_OLD_PACKAGES, *(f"k3sprio.{module}" for module in _NAMES)}


def _locate(old_module: str, name: str) -> tuple[str, str] | None:
    entry = _NAMES.get(old_module.removeprefix("k3sprio."), {}).get(name)
    package, _, new_name = (entry or name).rpartition(":")
    module = f"k3sprio.{package}" if package else _MOVED.get(old_module, old_module)
    is_dunder = name.startswith("__")
    return None if is_dunder or (module, new_name) == (old_module, name) else (module, new_name)


class _Forwarding(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Some modules have become packages, and a submodule is asked for before it is imported.
        is_submodule = PathFinder.find_spec(name, vars(self).get("__path__", ()))
        if is_submodule or not (place := _locate(self.__name__, name)):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        value = getattr(import_module(place[0]), place[1])
        message = f"{self.__name__}.{name} is now {'.'.join(place)}"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        return value


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Forwarding(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if self.path:  # it still exists, and only some of its names have gone
            super().exec_module(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _OLD:
            return None
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.has_location):  # a folder with nothing but old bytecode has none
            spec = ModuleSpec(name, None, is_package=name in _OLD_PACKAGES)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


sys.meta_path.insert(0, _Finder())
