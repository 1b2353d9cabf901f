"""Ten times the pods, events or history: CPU time and peak memory may grow no faster. No lab."""

import gc
import itertools
import os
import time
import tracemalloc
import uuid
from dataclasses import replace
from functools import partial

import pytest

from k3sprio.config.settings import HistoryConfig
from k3sprio.history import exports
from k3sprio.kube.informer import Informer
from k3sprio.kube.pods import parse_pod
from k3sprio.model.quantities import MIB
from tests.bench.measuring import ROUNDS, Samples
from tests.bench.test_plan import MOST_RATIO
from tests.fast.cluster.manifests import pod, running
from tests.fast.history.journals import busy_weeks, long_queue, written
from tests.fast.policy.crowds import crowded, decide

ROWS = 10_000


def planning(times, _):
    return partial(decide, crowded(110 * times, with_priority=True), and_tell=True)


class Churn:
    """An API server whose one watch has a pod come and go, over and over."""

    def __init__(self, events):
        self._events = events
        self.mirror = Informer(self, "/api/v1/pods", parse_pod, lambda: None)

    def pages(self, *_):
        return [{"metadata": {"resourceVersion": "1"}}]

    def stream(self, *_):
        for number in range(self._events // 2):
            item = running(pod(f"job-{number}", "batch"))
            item["metadata"]["resourceVersion"] = str(number + 2)
            yield {"type": "ADDED", "object": item}
            assert len(self.mirror.items()) == 1
            yield {"type": "DELETED", "object": item}
        self.mirror.watch.stop()


def watching(times, _):
    return lambda: Churn(2000 * times).mirror.watch._run()


def recording(times, folder):
    files = (folder / f"{times}-{number}.db" for number in itertools.count())
    return lambda: written(next(files), busy_weeks(ROWS // 5 * times))


def recording_a_queue(times, folder):
    files = (folder / f"{times}-{number}.db" for number in itertools.count())
    return lambda: written(next(files), long_queue(100 * times))


def reporting(times, folder):
    history = written(folder / f"{times}.db", busy_weeks(ROWS * times))
    return partial(history.report, 0, time.time())


def exporting(times, folder):
    history = written(folder / f"{times}.db", busy_weeks(ROWS // 2 * times))

    def export():
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            exports.write_csv(nowhere, exports.ENTRY_COLUMNS, history.rows())

    return export


def peak_kib(work):
    """Of Python's heap. SQLite's page cache is bounded, and is left out."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1024
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "prepare", [planning, watching, recording, recording_a_queue, reporting, exporting]
)
def test_ten_times_as_much_costs_at_most_about_ten_times_as_much(prepare, tmp_path):
    works = {"once": prepare(1, tmp_path), "ten times": prepare(10, tmp_path)}
    cost = Samples(f"{prepare.__name__}: CPU time", "ms")
    peak = Samples(f"{prepare.__name__}: peak memory", "KiB")
    for _ in range(2 * ROUNDS):
        for size, work in works.items():
            gc.collect()
            began_s = time.process_time()
            work()
            cost[size].append((time.process_time() - began_s) * 1000)
    for size, work in works.items():
        peak[size].append(peak_kib(work))
    cost.show()
    peak.show()
    assert cost.ratio("ten times") <= MOST_RATIO
    assert peak.ratio("ten times") <= MOST_RATIO


def lifelike(entry):
    """With UIDs and names as long, and as scattered over an index, as Kubernetes makes them."""

    def uid_of(text):
        return str(uuid.uuid5(uuid.NAMESPACE_OID, text))

    uid = uid_of(entry.subject.uid)
    who = replace(entry.subject, uid=uid, name=f"{entry.subject.name}-{uid[:8]}-{uid[-5:]}")
    return replace(entry, subject=who, causes=tuple(map(uid_of, entry.causes)))


def test_a_full_history_stays_under_the_size_in_the_manual(tmp_path):
    path, entries = tmp_path / "full.db", map(lifelike, busy_weeks(HistoryConfig().max_rows))
    while some := list(itertools.islice(entries, 5 * ROWS)):
        rows = written(path, some).last_id()
    size_bytes = path.stat().st_size
    path.unlink()
    print(f"\n{rows:,} entries: {size_bytes / MIB:.0f} MiB")
    assert size_bytes < 600 * MIB
