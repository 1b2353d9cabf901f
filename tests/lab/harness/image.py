"""The box's disk, built in layers that are each cached under a hash of their inputs."""

import hashlib
import inspect
import json
import os
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from requirements.for_box import pins_for

from . import programs
from .keys import ensure_keys
from .settings import (
    GUEST_PACKAGES,
    GUEST_VENV,
    HOME,
    IMAGE,
    KEYS,
    KUBECONFIG,
    REPO,
    LabError,
)
from .tools import bootstrap, conda_forge, host, install_missing

LAYERS = HOME / "layers"
GUEST_FILES = REPO / "tests/lab/guest"
WORKLOADS = REPO / "tests/lab/workloads"
DISK_SIZE = "16G"
KEPT_PER_LAYER = 4
DEBIAN_PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,kmod,procps,iproute2,iptables,openssh-server,curl,tmux,"
    "initramfs-tools,zstd,containerd,runc,containernetworking-plugins,"
    "python3,python3-venv,cryptsetup,e2fsprogs,xfsprogs,btrfs-progs,busybox-static,tzdata,"
    "iperf3,nut-server,unattended-upgrades"
)

# The initrd needs only to find the disk. A full one is slow to build and to unpack.
SMALL_INITRD = (
    'cd "$1" && mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/modules.d'
    " && echo MODULES=list >etc/initramfs-tools/conf.d/lab"
    " && printf '%s\\n' virtio_pci virtio_blk ext4 crc32c >usr/share/initramfs-tools/modules.d/lab"
)


@dataclass(frozen=True)
class Image:
    debian: Path
    programs: Path
    disk: Path
    real_programs: Path


def build(variant, say=print):
    install_missing(say)
    ensure_keys()

    def layer(builder, *arguments, files=()):
        return _cached(builder, arguments, files, say)

    release = variant.release
    packages = f"{DEBIAN_PACKAGES},{release.kernel_package},{variant.runtime}"
    containerd = _own_containerd(variant)

    def from_conda_forge():
        kubernetes = layer(_kubernetes, variant.kubernetes)
        if variant.runtime == "runc" and release.runc_version:
            return kubernetes, {"/usr/sbin/runc": layer(_runc, release.runc_version) / "bin/runc"}
        return kubernetes, {}

    def real_programs():
        debian = layer(_userland, programs.PACKAGES)
        return layer(
            programs.programs_disk, debian, programs.ALL, files=_files_in(programs.SOURCES)
        )

    with ThreadPoolExecutor() as pool:
        real = pool.submit(real_programs)
        download = pool.submit(from_conda_forge)
        debian = layer(_debian, release.suite, packages, SMALL_INITRD)
        kubernetes, runc = download.result()
        python = layer(_python, debian, release.python_version, _requirements(release))
        workloads = layer(_workloads, debian, files=_files_in(WORKLOADS))
        replacements = runc | {f"/usr/bin/{path.name}": path for path in containerd}
        parts = debian, kubernetes, replacements, python, workloads
        parts += release.python_version, _config_edits(variant)
        disk = layer(_disk, *parts, files=[*_files_in(GUEST_FILES), KUBECONFIG, *containerd])
    return Image(debian, kubernetes / "bin", disk / "disk.img", real.result())


def _config_edits(variant):
    """A sed script that makes the kubelet's and containerd's config files fit a variant."""
    values = {
        "cgroupDriver:": variant.cgroup_driver,
        "kubeReserved:": f"{{cpu: {variant.reserved_cpu_millis}m}}",
        "options.SystemdCgroup =": json.dumps(variant.cgroup_driver == "systemd"),
        "options.BinaryName =": json.dumps(variant.runtime),
    }
    return ";".join(f"s/^{key} .*/{key} {value}/" for key, value in values.items())


def _requirements(release):
    """The part of the lock that is for the guest. pip would choose for the host's Python."""
    pins = pins_for(REPO / "requirements/install.txt", "x86_64", release.python_version)
    return "".join(" --hash=".join([str(pin), *hashes]) + "\n" for pin, hashes in pins)


def _own_containerd(variant):
    """Programs that take the place of Debian's."""
    names = ("containerd", "containerd-shim-runc-v2", "ctr") if variant.containerd else ()
    paths = [Path(variant.containerd, name).resolve() for name in names]
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise LabError(f"K3SPRIO_LAB_CONTAINERD must name a folder that has {', '.join(missing)}.")
    return paths


def byte_compile(debian, folder):
    """Compile what will lie in the guest's packages, with the guest's Python but at full speed."""
    libraries = debian / "usr/lib/x86_64-linux-gnu"
    python = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    python += [debian / "usr/bin/python3", "-S", "-m", "compileall"]
    options = ["-qq", "-s", folder, "-p", GUEST_PACKAGES]
    # A file that does not compile fails with a better message when it is imported.
    host(
        "sh", "-c", '"$@" || :', "-", *python, *options, folder, env={"PYTHONHOME": debian / "usr"}
    )
    if not any(Path(folder).rglob("*.pyc")):
        raise LabError(f"The Python in {debian} compiled nothing in {folder}.")


