"""The lab as tests see it."""

import json
import re
import shlex
import time

from . import api, daemons, guest, image, machine, network, pods, service
from .live import Namespace
from .settings import ENCRYPT_SWAP, HOME, KUBECONFIG, NODE_NAME, REPO, RUN, Variant
from .tools import host
from .waiting import wait_for

BOOT_S = 300
NODE = f"/api/v1/nodes/{NODE_NAME}"
PLAIN_FILE, OWN_FILE = "/swap/file", "/swap/k3sprio-swap/swapfile"
SWAP_SCRIPT = "/opt/lab/swap"
ALLOW_PLAIN_SWAP = "/etc/k3sprio/allow-plain-swap"
PODS_SWAP_LIMIT = "/sys/fs/cgroup/kubepods*/memory.swap.max"
ZSWAP = "/sys/module/zswap/parameters"
ZSWAP_PERCENT = 10
KUBECTL = (*network.ENTER, str(RUN / "bin/kubectl"), f"--kubeconfig={KUBECONFIG}")
KUBECTL += (f"--cache-dir={RUN / 'kubectl'}",)
# Says what is booted. Without it, the box is not fit to be used again.
BOOTED = RUN / "booted"


class Lab:
    service = service
    api = api
    run = staticmethod(guest.run)
    attempt = staticmethod(guest.attempt)
    spawn = staticmethod(guest.spawn)
    put = staticmethod(guest.put)
    put_tree = staticmethod(guest.put_tree)

    def __init__(self, say=print):
        self.say = say
        self.variant = Variant()

    def prepare(self, variant=None):
        """Get a clean box with the work tree's k3sprio on it, stopped. Boots only if it must."""
        self.variant = variant or Variant()
        built = image.build(self.variant, self.say)
        wanted = repr((built, self.variant)) + self.variant.cpu_flags
        if not (machine.is_up() and BOOTED.exists() and BOOTED.read_text() == wanted):
            self._boot(built)
            if self.variant.memory_protection:
                self._protect_memory()
        # If cleaning fails or is cut short, the next run boots afresh.
        self.spoil()
        self.clean()
        service.sync()
        BOOTED.write_text(wanted)

    def fresh_disk(self, variant=None, wait_for_node=True):
        """Boot a stock box in a new cluster: no k3sprio, swap or memory protection."""
        self.variant = variant or Variant()
        self._boot(image.build(self.variant, self.say), wait_for_node)

    def spoil(self):
        """Say that the box is changed in ways that `clean` does not undo."""
        BOOTED.unlink(missing_ok=True)

    def _boot(self, built, wait_for_node=True):
        self.say(f"lab: booting {self.variant}")
        machine.create(built)
        machine.power_on(self.variant)
        self.start_api_server()
        machine.start_controllers()
        api.create(pods.priority_class(pods.URGENT_CLASS))
        if wait_for_node:
            self.wait_ready()
        else:
            self._wait_for_shell()
        Namespace("default").with_account()

    def _protect_memory(self):
        """What an install gives k3s, shared by the two services that k3s has in one."""
        low_mib = min(768, self.variant.memory_mib // 4)
        each = f"MemorySwapMax=0 MemoryLow={low_mib // 2}M"
        guest.run(
            f"systemctl set-property system.slice MemoryLow={low_mib + 128}M &&"
            f"systemctl set-property kubelet {each} &&"
            f"systemctl set-property containerd {each} && sync"
        )

    def clean(self):
        """Remove the service's state, all pods, swap, and marks on the node."""
        self.end_pods()
        service.remove_traces()
        guest.run(
            "for file in $(find /sys/fs/cgroup/kubepods* -name cgroup.freeze);"
            "do echo 0 >$file; done; systemctl start containerd kubelet"
        )
        for item in api.get("/api/v1/namespaces")["items"]:
            namespace = Namespace(item["metadata"]["name"])
            if namespace.name in ("default", "kube-system"):
                namespace.empty()
            elif item["status"]["phase"] == "Active" and not namespace.name.startswith("kube-"):
                namespace.delete()
        self.swap_off()
        self._clean_node()
        cursor = guest.run("journalctl -n0 --show-cursor").rpartition("cursor: ")[2]
        (RUN / "cursor").write_text(cursor)

    def end_pods(self):
        """Start the deletion of every pod, and do not wait for it."""
        for name in {item["metadata"]["namespace"] for item in api.get("/api/v1/pods")["items"]}:
            Namespace(name).end_pods()

    def _clean_node(self):
        api.patch(NODE, {"spec": {"unschedulable": None, "taints": None}})
        kinds = {condition["type"] for condition in self.node()["status"]["conditions"]}
        foreign = kinds - {"Ready", "MemoryPressure", "DiskPressure", "PIDPressure"}
        if removals := [{"type": kind, "$patch": "delete"} for kind in foreign]:
            api.patch(f"{NODE}/status", {"status": {"conditions": removals}})
        marks = self.node()["metadata"].get("annotations", {})
        if ours := [name for name in marks if name.startswith("k3sprio.io/")]:
            api.patch(NODE, {"metadata": {"annotations": dict.fromkeys(ours)}})

    def namespace(self, labels=None):
        """A new namespace. It is deleted when the test module ends, if not before."""
        return Namespace.fresh(labels)

    def kubectl(self, *arguments, stdin=None):
        return host(*KUBECTL, *arguments, input=stdin)

    def get(self, *arguments):
        """`kubectl get ARGUMENTS`, parsed."""
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, manifest, *arguments):
        """`kubectl apply` of a dict or of text."""
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        return self.kubectl("apply", "-f", "-", *arguments, stdin=text)

    def node(self):
        return api.request("GET", NODE)

    def swap_on(self, file_mib=4096, zram_mib=0, zswap=True, encrypted=ENCRYPT_SWAP):
        """Turn on a swap file, behind zswap or else zram. None of it outlasts a reboot.

        Emulated encryption is slow, so by default this is an operator who chose plain swap.
        """
        if encrypted:
            guest.run(f"rm -f {ALLOW_PLAIN_SWAP}")
        else:
            guest.put(ALLOW_PLAIN_SWAP, "")
        if file_mib and encrypted:
            self.swap_script("start", FILE_MIB=file_mib, ENCRYPT=1, PARTS=1)
        elif file_mib:
            file = f"fallocate -l {file_mib}M {PLAIN_FILE} && chmod 600 {PLAIN_FILE}"
            guest.run(f"{file} && mkswap {PLAIN_FILE} && swapon {PLAIN_FILE}")
        if zram_mib:
            guest.run("modprobe zram && udevadm settle")
            zram = f"zramctl /dev/zram0 --algorithm lz4 --size {zram_mib}M"
            guest.run(f"{zram} && mkswap /dev/zram0 && swapon --priority 100 /dev/zram0")
        self.set_zswap(zswap and not zram_mib)

    def swap_script(self, verb, **variables):
        """Run the script that an install runs."""
        given = {"SWAP_FILE": OWN_FILE} | variables
        words = shlex.join(f"{name}={value}" for name, value in given.items())
        guest.put(SWAP_SCRIPT, (REPO / "systemd/swap").read_text())
        guest.run(f"env {words} sh {SWAP_SCRIPT} {verb}", timeout_s=300)

    def set_zswap(self, enabled):
        settings = f"echo {ZSWAP_PERCENT} >max_pool_percent && echo {enabled:d} >enabled"
        settings += " && if [ -e shrinker_enabled ]; then echo 1 >shrinker_enabled; fi"
        guest.run(f"if [ -d {ZSWAP} ]; then cd {ZSWAP} && {settings}; fi")

    def swap_off(self):
        self.set_zswap(False)
        guest.run(
            f"swapoff -a && rm -f {PLAIN_FILE} && if [ -d {OWN_FILE.rpartition('/')[0]} ];"
            f"then SWAP_FILE={OWN_FILE} sh {SWAP_SCRIPT} remove; fi &&"
            f"if grep -qsvx max {PODS_SWAP_LIMIT}; then echo max | tee {PODS_SWAP_LIMIT};"
            "systemctl set-property --runtime kubepods.slice MemorySwapMax=infinity; fi"
        )
        # udev opens the device when swap lets go of it.
        guest.run("if [ -e /dev/zram0 ]; then udevadm settle && rmmod zram; fi")

    def oom_kills(self):
        """How many processes the kernel has killed for memory since it booted."""
        return int(guest.run("grep ^oom_kill /proc/vmstat").split()[1])

    def swapped_mib(self):
        """What the box has read from its swap devices since it booted, and what it has written."""
        words = guest.run("grep -E '^pswp(in|out) ' /proc/vmstat").split()
        return int(words[1]) / 256, int(words[3]) / 256

    def idle_cpu_s(self):
        """Since it booted, of all its CPUs together."""
        return float(guest.run("cat /proc/uptime").split()[1])

    def available_mib(self):
        return int(guest.run("grep MemAvailable /proc/meminfo").split()[1]) / 1024

    def stop_api_server(self):
        daemons.stop("apiserver")

    def start_api_server(self, other_flags=None):
        if not daemons.pid_of("apiserver"):
            machine.start_api_server(other_flags)
        wait_for(lambda: api.get("/readyz"), BOOT_S, "the API server")

    def restart_api_server(self, other_flags=None):
        self.stop_api_server()
        self.start_api_server(other_flags)

    def reboot(self, wait_for_node=True):
        before = self._boot_id()
        guest.attempt("systemctl reboot")
        wait_for(lambda: self._boot_id() != before, BOOT_S, "the box to reboot", poll_s=1)
        if wait_for_node:
            self.wait_ready()

    def power_cut(self, wait_for_node=True):
        """Lose whatever the box has not written to its disk, and boot it again."""
        machine.power_off()
        machine.power_on(self.variant)
        self._wait_for_shell()
        # CNI does not sync its cache, and containerd cannot end a pod whose file there is empty.
        guest.attempt("find /var/lib/cni/results -type f -empty -delete")
        if wait_for_node:
            self.wait_ready()

    def wait_ready(self, timeout_s=BOOT_S):
        """Wait until the kubelet of this boot has reported a node that takes pods."""
        boot_id = self._wait_for_shell()

        def is_ready():
            node = self.node()
            conditions = {c["type"]: c["status"] for c in node["status"]["conditions"]}
            is_current = node["status"]["nodeInfo"]["bootID"] == boot_id
            return is_current and conditions["Ready"] == "True" and not node["spec"].get("taints")

        wait_for(is_ready, timeout_s, "the node to be ready")

    def _wait_for_shell(self):
        return wait_for(self._boot_id, BOOT_S, f"the box to boot (see {RUN}/qemu.log)", poll_s=1)

    def _boot_id(self):
        return guest.run("cat /proc/sys/kernel/random/boot_id", timeout_s=20)

    def keep_logs(self, name):
        """Save all that could explain a failure, and return the folder."""
        plain_name = re.sub(r"[^\w.-]+", "_", name)
        folder = HOME / "logs" / f"{time.strftime('%m%d-%H%M%S')}-{plain_name}"
        folder.mkdir(parents=True, exist_ok=True)
        journal = (
            f"journalctl --no-pager -o short-precise {service.since_clean()} %s | tail -n 3000"
        )
        files = "cgroup.freeze,cpu.max,cpu.weight,memory.current,memory.swap.{current,max}"

        def on_box(command):
            return lambda: guest.attempt(f"({command}) 2>&1", timeout_s=30).stdout

        sources = {
            "k3sprio.log": on_box(journal % "-u k3sprio"),
            "journal.log": on_box(journal % ""),
            "dmesg.log": on_box("dmesg"),
            "box.txt": on_box(
                "free -m; swapon; grep . /proc/pressure/*; ps axo pid,stat,rss,time,args"
            ),
            "cgroups.txt": on_box(
                f"cd /sys/fs/cgroup; shopt -s globstar; grep . kubepods*/**/{{{files}}} | sort"
            ),
            "status.json": lambda: json.dumps(service.status(), indent=1),
            "pods.yaml": lambda: self.kubectl("get", "nodes,pods", "-A", "-o", "yaml"),
            "events.txt": lambda: self.kubectl("events", "-A"),
            "console.log": (RUN / "qemu.log").read_text,
        }
        for file_name, read in sources.items():
            try:
                text = read()
            except Exception as error:  # A broken lab is when the other logs matter most.
                text = f"not available: {error}"
            (folder / file_name).write_text(text)
        return folder
