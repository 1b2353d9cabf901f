"""Why `plan` shows no pods for an object that looks as if it had some."""

from typing import Any

from k3sprio.kube import templates
from k3sprio.model.errors import quoted
from k3sprio.model.workloads import Json
from k3sprio.simulate.objects import Found

_POD_SIGNS = ("containers", "container", "image", "chart", "podTemplate")


def why_no_pods(owner: Json) -> str:
    """For the manifest of a controller that would make none."""
    if templates.is_suspended(owner) and not templates.awaits_kueue(owner):
        return "is suspended, so it is left out. To plan it, set suspend: false."
    return f"makes no pod, so it is left out. To plan it, raise {templates.count_key(owner)}."


def why_idle(owner: Json) -> str:
    """For a deployed controller of which no pod is in the files."""
    if owner["metadata"].get("ownerReferences") and owner["kind"] in ("ReplicaSet", "Job"):
        return ""  # its own controller speaks for it
    state = "deployed and suspended" if templates.is_suspended(owner) else "deployed"
    return (
        f"is {state}, and no pod of it that runs or waits is in the files, so it is left out. "
        "To plan it, give its manifest in its place."
    )


def unread_workload(found: Found) -> str:
    """A notice, if an object of a kind that is not read looks as if it made pods."""
    written: Any = found.document.data
    for step in found.place:
        written = written[step]
    if not _has_pod_sign([written.get("spec"), written.get("template")]):
        return ""
    metadata = written.get("metadata")
    name = isinstance(metadata, dict) and (metadata.get("name") or metadata.get("generateName"))
    return (
        f"{found.kind[:100]} {quoted(name or '')} may make pods, but plan cannot tell which, so it "
        "is left out. To plan them, give them as Pods or as a Job."
    )


def _has_pod_sign(value: Any) -> bool:
    if isinstance(value, dict):
        return any(key in _POD_SIGNS or _has_pod_sign(each) for key, each in value.items())
    return isinstance(value, list) and any(map(_has_pod_sign, value))
