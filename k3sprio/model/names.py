"""The names and places that users and their programs rely on. None of them may change."""

from collections.abc import Sequence
from pathlib import Path

PREFIX = "k3sprio.io/"
ROLE_LABEL = PREFIX + "role"
LEDGER_ANNOTATION = PREFIX + "ledger"
GATE = PREFIX + "queue"
STATE_LABEL = PREFIX + "state"
RESTRAINED_CONDITION = PREFIX + "Restrained"  # of a pod
PAUSED_REASON = "PausedByK3sprio"  # of a pod's Ready condition
UNAVAILABLE_CONDITION = PREFIX + "Unavailable"  # of the node
DRAINED_CONDITION = PREFIX + "Drained"  # of the node
DRAIN_ANNOTATION = PREFIX + "drain"  # on the node
DRAIN_BEGAN_ANNOTATION = PREFIX + "drain-began"  # ours: when, and in which boot
# The annotations that users write, without the prefix.
SETTINGS = (
    *("on-priority", "active-when", "max-pause", "swap"),
    *("keep-requests", "keep-probes", "keep-deadline", "lend", "pause"),
)
NAMESPACE = "namespace"  # beside the kinds of a pod's owners

SYSTEM_NAMESPACE = "kube-system"
CONFIG_MAP, CONFIG_MAP_KEY = "k3sprio", "config.yaml"
CONFIG_MAP_TITLE = f"ConfigMap {SYSTEM_NAMESPACE}/{CONFIG_MAP}"

PRIORITY_CLASS = "k3sprio-priority"
PRIORITY_CLASS_VALUE = 1_000_000
BATCH_CLASS = "k3sprio-batch"
WEBHOOK_CONFIGURATION = "k3sprio"

GROUP = "k3sprio"
UNIT = "k3sprio.service"
LIFT_GATES_UNIT = "k3sprio-lift-gates"  # a transient timer and service; see the unit file
PRIORITIZE_SCOPES = "k3sprio-prioritize-*.scope"

CONFIG_FILE = Path("/etc/k3sprio/config.yaml")
STATE_DIR = Path("/var/lib/k3sprio")
RUN_DIR = Path("/run/k3sprio")
HISTORY_FILE = STATE_DIR / "history.db"
KEPT_CONFIG_MAP = "configmap.yaml"  # in STATE_DIR: its last config.yaml that had no fault
CHECKPOINT_FILE = RUN_DIR / "memo.json"
CONTROL_SOCKET = RUN_DIR / "control.sock"
K3S_KUBECONFIG = Path("/etc/rancher/k3s/k3s.yaml")

MOST_NAMED = 2  # of the workloads in one message


def title_of(namespace: str | None, name: str | None) -> str:
    """How a workload is named to people. Units and processes have no namespace."""
    return f"{namespace}/{name}" if namespace else name or ""


def some_of(titles: Sequence[str], total: int | None = None) -> str:
    """With the `total`, only the first `MOST_NAMED` titles need be given."""
    unnamed = (total or len(titles)) - MOST_NAMED
    return ", ".join(titles[:MOST_NAMED]) + (f" and {unnamed} more" if unnamed > 0 else "")
