"""Manifests for the lab's workloads."""

from .settings import IMAGE

ROLE = "k3sprio.io/role"
# An ordinary preempting class, such as users have without k3sprio.
URGENT_CLASS = "lab-urgent"
NEVER_CLASS = "lab-urgent-never"
PROOF_FOLDER = "/run/lab-proof"
PORT, GRPC_PORT = 8080, 9090


def resources(cpu=None, memory=None):
    return {name: value for name, value in (("cpu", cpu), ("memory", memory)) if value}


def worker(
    name="main", *, mib=1, threads=0, steps=0, port=PORT, requests=None, limits=None, **more
):
    """A container that holds `mib` and spins `threads`. `more` is fields of the container."""
    command = ["work", f"-m{mib}", f"-t{threads}", f"-s{steps}", f"-p{port}"]
    if "grpc" in more.get("livenessProbe", {}):
        command.append(f"-g{GRPC_PORT}")
    return {
        "name": name,
        "image": IMAGE,
        "command": command,
        "resources": {"requests": requests or {}, "limits": limits or {}},
        **more,
    }


def probe(kind, period_s=3):
    """A probe that a worker passes, with the default timeout and failure threshold."""
    action = {
        "http": {"httpGet": {"port": PORT}},
        "tcp": {"tcpSocket": {"port": PORT}},
        "grpc": {"grpc": {"port": GRPC_PORT}},
        # Under emulation, entering a container takes longer than the default timeout.
        "exec": {"exec": {"command": ["true"]}, "timeoutSeconds": 10},
    }[kind]
    return action | {"periodSeconds": period_s}


def pod(name, *containers, role=None, labels=None, annotations=None, **spec):
    """A pod of `containers`, or of one idle worker. `spec` is fields of its spec."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": ({ROLE: role} if role else {}) | (labels or {}),
            "annotations": annotations or {},
        },
        "spec": {
            "containers": list(containers) or [worker()],
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": False,
            # A worker that has finished stays so, and one that was killed shows a restart.
            "restartPolicy": "OnFailure",
            **spec,
        },
    }


def batch(name, *containers, **more):
    return pod(name, *containers, role="batch", **more)


def priority(name, *containers, priority_class=URGENT_CLASS, **more):
    return pod(name, *containers, role="priority", priorityClassName=priority_class, **more)


def priority_class(name, **more):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": {"name": name}, "value": 1000, **more}


def job(template, **spec):
    """A Job that runs a pod once, and fails if that pod does."""
    metadata = dict(template["metadata"])
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": metadata.pop("name")},
        "spec": {
            "backoffLimit": 0,
            "template": {
                "metadata": metadata,
                "spec": template["spec"] | {"restartPolicy": "Never"},
            },
            **spec,
        },
    }


def deployment(template):
    name = template["metadata"]["name"]
    metadata = template["metadata"] | {"labels": template["metadata"]["labels"] | {"app": name}}
    spec = template["spec"] | {"restartPolicy": "Always"}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": metadata, "spec": spec},
        },
    }


def busy_python(name, requests=None, **more):
    """A batch pod with a busy Python server, and a liveness probe with default settings."""
    container = worker(
        requests=requests,
        command=["python3", "/busy_server.py"],
        startupProbe=probe("http", period_s=2) | {"failureThreshold": 60},
        livenessProbe={"httpGet": {"port": PORT}},
    )
    return with_host_folder(batch(name, container, **more), "/usr", readOnly=True)


def sweeping(container, access):
    """Have a worker go through all its memory every few seconds, "reading" or "writing" it."""
    return container | {"command": [*container["command"], f"-{access[0]}"]}


def on_the_slow_disk(manifest):
    """Give the pod /swap, the disk that has a speed limit."""
    return with_host_folder(manifest, "/swap")


def leaving_proof(manifest, file_name):
    """Have the pod's worker create a file in the box's PROOF_FOLDER when it gets SIGTERM."""
    manifest["spec"]["containers"][0]["command"].append(f"-f{PROOF_FOLDER}/{file_name}")
    return with_host_folder(manifest, PROOF_FOLDER)


def with_host_folder(manifest, path, **mount):
    spec = manifest["spec"]
    spec["volumes"] = [{"name": "host", "hostPath": {"path": path, "type": "DirectoryOrCreate"}}]
    spec["containers"][0]["volumeMounts"] = [{"name": "host", "mountPath": path, **mount}]
    return manifest


def checksum(mib, steps):
    """What a worker must print, worked out in closed form and not from its memory."""
    words = mib * 256 * 128
    sum_of_squares = words * (words + 1) * (2 * words + 1) // 6
    return (0x9E3779B97F4A7C15 * sum_of_squares + steps) % 2**64
