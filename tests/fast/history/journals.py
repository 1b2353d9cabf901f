"""Journal entries to record, with times counted from START_AT."""

import time

from k3sprio.history import database, writing
from k3sprio.history.reader import History
from k3sprio.model.events import Event, Stall, Subject, Verb
from k3sprio.model.plans import Wait
from k3sprio.model.workloads import Kind, Role

START_AT = float(int(time.time()) - 3600)


def subject(name, role=Role.BATCH, namespace="ml"):
    return Subject(f"uid-{namespace}-{name}", Kind.POD, namespace, name, role)


TRAIN, INDEX = subject("train"), subject("index")
URGENT, ALARM = subject("urgent", Role.PRIORITY, "ops"), subject("alarm", Role.PRIORITY, "ops")


def entry(after_s, verb, who=None, reason="room", message="It happened", causes=(), **figures):
    uids = tuple(cause.uid for cause in causes)
    return Event(START_AT + after_s, Verb(verb), reason, message, who, uids, **figures)


def stall(from_s, to_s, who, wait, waited_s, cause=None):
    return Stall(
        START_AT + to_s, to_s - from_s, who, Wait(wait), waited_s, cause.uid if cause else ""
    )


EVENTS = [
    entry(0, "service-start", reason="service"),
    entry(10, "start", TRAIN),
    entry(100, "priority-start", URGENT, "starting"),
    entry(100, "pause", TRAIN, "priority-starting", "Priority work is starting", [URGENT]),
    entry(104, "priority-running", URGENT, "active", duration_s=4.0),
    entry(110, "swap-out", TRAIN, "make-room", causes=[URGENT], size_bytes=512 << 20),
    entry(120, "queue", INDEX, "no-room", causes=[URGENT]),
    entry(130, "throttle", TRAIN, "priority-running", causes=[URGENT]),
    entry(200, "priority-end", URGENT, "finished"),
    entry(202, "resume", TRAIN, causes=[URGENT], duration_s=102.0, cpu_s=90.0),
    entry(210, "admit", INDEX, duration_s=90.0),
    entry(300, "finish", TRAIN, "Succeeded"),
    entry(310, "killed", INDEX, "OOMKilled"),
    entry(600, "swap-written", reason="swap", size_bytes=600 << 20),
    entry(700, "service-stop", reason="service"),
]
STALLS = [
    stall(130, 200, TRAIN, "throttled", 35, URGENT),
    stall(100, 104, URGENT, "pending", 4),
    stall(104, 200, URGENT, "cpu", 2),
    stall(104, 110, URGENT, "memory", 0),
]
STORY = EVENTS + STALLS


def written(path, entries):
    db = database.open_for_writing(path)
    writing.append(db, entries)
    database.close_writer(db, path)
    return History(path)


def long_queue(pods):
    """All wait behind one priority pod, and then run."""
    jobs = [subject(f"job{number}") for number in range(pods)]
    yield entry(0, "priority-start", URGENT, "starting")
    yield from (entry(1, "queue", job, "no-room", causes=[URGENT]) for job in jobs)
    yield entry(2, "priority-end", URGENT, "finished")
    for job in jobs:
        yield from (entry(3, "admit", job), entry(4, "start", job), entry(5, "finish", job))


def busy_weeks(rows):
    """Episodes without end: each pauses one lasting workload, and one that comes and goes."""
    for number in range(-(rows // 7), 0):
        at_s = number * 30
        urgent, job = subject(f"urgent{number}", Role.PRIORITY, "ops"), subject(f"job{number}")
        yield entry(at_s, "priority-start", urgent, "starting")
        for who in (TRAIN, job):
            message = f"Priority work is starting: {urgent.title}"
            yield entry(at_s, "pause", who, "priority-starting", message, [urgent])
        yield entry(at_s + 4, "priority-running", urgent, "active", duration_s=4.0)
        yield entry(at_s + 10, "priority-end", urgent, "finished")
        yield entry(at_s + 12, "resume", TRAIN, duration_s=12.0, cpu_s=1.0)
        yield entry(at_s + 20, "finish", job, "Succeeded")
