"""What the selftest's pods run, on the host's own Python: NAME FOLDER MIB.

It fills memory, waits until FOLDER/NAME.finish appears, and then says whether the memory is intact.
Meanwhile it answers HTTP probes, on the port in PROBE_PORT if that is set.
"""

import hashlib
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

LONGEST_S = 900  # in case the selftest is killed


def _answer_probes(port: int) -> None:
    both = socket.has_dualstack_ipv6()  # the pod's address may be of either kind
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", port), family=family, dualstack_ipv6=both) as server:
        while True:
            with suppress(OSError), server.accept()[0] as caller:
                caller.recv(4096)
                caller.sendall(b"HTTP/1.0 200 OK\r\n\r\n")


def main(name: str, folder: Path, size_mib: int) -> int:
    if port := os.environ.get("PROBE_PORT"):
        threading.Thread(target=_answer_probes, args=[int(port)], daemon=True).start()
    page = os.urandom(1024).hex().encode() * 2
    memory = bytearray(page) * (size_mib * 256)
    before = hashlib.md5(memory, usedforsecurity=False).digest()
    (folder / f"{name}.ready").touch()
    deadline_s = time.monotonic() + LONGEST_S
    while not (folder / f"{name}.finish").exists():
        if time.monotonic() > deadline_s:
            return 1
        time.sleep(0.1)
    intact = hashlib.md5(memory, usedforsecurity=False).digest() == before
    (folder / f"{name}.{'intact' if intact else 'damaged'}").touch()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])))
