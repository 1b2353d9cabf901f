"""The work of a small site: a camera, an urgent CronJob, and a queue of real batch Jobs."""

import copy
from pathlib import Path

from tests.lab.harness import pods, programs
from tests.lab.harness.pods import resources, worker

CRON_EVERY_MINUTES, FIRST_CRON_MINUTE = 5, 2
BATCH_CPU_MILLIS = 500
# In passes or transactions. Each Job takes 30 to 80 s on the idle box.
AMOUNTS = {"jvm": ["1500"], "python": ["30"], "ffmpeg": [], "postgres": ["3000"]}
# A Job whose pod was preempted starts again at once, as Kubernetes' manual advises.
RETRY_IF_PREEMPTED = {
    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
}


def camera(begin_epoch_s, minutes, priority_class):
    container = programs.container("python3 -c", resources("1", "1000Mi"))
    source = Path(__file__).with_name("camera.py").read_text()
    container["command"] += [source, str(begin_epoch_s), str(60 * minutes)]
    return pods.priority("camera", container, priority_class=priority_class, **programs.POD_SPEC)


def cronjob(begin_epoch_s, minutes, priority_class):
    """Its manifest, and when each run is due."""
    container = worker(mib=700, threads=1, steps=30000, requests=resources("500m", "750Mi"))
    job = pods.job(pods.priority("urgent", container, priority_class=priority_class))
    offsets = range(FIRST_CRON_MINUTE, minutes, CRON_EVERY_MINUTES)
    due_epochs_s = [begin_epoch_s + 60 * offset for offset in offsets]
    spec = {
        "schedule": ",".join(str(each // 60 % 60) for each in due_epochs_s) + " * * * *",
        "timeZone": "Etc/UTC",
        "successfulJobsHistoryLimit": len(due_epochs_s),
        "jobTemplate": {"spec": job["spec"]},
    }
    return job | {"kind": "CronJob", "spec": spec}, due_epochs_s


def batch_job(number):
    """The programs take turns."""
    program = programs.ALL[number % len(programs.ALL)]
    pod = copy.deepcopy(program.pod())
    pod["metadata"]["name"] = f"{program.name}-{number}"
    (main,), sidecars = pod["spec"]["containers"], pod["spec"]["initContainers"]
    main["command"] += AMOUNTS[program.name]
    for container in (main, *sidecars):
        container["resources"]["requests"]["cpu"] = f"{BATCH_CPU_MILLIS // (1 + len(sidecars))}m"
    return pods.job(pod, podFailurePolicy=RETRY_IF_PREEMPTED)


def program_of(pod):
    return next(each for each in programs.ALL if pod["metadata"]["name"].startswith(each.name))
