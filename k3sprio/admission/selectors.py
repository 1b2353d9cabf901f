"""The config's idea of a batch pod as CEL, so that the API server sends us no other pods.

It may let a pod too many through, since the webhook decides again, but never one too few.
"""

import json
import re
from collections.abc import Iterable

from k3sprio.config.settings import Config, Match
from k3sprio.kube import deadlines
from k3sprio.model import names
from k3sprio.model.ledger import BY_QUOTA
from k3sprio.model.workloads import Role

_CLASS = '(has(object.spec.priorityClassName) ? object.spec.priorityClassName : "")'
_PRIORITY = "(has(object.spec.priority) ? object.spec.priority : 0)"
_CRONJOB_CONTROLLER = "system:serviceaccount:kube-system:cronjob-controller"
_OWNED = "has(object.metadata.ownerReferences)"


def batch_pod(config: Config) -> str:
    """True if the pod's own label, a rule or its class makes it batch."""
    rules = (rule.match for rule in config.rules if rule.role is Role.BATCH and not rule.match.unit)
    unlabelled = " || ".join([f"{_CLASS} == {_text(names.BATCH_CLASS)}", *map(_match, rules)])
    return f"{_label(names.ROLE_LABEL, Role.BATCH)} || ({may_inherit()} && ({unlabelled}))"


def may_inherit() -> str:
    """True unless the pod's own label says that it is something else."""
    return (
        f"!({_label(names.ROLE_LABEL, Role.PRIORITY)} || {_label(names.ROLE_LABEL, Role.NORMAL)})"
    )


def may_inherit_from_owner() -> str:
    """True of a pod whose owner could make it batch. A condition cannot see the owner itself."""
    return f"{_OWNED} && {_CLASS} != {_text(names.PRIORITY_CLASS)}"


def resends_requests() -> str:
    """True of an update that changes the containers or the deadline of a pod with a ledger."""
    differs = "object.spec.{0} != oldObject.spec.{0}"
    optional = f"(has(object.spec.{{0}}) && has(oldObject.spec.{{0}}) && {differs})"
    fields = ("initContainers", "resources", deadlines.FIELD)
    changes = [differs.format("containers"), *map(optional.format, fields)]
    return f'{_ledger("oldObject")} != "" && ({" || ".join(changes)})'


def readies_or_preempts() -> str:
    """True if a pod is to lose our Ready condition, or to be preempted with requests to lend."""
    readies = (
        f"{_label(names.STATE_LABEL, 'paused')} && {_has_reason('oldObject', names.PAUSED_REASON)}"
        f" && !{_has_reason('object', names.PAUSED_REASON)}"
    )
    preempted = "PreemptionByScheduler"
    preempts = (
        f"{_ledger('oldObject')}.contains({_text(BY_QUOTA)}) && {_has_reason('object', preempted)}"
        f" && !{_has_reason('oldObject', preempted)}"
    )
    return f"({readies}) || ({preempts})"


def changes_deadline() -> str:
    return f'{_ledger("object")} != "" || {_ledger("oldObject")} != ""'


def replaces_job() -> str:
    """A finished Job's ledger is taken off, so one that is only cleaned up does not match."""
    return (
        f'request.userInfo.username == {_text(_CRONJOB_CONTROLLER)} && {_ledger("oldObject")} != ""'
    )


def _ledger(item: str) -> str:
    annotations, key = f"{item}.metadata.annotations", _text(names.LEDGER_ANNOTATION)
    return f'(has({annotations}) && {key} in {annotations} ? {annotations}[{key}] : "")'


def _has_reason(pod: str, reason: str) -> str:
    conditions = f"{pod}.status.conditions"
    matches = f"has(c.reason) && c.reason == {_text(reason)}"
    return f"(has({conditions}) && {conditions}.exists(c, {matches}))"


def _match(match: Match) -> str:
    terms = [_label(key, value) for key, value in match.labels.items()]
    if match.namespace:
        terms.append(_matches("request.namespace", match.namespace))
    if match.priority_class:
        terms.append(_matches(_CLASS, match.priority_class))
    if match.priority:
        terms.append(f"{_PRIORITY} >= {match.priority.min} && {_PRIORITY} <= {match.priority.max}")
    if match.owner:  # it may be anywhere in the chain, of which a condition sees only one link
        terms.append(_OWNED)
    return f"({' && '.join(terms)})"


def _label(key: str, pattern: str) -> str:
    labels, quoted_key = "object.metadata.labels", _text(key)
    value = _matches(f"{labels}[{quoted_key}]", [pattern])
    return f"(has({labels}) && {quoted_key} in {labels} && {value})"


def _matches(expression: str, globs: Iterable[str]) -> str:
    def translate(letter: re.Match[str]) -> str:
        return {"*": ".*", "?": "."}.get(letter[0]) or f"\\x{{{ord(letter[0]):x}}}"

    patterns = (re.sub(r"[^A-Za-z0-9_/-]", translate, glob) for glob in globs)
    return f"{expression}.matches({_text('^(' + '|'.join(patterns) + ')$')})"


def _text(text: str) -> str:
    return json.dumps(str(text), ensure_ascii=False)
