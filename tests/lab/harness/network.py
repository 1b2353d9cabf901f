"""The lab's network namespace. It has no route out, so no test traffic can leave it."""

import ctypes
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .settings import API_ADDRESS, HOME, NODE_ADDRESS, POD_NETWORK
from .tools import host

NAME = f"k3sprio-lab-{hashlib.sha256(bytes(HOME)).hexdigest()[:6]}"
HANDLE = Path("/run/netns") / NAME
ENTER = ("nsenter", f"--net={HANDLE}")
TAP = "tap0"
CLONE_NEWNET = 0x40000000


def create():
    host("ip", "netns", "add", NAME)
    for command in (
        "link set lo up",
        f"tuntap add {TAP} mode tap",
        f"address add {API_ADDRESS}/24 dev {TAP}",
        f"link set {TAP} up",
        f"route add {POD_NETWORK} via {NODE_ADDRESS}",
    ):
        host(*ENTER, "ip", *command.split())


def remove():
    if HANDLE.exists():
        host("ip", "netns", "delete", NAME)


def inside(function, *arguments):
    """Call `function` on a thread that is in the namespace. Sockets that it opens stay there."""

    def call():
        with HANDLE.open() as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return function(*arguments)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()
