"""A folder that looks like the cgroup tree, and one that looks like /proc."""

from pathlib import Path

from k3sprio.host.cgroup.tree import Cgroup, possible_cgroups

FILES = {
    "cgroup.events": "populated 1\nfrozen 0",
    "cgroup.freeze": "0",
    "cgroup.procs": "",
    "cgroup.threads": "",
    "cpu.max": "max 100000",
    "cpu.stat": "usage_usec 0\nthrottled_usec 0",
    "cpu.weight": "39",
    "io.max": "",
    "memory.current": "0",
    "memory.high": "max",
    "memory.low": "0",
    "memory.reclaim": "",
    "memory.stat": "anon 0\nswapcached 0\ninactive_file 0\nactive_file 0\npgmajfault 0",
    "memory.swap.current": "0",
    "memory.swap.max": "0",
}
PROC = {
    "meminfo": "MemTotal: 8388608 kB\nMemAvailable: 6291456 kB",
    "stat": "cpu  0 0 0 0 0 0 0\ncpu0 0\ncpu1 0\nintr 0",
    "swaps": "Filename Type Size Used Priority\n/swap file 1048576 1024 -2",
    "vmstat": "pswpin 0\npswpout 0",
    "../etc/k3sprio/allow-plain-swap": "",
}


def fill(folder, files):
    for name, text in files.items():
        file = Path(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")


def make(cgroup):
    """The cgroup and those above it, as the kubelet would leave them."""
    if not cgroup.parent.has(""):
        make(cgroup.parent)
    fill(cgroup.path, FILES)
    return cgroup


def place(pod, root, driver="systemd"):
    """Make a pod's cgroups, and return its own and its first container's."""
    by_systemd, by_cgroupfs = possible_cgroups(pod, root)
    cgroup = make(by_systemd if driver == "systemd" else by_cgroupfs)
    name = "cri-containerd-{}.scope" if driver == "systemd" else "{}"
    make(cgroup / name.format("sandbox"))
    return cgroup, *(make(cgroup / name.format(each.id)) for each in pod.containers[:1])


def contents(root: Cgroup):
    files = (path for path in Path(root.path).rglob("*") if path.is_file())
    return {path: path.read_text().strip() for path in files if "swap.max" not in path.name}
