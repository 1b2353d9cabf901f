"""Real programs as batch Jobs. Their sources are in tests/lab/programs.

Each prints "working" once it is loaded, and ends with a line of "result ..." that covers all its
memory or work. It ends when /tmp/finish exists, or else when its work is done. All but ffmpeg take
the amount of that work as an argument, in passes or transactions, and have no end without it.
Work that has an end prints "progress N" as it goes, in those units or in frames.
"""

import re
import shutil
from dataclasses import dataclass, field

from . import pods
from .pods import resources
from .settings import IMAGE, REPO, RUN
from .tools import host

SOURCES = REPO / "tests/lab/programs"
PACKAGES = "openjdk-21-jdk-headless,python3,ffmpeg,postgresql-17"
# Importing an image of this size takes minutes under emulation, so pods mount it from a disk.
MOUNT_POINT = "/programs"
FOLDERS = "usr", "etc", "opt"
VOLUMES = [{"name": n, "hostPath": {"path": f"{MOUNT_POINT}/{n}"}} for n in FOLDERS]
NOBODY = 65534
# To recompile a method the JVM patches code that runs, which can crash it in QEMU 7.2.
NO_RECOMPILING = "-XX:TieredStopAtLevel=1"
POD_SPEC = {
    "volumes": [*VOLUMES, {"name": "tmp", "emptyDir": {}}],
    "securityContext": {"runAsUser": NOBODY, "runAsGroup": NOBODY},
}
ENVIRONMENT = {
    "PATH": "/usr/lib/postgresql/17/bin:/usr/bin",
    "PGHOST": "/tmp",
    "PGUSER": "postgres",
}


@dataclass(frozen=True)
class Program:
    name: str
    memory_mib: int  # the least that it holds while it works, files apart
    main: dict
    sidecars: list = field(default_factory=list)

    def pod(self):
        return pods.batch(self.name, self.main, initContainers=self.sidecars, **POD_SPEC)

    def undisturbed_result(self):
        return (RUN / "programs" / f"{self.name}.result").read_text()


def container(command, requests, name="main", **more):
    mounts = [{"name": n, "mountPath": f"/{n}", "readOnly": True} for n in FOLDERS]
    return {
        "name": name,
        "image": IMAGE,
        "command": command.split(),
        "env": [{"name": key, "value": value} for key, value in ENVIRONMENT.items()],
        "volumeMounts": [*mounts, {"name": "tmp", "mountPath": "/tmp"}],
        "resources": {"requests": requests},
        **more,
    }


def _probes(probe):
    """Kubernetes' default periods and threshold, and five minutes to start, as its manual has."""
    return {"livenessProbe": probe, "startupProbe": probe | {"failureThreshold": 30}}


JVM = Program(
    "jvm",
    450,
    container(
        f"java {NO_RECOMPILING} -Xmx600m -cp /opt HotHeap",
        resources("250m", "600Mi"),
        **_probes({"httpGet": {"port": pods.PORT}}),
    ),
)
PYTHON = Program(
    "python", 160, container("python3 /opt/shared_memory.py", resources("250m", "200Mi"))
)
FFMPEG = Program("ffmpeg", 150, container("bash /opt/transcode.sh", resources("250m", "250Mi")))
POSTGRES = Program(
    "postgres",
    100,
    container("bash /opt/client.sh", resources("50m", "16Mi")),
    [
        container(
            "bash /opt/database.sh",
            resources("200m", "200Mi"),
            name="database",
            restartPolicy="Always",
            # The timeout is that of the usual charts. One second is too short even to enter it.
            **_probes({"exec": {"command": ["pg_isready"]}, "timeoutSeconds": 5}),
        )
    ],
)
ALL = JVM, PYTHON, FFMPEG, POSTGRES


def result_in(output):
    found = re.search(r"^result (.+)", output, re.MULTILINE)
    assert found, f"no result in {output!r}"
    return found[1]


def programs_disk(folder, debian, programs):
    """Put the programs on a disk, and run each natively for its undisturbed result."""
    root = folder / "root"

    def run(script):
        """In namespaces of its own, so that no process, port or mount outlasts it."""
        apart = "--net", "--ipc", "--pid", "--kill-child", "--mount-proc", f"--root={root}"
        user = f"--setuid={NOBODY}", f"--setgid={NOBODY}"
        unshare = shutil.which("unshare")
        return host(unshare, *apart, *user, "sh", "-c", script, env=ENVIRONMENT, timeout=600)

    host("cp", "-al", debian, root)
    host("cp", "-rT", SOURCES, root / "opt")
    host("chown", "-R", NOBODY, root / "opt", root / "dev/shm")
    for name in ("hosts", "hostname", "resolv.conf"):  # for the runtime to mount its own on
        (root / "etc" / name).unlink(missing_ok=True)
        (root / "etc" / name).touch()
    run("sh /opt/prepare.sh")
    (root / "tmp/finish").touch()
    for program in programs:
        commands = (" ".join(each["command"]) for each in (*program.sidecars, program.main))
        (folder / f"{program.name}.result").write_text(result_in(run(" & ".join(commands))))
    shutil.rmtree(root / "tmp")
    host("mkfs.ext4", "-q", "-O", "^has_journal", "-d", root, folder / "disk.img", "4G")
    shutil.rmtree(root)
