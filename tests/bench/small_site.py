"""The work of a small site: a camera, an urgent CronJob, and a queue of real batch Jobs."""

import copy
import re
from dataclasses import dataclass, replace
from pathlib import Path

from k3sprio.kube.timestamps import parse_time
from tests.lab.harness import pods, programs
from tests.lab.harness.pods import resources, worker

BATCH_CPU_MILLIS = 500
# A Job whose pod was preempted starts again at once, as Kubernetes' manual advises.
RETRY_IF_PREEMPTED = {
    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
}


@dataclass(frozen=True)
class Task:
    """What a batch Job has to do, in passes, frames or transactions.

    The other fields make different programs' work add up. They are points for loading, for each
    unit and for checking the result, the same in every arm. A point is the work that took one
    second of CPU when the program ran alone in the lab.
    """

    program: programs.Program
    units: int
    loading: float
    each_unit: float
    checking: float
    cpus: float  # that it keeps busy alone

    def lasting(self, duration_s):
        points = duration_s * self.cpus - self.loading - self.checking
        return replace(self, units=round(points / self.each_unit))

    def job(self, name):
        pod = copy.deepcopy(self.program.pod())
        pod["metadata"]["name"] = name
        (main,), sidecars = pod["spec"]["containers"], pod["spec"]["initContainers"]
        # The points were measured with a JVM that compiles as usual.
        main["command"] = [word for word in main["command"] if word != programs.NO_RECOMPILING]
        main["command"].append(str(self.units))
        for container in (main, *sidecars):
            millis = BATCH_CPU_MILLIS // (1 + len(sidecars))
            container["resources"]["requests"]["cpu"] = f"{millis}m"
        return pods.job(pod, podFailurePolicy=RETRY_IF_PREEMPTED)

    def points(self, log, until_epoch_s):
        """How far it had got by then, from a log with timestamps."""
        points = 0
        for stamp, word, rest in re.findall(r"^(\S+)\.\d+Z (\w+) ?(.*)", log, re.MULTILINE):
            if parse_time(f"{stamp}Z") > until_epoch_s:
                break
            if word == "working":
                points = self.loading
            elif word == "progress":
                points = self.loading + int(rest) * self.each_unit
            elif word == "result":
                assert rest == self.program.undisturbed_result(), self.program.name
                points = self.loading + self.units * self.each_unit + self.checking
        return points


SHORT_TASKS = (
    Task(programs.JVM, 1500, loading=6, each_unit=0.013, checking=0.5, cpus=1),
    Task(programs.PYTHON, 30, loading=5, each_unit=1.15, checking=1.3, cpus=1.9),
    Task(programs.FFMPEG, 80, loading=9, each_unit=0.55, checking=0, cpus=1.7),
    Task(programs.POSTGRES, 3000, loading=6, each_unit=0.01, checking=2, cpus=1.1),
)


def long_tasks(duration_s):
    """ffmpeg has no part in them, since its clip has a fixed length."""
    return [task.lasting(duration_s) for task in SHORT_TASKS if task.program != programs.FFMPEG]


def camera():
    container = programs.container("python3 -c", resources("1", "1000Mi"))
    container["command"].append(Path(__file__).with_name("camera.py").read_text())
    return pods.priority("camera", container, **programs.POD_SPEC)


def cronjob(due_epochs_s, priority_class):
    container = worker(mib=700, threads=1, steps=30000, requests=resources("500m", "750Mi"))
    job = pods.job(pods.priority("urgent", container, priority_class=priority_class))
    spec = {
        "schedule": ",".join(str(each // 60 % 60) for each in due_epochs_s) + " * * * *",
        "timeZone": "Etc/UTC",
        "successfulJobsHistoryLimit": len(due_epochs_s),
        "jobTemplate": {"spec": job["spec"]},
    }
    return job | {"kind": "CronJob", "spec": spec}
