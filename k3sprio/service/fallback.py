"""What the kubelet cannot do for pods that k3sprio has changed, done while the service is down.

Nothing is restrained then, so every probe failure and every second counts.
"""

import time
from collections.abc import Iterator, Sequence

from k3sprio.admission.extensions import write_extension
from k3sprio.engine.loop import read_checkpoint
from k3sprio.kube.client import Api
from k3sprio.kube.membership import membership
from k3sprio.kube.nodes import parse_node
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.deadlines import Deadline
from k3sprio.model.plans import FailingProbe, ProbeRun
from k3sprio.model.snapshots import ProbeKey, ProbeSample
from k3sprio.model.workloads import Phase, Workload
from k3sprio.policy.deadlines import running_time_s
from k3sprio.policy.liveness import after_sample, for_container
from k3sprio.probes.counters import read_results
from k3sprio.probes.stopping import Stopper


class Fallback:
    def __init__(self, api: Api) -> None:
        self._api, self._stopper = api, Stopper(api)
        self._runs: dict[ProbeKey, ProbeRun] = {}
        self._ran_s, self._looked_s = read_checkpoint(names.CHECKPOINT_FILE).ran_s, time.monotonic()

    def look(self) -> bool:
        """Restarts what hangs and ends what has overrun. False once no pod is left to watch."""
        cluster = membership([parse_node(node) for node in self._api.items("/api/v1/nodes")])
        if not cluster.ours:
            return False
        listed = map(parse_pod, self._api.items("/api/v1/pods"))
        pods = [
            p
            for p in listed
            if p.phase is not Phase.FINISHED and p.node_name in ("", cluster.ours.name)
        ]
        deadlines = [pod.deadline for pod in pods if pod.deadline and pod.deadline.extension]
        self._end_overruns([each for each in deadlines if each.started_at])
        if probed := [pod for pod in pods if pod.raised_probes]:
            results = read_results(self._api, cluster.ours.name, {pod.uid for pod in probed})
            self._stopper.stop_hung(self._failing(probed, ProbeSample(time.monotonic(), results)))
        return bool(deadlines or probed)

    def _end_overruns(self, deadlines: Sequence[Deadline]) -> None:
        """A Job needs nothing, since its controller ends it when the extension runs out."""
        now_s = time.monotonic()
        step_s, self._looked_s = now_s - self._looked_s, now_s
        self._ran_s = {
            d.uid: running_time_s(d, self._ran_s, step_s, time.time()) for d in deadlines
        }
        for deadline in deadlines:
            if deadline.own_s and self._ran_s[deadline.uid] >= deadline.own_s:
                write_extension(self._api, deadline, None)

    def _failing(
        self, pods: Sequence[Workload], sample: ProbeSample
    ) -> Iterator[tuple[Workload, FailingProbe]]:
        before, self._runs = self._runs, {}
        for pod in pods:
            for container in pod.containers:
                for kind, probe in container.probes.items():
                    key = pod.uid, container.name, kind
                    run = for_container(before.get(key), container, sample.asked_s)
                    self._runs[key] = run = after_sample(run, sample, key, probe)
                    yield pod, FailingProbe(container, kind, run.failures)
