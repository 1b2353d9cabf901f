"""Why `plan` shows no pods for an object that looks as if it had some."""

from typing import Any

from k3sprio.kube import templates
from k3sprio.kube.deadlines import is_active
from k3sprio.kube.metadata import texts
from k3sprio.model.errors import quoted
from k3sprio.model.workloads import Json
from k3sprio.simulate.objects import Found

# The annotations that decide whether an object is applied, and the values with which it is.
_HOOKS = {
    "helm.sh/hook": ("pre-install", "post-install", "pre-upgrade", "post-upgrade"),
    "argocd.argoproj.io/hook": ("PreSync", "Sync", "PostSync"),
    "config.kubernetes.io/local-config": ("false",),
}
_POD_SIGNS = ("containers", "container", "image", "chart", "podTemplate")


def why_not_applied(manifest: Json) -> str:
    """For what a tool prints with the rest, and does not apply with it."""
    annotations = texts(manifest["metadata"].get("annotations"))
    for key, applied in _HOOKS.items():
        hooks = {each.strip() for each in annotations.get(key, "").split(",")} - {""}
        if hooks and hooks.isdisjoint(applied):
            return f"has {key}: {annotations[key][:60]}, so an install leaves it out, as plan does."
    return ""


def hook_remark(manifest: Json) -> str:
    annotations = texts(manifest["metadata"].get("annotations"))
    if not any(annotations.get(key, "Sync") not in ("Sync", "false") for key in _HOOKS):
        return ""
    return (
        "is a hook, which runs before or after the rest but is planned beside it. "
        "To leave hooks out, give helm template --no-hooks."
    )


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


def has_ended(job: Json) -> bool:
    return not (is_active(job) or templates.is_suspended(job))


def unread_workload(found: Found) -> str:
    """A notice, if an object of a kind that is not read looks as if it made pods."""
    if not _has_pod_sign([found.item.get("spec"), found.item.get("template")]):
        return ""
    return (
        f"{found.kind[:100]} {quoted(found.name)} may make pods, but plan cannot tell which, so it "
        "is left out. To plan them, give them as Pods or as a Job."
    )


def _has_pod_sign(value: Any) -> bool:
    if isinstance(value, dict):
        return any(key in _POD_SIGNS or _has_pod_sign(each) for key, each in value.items())
    return isinstance(value, list) and any(map(_has_pod_sign, value))
