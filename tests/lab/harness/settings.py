"""Where the lab lives, and the kinds of box that it can boot. Each is built when first asked for.

Debian 12 has Linux 6.1 with no zswap, containerd 1.6 and runc 1.1. For containerd 2, unpack Debian
testing's package with `dpkg-deb -x`, and name its usr/bin in K3SPRIO_LAB_CONTAINERD. Kubernetes
comes from conda-forge. The emulated CPU has AES instructions only with K3SPRIO_LAB_CPU_FLAGS=+aes.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

REPO = Path(__file__).resolve().parents[3]
HOME = Path(os.environ.get("K3SPRIO_LAB_HOME", "/var/tmp/k3sprio-lab"))
RUN = HOME / "run"
KEYS = HOME / "keys"
KUBECONFIG = KEYS / "kubeconfig"
ENCRYPT_SWAP = os.environ.get("K3SPRIO_LAB_ENCRYPT_SWAP", "") not in ("", "0")
KEEP_ALIVE = os.environ.get("K3SPRIO_LAB_KEEP", "") not in ("", "0")

NODE_NAME = "box"
API_ADDRESS = "192.168.77.1"
API_PORT = 6443
NODE_ADDRESS = "192.168.77.2"
POD_NETWORK = "10.42.0.0/24"
IMAGE = "lab.local/work:1"
GUEST_VENV = "/opt/lab/venv"
GUEST_PACKAGES = f"{GUEST_VENV}/lib/site-packages"


class LabError(Exception):
    """The lab could not do what was asked of it."""


@dataclass(frozen=True)
class Release:
    suite: str
    kernel_package: str
    python_version: str
    runc_version: str | None = None  # from conda-forge, in place of Debian's older one


RELEASES = {
    "13": Release("trixie", "linux-image-amd64", "3.13", runc_version="1.4.1"),
    "12": Release("bookworm", "linux-image-cloud-amd64", "3.11"),
}


@dataclass(frozen=True)
class Variant:
    """What is fixed when a box boots."""

    debian: str = os.environ.get("K3SPRIO_LAB_DEBIAN", "13")
    runtime: str = os.environ.get("K3SPRIO_LAB_RUNTIME", "runc")
    containerd: str = os.environ.get("K3SPRIO_LAB_CONTAINERD", "")  # a folder of its programs
    kubernetes: str = os.environ.get("K3SPRIO_LAB_KUBERNETES", "1.34.3")
    cgroup_driver: str = os.environ.get("K3SPRIO_LAB_CGROUP_DRIVER", "systemd")
    kernel_args: str = os.environ.get("K3SPRIO_LAB_KERNEL_ARGS", "")
    cpu_flags: str = field(default=os.environ.get("K3SPRIO_LAB_CPU_FLAGS", ""), repr=False)
    memory_mib: int = 2048
    swap_mib_per_s: int = int(os.environ.get("K3SPRIO_LAB_SWAP_MIB_PER_S", "100"))
    # Emulated, the kubelet and containerd use many times the CPU that they do on a real box.
    reserved_cpu_millis: int = 400
    memory_protection: bool = True  # for the kubelet and containerd, as an install gives k3s

    def __post_init__(self):
        for name, choices in (("debian", RELEASES), ("runtime", ("runc", "crun"))):
            if (value := getattr(self, name)) not in choices:
                raise LabError(f"The lab has no {name} {value!r}. Choose {' or '.join(choices)}.")

    @property
    def release(self):
        return RELEASES[self.debian]


GUEST_PYTHON_VERSION = Variant().release.python_version
