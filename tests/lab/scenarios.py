"""Pieces that several test modules share."""

from tests.lab.harness import api, holds, pods, wait_for
from tests.lab.harness.pods import probe, resources, worker

# No two of these fit on the box, neither on paper nor in RAM.
MOST_OF_THE_NODE = resources("1", "1200Mi")
OVER_HALF_OF_RAM_MIB = 1100

PAUSE = {"k3sprio.io/on-priority": "pause"}
THROTTLE = {"k3sprio.io/on-priority": "throttle"}
KEEP_PROBES = {"k3sprio.io/keep-probes": "true"}

# Generous, since these are not benchmarks.
REACTION_S = 45
# Four probes at the period of `probe()`: one more than it takes to get a container killed.
FOUR_PROBES_S = 13

WIDTH = 300
LEDGER = "k3sprio.io/ledger"
FORKED = """
import os, sys, time
heap = bytearray(os.urandom(1 << 20)) * int(sys.argv[1])
for _ in range(2):
    if not os.fork():
        break
print("forked", flush=True)
while True:
    sum(heap[::4096]), time.sleep(1)
"""


def large_batch(name="batch", **more):
    probes = {"livenessProbe": probe("http"), "readinessProbe": probe("http")}
    container = worker(mib=OVER_HALF_OF_RAM_MIB, threads=1, requests=MOST_OF_THE_NODE, **probes)
    return pods.batch(name, container, **more)


def sweeping_batch(access, mib=OVER_HALF_OF_RAM_MIB, name="batch", **more):
    """It keeps "reading" or "writing" all its memory, and has a limit just above that."""
    size = f"{mib + 100}Mi"
    container = worker(
        mib=mib, threads=1, requests=resources("500m", size), limits=resources(memory=size)
    )
    return pods.batch(name, pods.sweeping(container, access), **more)


def start_forked_readers(ns, mib=OVER_HALF_OF_RAM_MIB):
    container = worker(command=["python3", "-S", "-c", FORKED, str(mib)], requests=MOST_OF_THE_NODE)
    pod = ns.start(pods.with_host_folder(pods.batch("forked", container), "/usr", readOnly=True))
    wait_for(lambda: "forked" in pod.logs(), 120, "the workers")
    return pod


def disk_writer(flag):
    """Batch work that writes to the slow disk as fast as it can, with this flag of dd's."""
    script = f"while :; do dd if=/dev/zero of=/swap/batch bs=1M count=200 {flag}; done 2>&-"
    return pods.on_the_slow_disk(pods.batch("writer", worker(command=["sh", "-c", script])))


def copied_mib(lab, pod):
    return lab.service.explain(pod)["copied_bytes"] / 2**20


def wait_copied(lab, pod, mib=OVER_HALF_OF_RAM_MIB):
    wait_for(lambda: copied_mib(lab, pod) > 0.97 * mib, 1200, f"a copy of {pod}", poll_s=5)


def large_priority(name="urgent"):
    container = worker(mib=OVER_HALF_OF_RAM_MIB, threads=1, requests=MOST_OF_THE_NODE)
    return pods.priority(name, container)


def wait_paused(pod, container="main"):
    wait_for(lambda: pod.is_frozen(container), REACTION_S, f"{pod} to be paused")


def capped_batch(name):
    """It asks to be paused and keeps its probe, so beside priority work it gets a CPU cap."""
    container = worker(livenessProbe=probe("tcp") | {"initialDelaySeconds": 86400})
    return pods.batch(name, container, annotations=PAUSE | KEEP_PROBES)


def wait_throttled(pod):
    def is_shown():
        return pod.get()["metadata"]["labels"].get("k3sprio.io/state") == "throttled"

    wait_for(lambda: is_shown() and not pod.is_frozen(), REACTION_S, f"{pod} to be throttled")


def wait_capped(pod):
    wait_for(lambda: not pod.is_frozen() and pod.cpu_cap(), REACTION_S, f"{pod} to be capped")


def is_free(pod):
    return not pod.is_frozen() and pod.cpu_cap() is None


def wait_free(pod):
    """Wait until a pod with no CPU limit of its own has no restraint."""
    wait_for(lambda: is_free(pod), REACTION_S, f"{pod} to be let go")


def stay_alive(identities, duration_s):
    """Nothing in these pods, given with their `identity()`, is killed for a while."""

    def unchanged():
        # A pod that runs once keeps its identity when it is killed, and only its phase tells.
        return all(
            (pod.identity(), pod.phase()) == (identity, "Running")
            for pod, identity in identities.items()
        )

    holds(unchanged, duration_s, f"nothing in {list(identities)} has restarted or ended", poll_s=1)


def our_events(pod):
    """The messages of the events that k3sprio put on a pod."""

    def is_ours(event):
        return "k3sprio" in event.get("source", {}).get("component", "")

    return [f"{event['reason']}: {event['message']}" for event in pod.events() if is_ours(event)]


def wait_event(pod, word):
    def found():
        return [text for text in our_events(pod) if word in text.lower()]

    return wait_for(found, REACTION_S, f"an event on {pod} that says {word!r}")[0]


def in_order(wanted, sequence):
    rest = iter(sequence)
    return all(item in rest for item in wanted)


def camera(request_mib=1000):
    """Always on, with a generous request and little use."""
    return pods.priority("camera", worker(mib=100, requests=resources("1", f"{request_mib}Mi")))


def submit_wide_job(ns):
    template = pods.batch("wide", worker(requests=resources("500m", "256Mi")))
    ns.create(pods.job(template, parallelism=WIDTH, completions=WIDTH))


def wait_wide_job_queued(ns):
    def created():
        job = api.get(f"/apis/batch/v1/namespaces/{ns.name}/jobs/wide")
        return job["status"].get("active") == WIDTH

    wait_for(created, 240, f"{WIDTH} pods", poll_s=1)
    items = api.get(f"{ns.path}/pods?labelSelector=job-name=wide")["items"]
    assert sum(LEDGER in item["metadata"].get("annotations", {}) for item in items) == WIDTH
    assert sum("schedulingGates" in item["spec"] for item in items) > WIDTH * 0.9


def warning(lab, pod, reason):
    def found():
        return [w["message"] for w in lab.service.explain(pod)["warnings"] if w["reason"] == reason]

    return wait_for(found, REACTION_S, f"the warning {reason} on {pod}", poll_s=0.5)[0]


def ending(lab, pod):
    def found():
        entries = (e for e in lab.service.history() if f"{e['namespace']}/{e['name']}" == pod.key)
        return [(e["action"], e["reason"]) for e in entries if e["action"] in ("killed", "finish")]

    return wait_for(found, REACTION_S, f"the end of {pod} in the history")


def telling_its_end(name, hook=True, **more):
    """Batch work that logs its preStop hook and its SIGTERM, also to the box's PROOF_FOLDER."""
    proof = f"{pods.PROOF_FOLDER}/{name}"
    script = f"trap 'echo signal >>{proof}; exit 1' TERM; : >{proof}; sleep inf & wait"
    action = {"exec": {"command": ["sh", "-c", f"echo hook >>{proof}"]}}
    container = worker(command=["sh", "-c", script], lifecycle={"preStop": action} if hook else {})
    manifest = pods.batch(name, container, terminationGracePeriodSeconds=20, **more)
    return pods.with_host_folder(manifest, pods.PROOF_FOLDER)


def told_end(lab, name):
    return lab.run(f"cat {pods.PROOF_FOLDER}/{name}").split()


def filling(mib, name="urgent"):
    return pods.priority(name, worker(mib=mib, requests=resources("500m", f"{mib}Mi")))
