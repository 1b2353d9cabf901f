"""The selftest's two pods: how large they may be, and what they are made of."""

import sys
from dataclasses import dataclass
from pathlib import Path

from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB, cpu_quantity, human_bytes
from k3sprio.model.workloads import Json, Role
from k3sprio.setup.cluster import harmless_container

NAMESPACE = "k3sprio-selftest"
SHARED_DIR = Path("/run/k3sprio-selftest")  # where the pods and the test signal with files
_BATCH_CPU_MILLIS = 100
_LEAST_MIB, _MOST_MIB = 16, 256
_PYTHON_MIB = 32
_PROBE_PORT, _PROBE_PERIOD_S, _PROBE_FAILURES = 8080, 4, 3
FATAL_PAUSE_S = _PROBE_PERIOD_S * (_PROBE_FAILURES + 1)  # the kubelet would restart the batch pod
ON_PRIORITY = f"{names.PREFIX}on-priority"


@dataclass(frozen=True, slots=True)
class Sizes:
    batch_cpu_millis: int
    priority_cpu_millis: int
    memory_mib: int  # that each pod fills

    @property
    def memory_request_bytes(self) -> int:
        return (self.memory_mib + _PYTHON_MIB) * MIB


def choose_sizes(unrequested_millis: int, available_bytes: int) -> Sizes:
    """Each pod's CPU request fits alone, and the two do not fit together.

    The batch pod is small, so that a busy pool has room for it.
    """
    memory_mib = min(_MOST_MIB, available_bytes // 8 // MIB)
    if unrequested_millis < _BATCH_CPU_MILLIS or memory_mib < _LEAST_MIB:
        raise K3sprioError(
            f"The node is too full for a selftest: {max(0, unrequested_millis)}m of CPU is "
            f"unrequested, and {human_bytes(available_bytes)} of memory is available. It needs "
            f"{_BATCH_CPU_MILLIS}m and {_LEAST_MIB * 8}Mi."
        )
    return Sizes(_BATCH_CPU_MILLIS, unrequested_millis - _BATCH_CPU_MILLIS // 2, memory_mib)


def choose_image(node: Json) -> str:
    """Any will do, since nothing of it is run. The smallest is usually the pause image."""
    images = [image for image in node["status"].get("images") or () if image.get("names")]
    if not images:
        raise K3sprioError("The node lists no image. Name one that it has with --image.")
    smallest = min(images, key=lambda image: image.get("sizeBytes", 0))
    return str(min(smallest["names"], key=lambda name: "@" in name))


def namespace_manifest() -> Json:
    # Pod Security would refuse the host's folders.
    labels = {"pod-security.kubernetes.io/enforce": "privileged"}
    return {"metadata": {"name": NAMESPACE, "labels": labels}}


def pod_manifest(role: Role, sizes: Sizes, image: str) -> Json:
    is_batch = role is Role.BATCH
    python = Path(sys.executable).resolve()
    folders = [path for path in map(Path, ("/usr", "/lib", "/lib64")) if path.exists()]
    if not (home := Path(sys.base_prefix).resolve()).is_relative_to("/usr"):
        folders.append(home)
    worker = Path(__file__).with_name("worker.py").read_text()
    cpu_millis = sizes.batch_cpu_millis if is_batch else sizes.priority_cpu_millis
    container: Json = harmless_container("main", image) | {
        "command": [str(python), "-IS", "-c", worker, role, str(SHARED_DIR), str(sizes.memory_mib)],
        # The image has no cache of the host's libraries.
        "env": [{"name": "LD_LIBRARY_PATH", "value": str(home / "lib")}],
        "resources": {
            "requests": {
                "cpu": cpu_quantity(cpu_millis),
                "memory": str(sizes.memory_request_bytes),
            },
            "limits": {"memory": str(2 * sizes.memory_request_bytes)},
        },
        "volumeMounts": [
            {"name": f"host{index}", "mountPath": str(path), "readOnly": path != SHARED_DIR}
            for index, path in enumerate([*folders, SHARED_DIR])
        ],
    }
    if is_batch:
        container["env"].append({"name": "PROBE_PORT", "value": str(_PROBE_PORT)})
        container["livenessProbe"] = {
            "httpGet": {"port": _PROBE_PORT},
            "periodSeconds": _PROBE_PERIOD_S,
            "failureThreshold": _PROBE_FAILURES,
        }
    return {
        "metadata": {
            "name": role,
            "labels": {names.ROLE_LABEL: role},
            "annotations": {ON_PRIORITY: "pause"} if is_batch else {},
        },
        "spec": {
            # Neither class preempts, so the test can cost no other pod its place.
            "priorityClassName": names.BATCH_CLASS if is_batch else names.PRIORITY_CLASS,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            # SELinux keeps an ordinary container from the host's folders. Other nodes ignore this.
            "securityContext": {"seLinuxOptions": {"type": "spc_t"}},
            "containers": [container],
            "volumes": [
                {"name": mount["name"], "hostPath": {"path": mount["mountPath"]}}
                for mount in container["volumeMounts"]
            ],
        },
    }
