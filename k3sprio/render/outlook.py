"""What a pod waits for, when it should start and end, and what priority work has waited."""

from k3sprio.model.status import WorkloadStatus
from k3sprio.policy.estimates import rough_text
from k3sprio.render.figures import UNKNOWN, duration, share

WAITED_FOR = ("CPU", "memory", "the disk")


def rough(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else rough_text(seconds)


def outlook_text(pod: WorkloadStatus) -> str:
    if not (waits_for := pod["waits_for"]):
        return ""
    if (next_run_s := pod["next_run_s"]) is None:
        return f"It waits for {waits_for}"
    if next_run_s < 1:
        return f"It waits for {waits_for}, or for its turn, which is due after other pods' turns"
    return f"It waits for {waits_for}, or else runs in {duration(next_run_s)}"


def estimate_text(pod: WorkloadStatus) -> str:
    verb = "start" if pod["state"] == "queued" else "resume"
    starts_in_s = None if pod["starts_in_s"] == pod["next_run_s"] else pod["starts_in_s"]
    times = ((verb, starts_in_s), ("end", pod["ends_in_s"]))
    known = [f"{what} in about {rough(seconds)}" for what, seconds in times if seconds is not None]
    return f"It should {' and '.join(known)}" if known else ""


def waits_text(pod: WorkloadStatus) -> str:
    if not (waits := pod["waits"]):
        return ""
    waits_s, measured_s = (
        (waits["cpu_s"], waits["memory_s"], waits["io_s"]),
        pod["waits_measured_s"],
    )
    each = [
        f"{share(seconds, measured_s)} for {name}"
        for name, seconds in zip(WAITED_FOR, waits_s, strict=True)
        if seconds is not None
    ]
    return f"In {duration(measured_s)} it has waited {', '.join(each)}"


def answer_lines(pod: WorkloadStatus) -> list[str]:
    """What an operator wants to know first, in whole sentences."""
    sentences = [outlook_text(pod)]
    if (ahead := (pod["queue_position"] or 1) - 1) > 0:
        sentences.append(
            f"{ahead} {'pod is' if ahead == 1 else 'pods are'} ahead of it in the queue"
        )
    if (pending_s := pod["pending_s"]) is not None:
        took = duration(pending_s, tenths=True)
        sentences.append(
            f"It has been waiting to start for {took}"
            if pod["is_pending"]
            else f"It took {took} from its creation until it ran"
        )
    sentences.append(waits_text(pod))
    if pod["ends_in_s"] is not None:
        sentences.append(f"{estimate_text(pod)}, going by {pod['estimate_basis']}")
    elif basis := pod["estimate_basis"]:
        sentences += [estimate_text(pod), f"There is no estimate of its end, since {basis}"]
    return [f"{each}." for each in sentences if each]
