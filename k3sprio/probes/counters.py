"""The kubelet's counts of probe results. Its events would not do, since it drops most of them."""

import math
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Collection

from prometheus_client.parser import text_string_to_metric_families

from k3sprio.kube.client import Api, ApiError
from k3sprio.model.plans import Plan
from k3sprio.model.snapshots import ProbeKey, ProbeResults, ProbeSample
from k3sprio.model.workloads import ProbeType
from k3sprio.runtime.worker import Worker

_COUNTER = re.compile(r'^prober_probe_total\{.*\bpod_uid="([^"]*)".*$', re.MULTILINE)
_TYPES = {kind.label.capitalize(): kind for kind in ProbeType}
_MOST_WAITING = 64
_SOONEST_S = 1.0
_PATIENCE_S = 60  # a kubelet that restarts is no trouble


def parse_results(metrics: str, uids: Collection[str]) -> dict[ProbeKey, ProbeResults]:
    """Most of the text is histograms and other pods, which are not worth parsing."""
    lines = "\n".join(match[0] for match in _COUNTER.finditer(metrics) if match[1] in uids)
    counts: dict[ProbeKey, Counter[str]] = {}
    for family in text_string_to_metric_families(lines):
        for sample in family.samples:
            labels = sample.labels
            if kind := _TYPES.get(labels["probe_type"]):
                key = labels["pod_uid"], labels["container"], kind
                counts.setdefault(key, Counter())[labels["result"]] = int(sample.value)
    return {key: ProbeResults(each["successful"], each["failed"]) for key, each in counts.items()}


def read_results(api: Api, node_name: str, uids: Collection[str]) -> dict[ProbeKey, ProbeResults]:
    return parse_results(api.get_text(f"/api/v1/nodes/{node_name}/proxy/metrics/probes"), uids)


class ProbeSampler:
    def __init__(self, api: Api, failed: Callable[[], None]) -> None:
        """`failed` is called when a sample holds a new failure."""
        self._api, self._failed = api, failed
        self._node_name, self._uids = "", frozenset[str]()
        self._every_s: float | None = None
        self._asked_s, self._hurry = 0.0, False
        self._samples: deque[ProbeSample] = deque(maxlen=_MOST_WAITING)
        self._error: tuple[float, str] | None = None  # since when
        self._worker = Worker("probe metrics", self._run, essential=True)
        self._worker.start()

    @property
    def trouble(self) -> str:
        error = self._error
        if not error or self._every_s is None or self._asked_s - error[0] < _PATIENCE_S:
            return ""
        return (
            "The kubelet's probe metrics cannot be read, so batch containers that fail their "
            f"liveness probe are not restarted. {error[1]}"
        )

    def follow(self, plan: Plan) -> None:
        uids = frozenset(uid for uid, _, _ in plan.state.probe_runs)
        node_names = (plan.decisions[uid].workload.node_name for uid in uids)
        self._node_name, self._uids = next(filter(None, node_names), ""), uids
        if plan.sample_probes_s != self._every_s:
            self._every_s = plan.sample_probes_s
            self._worker.wake()

    def sample_soon(self, uid: str) -> None:
        """An event says that a probe of this pod has failed."""
        if uid in self._uids:
            self._hurry = True
            self._worker.wake()

    def take(self) -> tuple[ProbeSample, ...]:
        return tuple(self._samples.popleft() for _ in range(len(self._samples)))

    def _run(self, worker: Worker) -> None:
        failures = 0
        while worker.wait(self._due_in_s()):
            if self._due_in_s() > 0:
                continue
            self._asked_s, self._hurry = time.monotonic(), False
            asked_s, uids = self._asked_s, self._uids
            try:
                results = read_results(self._api, self._node_name, uids)
            except (ApiError, ValueError, KeyError) as error:
                self._error = self._error or (asked_s, str(error))
                continue
            self._error = None
            self._samples.append(ProbeSample(asked_s, results))
            failures, before = sum(each.failures for each in results.values()), failures
            if failures > before:
                self._failed()

    def _due_in_s(self) -> float:
        if (every_s := self._every_s) is None:
            return math.inf
        return self._asked_s + (_SOONEST_S if self._hurry else every_s) - time.monotonic()
