"""The emulated box, and the control plane that runs natively beside it."""

import shutil

from . import daemons, network
from .settings import API_ADDRESS, KEYS, KUBECONFIG, NODE_ADDRESS, RUN
from .tools import host

DAEMONS = ("tunnel", "qemu", "controllers", "scheduler", "apiserver", "etcd")
CONTROL_SOCKET = RUN / "control.sock"
WEBHOOK_PORT, METRICS_PORT = 10281, 10282
SWAP_DISK_SIZE = "16G"
SSH = (
    *("ssh", "-q", "-F", "/dev/null", "-i", str(KEYS / "ssh"), "-S", str(RUN / "ssh.sock")),
    *("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oBatchMode=yes"),
    *("-oConnectTimeout=20", "-oServerAliveInterval=5", "-oServerAliveCountMax=24"),
    f"root@{NODE_ADDRESS}",
)
# Setting the first CPU quota or lifting the last patches the kernel's code, on which QEMU 7.2 can
# hang. So labquota.slice keeps one in force.
KERNEL_ARGS = (
    "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 systemd.wants=labquota.slice "
    "panic=1 "  # The emulator can make the kernel panic as it boots; see docs/development.md.
    "mitigations=off norandmaps init_on_alloc=0"  # These only spare the emulator work.
)


def is_up():
    return all(map(daemons.pid_of, DAEMONS))


def create(image):
    """Start from nothing: a network, a copy-on-write disk and an empty datastore."""
    destroy()
    RUN.mkdir(parents=True)
    network.create()
    (RUN / "bin").symlink_to(image.programs)
    (RUN / "programs").symlink_to(image.real_programs)
    (RUN / "debian").symlink_to(image.debian)
    host("qemu-img", "create", "-f", "qcow2", "-b", image.disk, "-F", "raw", RUN / "disk.qcow2")
    host("mkfs.ext4", "-q", "-O", "^has_journal", RUN / "swap.img", SWAP_DISK_SIZE)
    etcd = "http://127.0.0.1:2379"
    daemons.start("etcd", "bin/etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd)


def destroy():
    daemons.stop(*DAEMONS)
    network.remove()
    shutil.rmtree(RUN, ignore_errors=True)


def power_on(variant):
    (kernel,) = RUN.glob("debian/boot/vmlinuz-*")
    (initrd,) = RUN.glob("debian/boot/initrd.img-*")
    speed_limit = f"throttling.bps-total={variant.swap_mib_per_s * 2**20}"
    daemons.start(
        "qemu",
        # Emulated vector and AES instructions are slower than the plain code they replace.
        *("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-smp", 2),
        *("-cpu", f"Nehalem,{variant.cpu_flags}".rstrip(",")),
        *("-m", variant.memory_mib, "-nodefaults", "-display", "none", "-serial", "stdio"),
        *("-kernel", kernel, "-initrd", initrd, "-append", f"{KERNEL_ARGS} {variant.kernel_args}"),
        *("-drive", "file=disk.qcow2,if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
        *("-drive", f"file=swap.img,format=raw,if=virtio,cache=unsafe,{speed_limit}"),
        *("-drive", "file=programs/disk.img,format=raw,if=virtio,readonly=on"),
        *("-netdev", f"tap,id=lab,ifname={network.TAP},script=no,downscript=no"),
        *("-device", "virtio-net-pci,netdev=lab,romfile="),
    )
    _start_tunnel()


def power_off():
    daemons.stop("qemu", "tunnel")


def _start_tunnel():
    """One connection carries every command, the service's ports and its control socket."""
    forwards = [f"-L127.0.0.1:{port}:127.0.0.1:{port}" for port in (WEBHOOK_PORT, METRICS_PORT)]
    forwards.append(f"-L{CONTROL_SOCKET}:/run/k3sprio/control.sock")
    reconnect = f'while :; do rm -f ssh.sock {CONTROL_SOCKET.name}; "$@"; sleep 0.5; done'
    daemons.start("tunnel", "sh", "-c", reconnect, "-", *SSH[:-1], "-MN", *forwards, SSH[-1])


def start_api_server(other_flags=None):
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "advertise-address": API_ADDRESS,
        "tls-cert-file": KEYS / "server.crt",
        "tls-private-key-file": KEYS / "server.key",
        "client-ca-file": KEYS / "ca.crt",
        "authorization-mode": "RBAC",
        "service-account-key-file": KEYS / "accounts.key",
        "service-account-signing-key-file": KEYS / "accounts.key",
        "service-account-issuer": "lab",
        "service-cluster-ip-range": "10.43.0.0/24",
        "kubelet-preferred-address-types": "InternalIP",
        "allow-privileged": "true",
        **(other_flags or {}),
    }
    daemons.start("apiserver", "bin/kube-apiserver", *(f"--{k}={v}" for k, v in flags.items()))


def start_controllers():
    common = f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0"
    daemons.start("scheduler", "bin/kube-scheduler", *common)
    daemons.start(
        "controllers",
        "bin/kube-controller-manager",
        "--use-service-account-credentials",  # as k3s has it
        *common,
        f"--service-account-private-key-file={KEYS / 'accounts.key'}",
        f"--root-ca-file={KEYS / 'ca.crt'}",
    )
