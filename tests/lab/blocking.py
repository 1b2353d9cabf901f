"""Three ways in which priority work waits for a batch pod that holds something.

A holder has `MIB` of memory and takes what it holds at once. It lets go after `OWN_S` of running,
counted from when a file appears. A waiter prints how long it waited. Both run Debian's programs.
"""

import re

from tests.lab.harness import guest, pods, programs, wait_for
from tests.lab.harness.pods import resources
from tests.lab.scenarios import MOST_OF_THE_NODE, OVER_HALF_OF_RAM_MIB

OWN_S = 3
SHARED = "/var/lib/lab-shared"
PORT = 8100
# Short sleeps, since one long one would run out while the pod is paused.
LET_GO = f"until [ -e /tmp/go ]; do sleep 0.5; done; for _ in $(seq {OWN_S}); do sleep 1; done"
UPDATE = "UPDATE pgbench_accounts SET abalance = 1 WHERE aid = 1"
ANSWER = f"""
import socket, subprocess
server = socket.create_server(("", {PORT}))
print("holding", flush=True)
caller, _ = server.accept()
subprocess.run(["bash", "-c", "{LET_GO}"])
caller.sendall(b"done\\n")
"""
# What the holder runs, and what the waiter does.
CASES = {
    "file lock": (f"flock /tmp/lock bash -c 'echo holding; {LET_GO}'", "flock /tmp/lock true"),
    "database row": (
        f"psql -v ON_ERROR_STOP=1 -c BEGIN -c '{UPDATE}' -c '\\! echo holding; {LET_GO}' -c COMMIT",
        f"psql -c '{UPDATE}'",
    ),
    "batch server": ('python3 -c "$ANSWER"', f"read -r _ </dev/tcp/$HOLDER/{PORT}"),
}


def _pod(name, role, script, requests, mib=1, **environment):
    """`work` holds the pod's memory, and is idle."""
    container = programs.container("bash -c", requests, name="script")
    container["command"].append(script)
    container["env"] += [{"name": key, "value": value} for key, value in environment.items()]
    shared = {"name": "tmp", "hostPath": {"path": SHARED}}
    return pods.pod(
        name,
        pods.worker(mib=mib),
        container,
        role=role,
        volumes=[*programs.VOLUMES, shared],
        securityContext={"runAsUser": programs.NOBODY},
        restartPolicy="Never",
    )


def _wait_printed(pod, pattern, timeout_s):
    def printed():
        return pod.phase() == "Running" and re.search(pattern, pod.logs("script"))

    return wait_for(printed, timeout_s, f"{pod} to print {pattern}", poll_s=1)


def start_database(ns):
    """As a normal pod, whose socket is in the shared folder."""
    guest.run(f"rm -rf {SHARED}; mkdir -m 777 {SHARED}")
    database = ns.submit(_pod("database", None, "bash /opt/database.sh 2>&1", {}))
    _wait_printed(database, "ready to accept", 120)


def start_holder(ns, case):
    guest.run(f"rm -f {SHARED}/go {SHARED}/ask")
    requests = MOST_OF_THE_NODE | resources(cpu="100m")
    script = f"{CASES[case][0]}; sleep 1d"
    holder = ns.submit(
        _pod("holder", "batch", script, requests, OVER_HALF_OF_RAM_MIB // 2, ANSWER=ANSWER)
    )
    _wait_printed(holder, "holding", 120)
    return holder.wait_loaded()


def start_waiter(ns, case, holder, mib=OVER_HALF_OF_RAM_MIB):
    """It is busy until it is asked to wait, so the holder has had no early turn by then."""
    script = f"""
        echo ready; until [ -e /tmp/ask ]; do :; done
        touch /tmp/go; began=$EPOCHREALTIME; {CASES[case][1]} && echo waited $began $EPOCHREALTIME
        sleep 1d
    """
    address = holder.get()["status"]["podIP"]
    waiter = ns.submit(_pod("waiter", "priority", script, MOST_OF_THE_NODE, mib, HOLDER=address))
    _wait_printed(waiter, "ready", 120)
    return waiter.wait_loaded()


def waited_s(waiter, timeout_s):
    """Raises if it is still waiting after that."""
    guest.run(f"touch {SHARED}/ask")
    began, ended = _wait_printed(waiter, r"waited (\S+) (\S+)", timeout_s).groups()
    return float(ended) - float(began)
