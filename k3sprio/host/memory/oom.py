"""Setting the oom_score_adj of each process in a container.

What each container had before is on record as a `CgroupFile`, and is restored with the others.
"""

from collections.abc import Mapping
from contextlib import suppress

from k3sprio.host.cgroup.tree import Cgroup, write_file


class OomScores:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._done: set[tuple[int, int]] = set()

    def adjust(self, scores: Mapping[Cgroup, int]) -> None:
        present = {(pid, score) for cgroup, score in scores.items() for pid in cgroup.pids()}
        for pid, score in present - self._done:
            with suppress(OSError):  # it has exited
                write_file(f"{self._proc}/{pid}/oom_score_adj", str(score))
        self._done = present
