"""A pod that holds a Secret in its heap, and a search for that on the box's raw disks."""

import mmap
import os
import secrets
from contextlib import suppress

from tests.lab.harness import pods, wait_for
from tests.lab.harness.settings import RUN
from tests.lab.scenarios import REACTION_S

HELD_MIB = 8
_SCRIPT = "s=$(cat /secret/token); for n in $(seq 18); do s=$s$s; done; echo held; sleep 1d; : $s"


class Holder:
    def __init__(self, lab, ns):
        self.lab, self._token = lab, secrets.token_hex(16)
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}}
        ns.create(secret | {"stringData": {"token": self._token}})
        mounts = [{"name": "secret", "mountPath": "/secret"}]
        container = pods.worker(command=["sh", "-c", _SCRIPT], volumeMounts=mounts)
        volumes = [{"name": "secret", "secret": {"secretName": "token"}}]
        self.pod = ns.start(pods.batch("holder", container, volumes=volumes))
        wait_for(lambda: "held" in self.pod.logs(), REACTION_S, "the secret to be read")
        wait_for(lambda: self.pod.cgroup("memory.swap.max") != "0", REACTION_S, "its swap limit")

    def push_out(self):
        """Returns the MiB that it then has in swap."""
        return push_out(self.lab, self.pod)

    def is_on_disk(self, in_a_row=1):
        """Swap writes around the filesystem, which would show only zeros.

        The kubelet holds the secret too, but only the pod has it several times in a row.
        """
        self.lab.run("sync")
        text = self._token.encode() * in_a_row
        return any(_holds(RUN / name, text) for name in ("swap.img", "disk.qcow2"))


def push_out(lab, pod):
    """As the kernel would under pressure, and past zswap."""
    files = "echo 0 >memory.zswap.max; for n in 1 2 3; do cat memory.current >memory.reclaim; done"
    lab.attempt(f"cd {pod.cgroup_path()}; {files}")
    return pod.swap_mib()


def _holds(image, text):
    with image.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        end = 0
        with suppress(OSError):  # there is no more data
            while True:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                if content.find(text, start, end) >= 0:
                    return True
    return False
