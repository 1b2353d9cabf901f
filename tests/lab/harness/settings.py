"""Where the lab lives, and the kinds of box that it can boot."""

import os
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parents[3]
HOME = Path(os.environ.get("K3SPRIO_LAB_HOME", "/var/tmp/k3sprio-lab"))
RUN = HOME / "run"
KEYS = HOME / "keys"
KUBECONFIG = KEYS / "kubeconfig"
KEEP_ALIVE = os.environ.get("K3SPRIO_LAB_KEEP", "") not in ("", "0")

NODE_NAME = "box"
API_ADDRESS = "192.168.77.1"
API_PORT = 6443
NODE_ADDRESS = "192.168.77.2"
POD_NETWORK = "10.42.0.0/24"
IMAGE = "lab.local/work:1"
GUEST_VENV = "/opt/lab/venv"
GUEST_PYTHON_VERSION = "3.11"
GUEST_PACKAGES = f"{GUEST_VENV}/lib/python{GUEST_PYTHON_VERSION}/site-packages"


class LabError(Exception):
    """The lab could not do what was asked of it."""


@dataclass(frozen=True)
class Variant:
    """What is fixed when a box boots."""

    kubernetes: str = os.environ.get("K3SPRIO_LAB_KUBERNETES", "1.34.3")
    cgroup_driver: str = os.environ.get("K3SPRIO_LAB_CGROUP_DRIVER", "systemd")
    kernel_args: str = os.environ.get("K3SPRIO_LAB_KERNEL_ARGS", "")
    memory_mib: int = 2048