def _files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in files if "__pycache__" not in path.parts)


def _cached(builder, arguments, files, say):
    digest = hashlib.sha256(repr((inspect.getsource(builder), arguments)).encode())
    for path in files:
        digest.update(path.name.encode() + path.read_bytes())
    name = builder.__name__.lstrip("_")
    folder = LAYERS / f"{name}-{digest.hexdigest()[:12]}"
    done = folder.with_suffix(".done")
    if not done.exists():
        say(f"lab: building the {name} layer")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        builder(folder, *arguments)
    done.touch()
    for old in sorted(LAYERS.glob(f"{name}-*.done"), key=os.path.getmtime)[:-KEPT_PER_LAYER]:
        old.unlink()
        shutil.rmtree(old.with_suffix(""))
    return folder


def _debian(folder, suite, packages, setup):
    bootstrap(folder, suite, packages, f"--setup-hook={setup}")


def _userland(folder, packages):
    bootstrap(folder, "trixie", packages)


def _kubernetes(folder, version):
    conda_forge(folder, f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")


def helm_folder():
    """Only some tests need it."""
    return _cached(_helm, (), (), print) / "bin"


def _helm(folder):
    conda_forge(folder, "kubernetes-helm")


def _runc(folder, version):
    conda_forge(folder, f"runc={version}")


def _python(folder, debian, version, requirements):
    """k3sprio's dependencies, for the guest's version of Python."""
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"
    options = "--require-hashes", "--no-deps", "--python-version", version, "--target", folder
    host(*pip, *options, "-r", "/dev/stdin", input=requirements)
    byte_compile(debian, folder)


def _workloads(folder, debian):
    """One container image, in `docker save` format, serves as workload and as sandbox."""
    root = folder / "root"
    (root / "bin").mkdir(parents=True)
    sources = sorted(WORKLOADS.glob("*.c"))
    host("gcc", "-O1", "-Wall", "-static", "-s", "-pthread", "-o", root / "bin/work", *sources)
    shutil.copy(WORKLOADS / "busy_server.py", root)
    shutil.copy(debian / "bin/busybox", root / "bin")
    for applet in set(host(root / "bin/busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    # With the box's /usr mounted, these make its Python run in a container.
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    host("tar", "-C", root, "-cf", folder / "layer.tar", ".")
    digest = hashlib.sha256((folder / "layer.tar").read_bytes()).hexdigest()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["sleep", "inf"], "Env": ["PATH=/bin:/usr/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(folder / "work.tar", "w") as archive:
        for name in ("config.json", "manifest.json", "layer.tar"):
            archive.add(folder / name, name)


def _disk(
    folder, debian, kubernetes, replacements, python, workloads, python_version, config_edits
):
    root = folder / "root"

    def place(source, target):
        # The tree is hard-linked to the layers below, so files are replaced, never written into.
        path = root / target.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        host("cp", "-RLT", "--preserve=timestamps", "--remove-destination", source, path)

    host("cp", "-al", debian, root)
    place(GUEST_FILES, "/")
    place(KUBECONFIG, "/etc/kubeconfig")
    place(KEYS / "ssh.pub", "/root/.ssh/authorized_keys")
    place(kubernetes / "bin/kubelet", "/usr/local/bin/kubelet")
    for target, source in replacements.items():
        place(source, target)
    place(workloads / "work.tar", "/opt/lab/work.tar")
    place(workloads / "root/bin/work", "/opt/lab/work")
    place(python, GUEST_PACKAGES)
    venv = root / GUEST_VENV.lstrip("/")
    (venv / f"lib/python{python_version}").symlink_to(".")
    (venv / "bin").mkdir()
    (venv / "bin/python").symlink_to("/usr/bin/python3")
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    for name in ("etc/resolv.conf", "root/.bashrc"):
        (root / name).unlink(missing_ok=True)
        (root / name).touch()
    host("sed", "-i", config_edits, root / "etc/kubelet.yaml", root / "etc/containerd/config.toml")
    host("chroot", root, "systemctl", "enable", "kubelet", "containerd", "ssh", "systemd-networkd")
    timers = "apt-daily", "apt-daily-upgrade", "dpkg-db-backup", "e2scrub_all", "fstrim"
    host("chroot", root, "systemctl", "mask", *(f"{timer}.timer" for timer in timers))
    # The tests that need these start them.
    idle = "unattended-upgrades", "nut.target", "nut-server", "nut-monitor", "nut-driver.target"
    idle += "nut-driver-enumerator", "nut-driver-enumerator.path"
    host("chroot", root, "systemctl", "disable", *idle)
    host("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", "-d", root, folder / "disk.img", DISK_SIZE)
    shutil.rmtree(root)
