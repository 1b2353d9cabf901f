"""Our PriorityClasses and webhook in the API, put back if anybody removes them."""

import base64
from collections.abc import Callable
from functools import partial

from k3sprio.admission import selectors
from k3sprio.config.settings import Config
from k3sprio.kube.client import APPLY_PATCH, Api, ApiError
from k3sprio.kube.informer import Informer
from k3sprio.kube.workqueue import WorkQueue
from k3sprio.model import names
from k3sprio.model.workloads import Json, Role

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_WEBHOOK = f"{WEBHOOKS}/{names.WEBHOOK_CONFIGURATION}"
# A Job waits for each batch of its pods, so a patient API server slows a burst to our pace. It
# gives a whole creation 34 s. A service that is down refuses at once, and a hung one is killed.
TIMEOUT_S = 25
_STATUS_TIMEOUT_S = 5  # the kubelet writes the status of one pod at a time
_MOST_TAKEOVERS = 3
_LABELS = {"app.kubernetes.io/managed-by": "k3sprio"}
_CLASS_VALUES = {names.PRIORITY_CLASS: names.PRIORITY_CLASS_VALUE, names.BATCH_CLASS: 0}


def priority_class(name: str) -> Json:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name, "labels": _LABELS},
        "value": _CLASS_VALUES[name],
        "preemptionPolicy": "Never",
        "description": f"Gives a pod the {name.removeprefix('k3sprio-')} role in k3sprio.",
    }


def webhook_configuration(config: Config, url: str, certificate: bytes) -> Json:
    def webhook(
        name: str, operation: str, condition: str, *namespaces: Json, of: str = "pods"
    ) -> Json:
        not_system = _selects("kubernetes.io/metadata.name", "NotIn", names.SYSTEM_NAMESPACE)
        rule = {
            "apiGroups": ["batch" if of == "jobs" else ""],
            "apiVersions": ["v1"],
            "resources": [of],
        }
        return {
            "name": f"{name}.k3sprio.io",
            "clientConfig": {
                "url": url,
                "caBundle": base64.b64encode(certificate).decode(),
            },
            "rules": [{**rule, "operations": [operation], "scope": "Namespaced"}],
            "namespaceSelector": {"matchExpressions": [not_system, *namespaces]},
            "matchConditions": [{"name": "batch", "expression": condition}],
            "failurePolicy": "Ignore",
            "timeoutSeconds": _STATUS_TIMEOUT_S if of == "pods/status" else TIMEOUT_S,
            "sideEffects": "None",
            "reinvocationPolicy": "IfNeeded",  # another webhook may add a sidecar after us
            "admissionReviewVersions": ["v1"],
        }

    # A condition cannot see the namespace's labels, so those take a webhook of their own.
    by_pod = selectors.batch_pod(config)
    by_namespace = f"{selectors.may_inherit()} && !({by_pod})"
    by_owner = f"{selectors.may_inherit_from_owner()} && {by_namespace}"
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": names.WEBHOOK_CONFIGURATION, "labels": _LABELS},
        "webhooks": [
            webhook("pods", "CREATE", by_pod),
            webhook(
                "namespaces", "CREATE", by_namespace, _selects(names.ROLE_LABEL, "In", Role.BATCH)
            ),
            webhook("owners", "CREATE", by_owner, _selects(names.ROLE_LABEL, "NotIn", Role.BATCH)),
            webhook("updates", "UPDATE", selectors.resends_requests()),
            webhook("statuses", "UPDATE", selectors.readies_or_preempts(), of="pods/status"),
            webhook("deadlines", "UPDATE", selectors.changes_deadline(), of="jobs"),
            webhook("replacements", "DELETE", selectors.replaces_job(), of="jobs"),
        ],
    }


def _selects(key: str, operator: str, value: str) -> Json:
    return {"key": key, "operator": operator, "values": [value]}


def unregister(api: Api) -> bool:
    """Remove the webhook, and say whether it was there. The classes may be in use, and stay."""
    try:
        api.request("DELETE", _WEBHOOK)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True


class Registration:
    """A webhook with another certificate is another install's, or an old one of ours.

    It is replaced a few times only, or two installs would overwrite each other without end.
    """

    def __init__(self, api: Api, configuration: Callable[[], Json] | None) -> None:
        """With no configuration there is no webhook to call, and only the classes are kept."""
        self._api, self._configuration = api, configuration
        self._trouble = ""
        self._takeovers = 0
        self._applied: tuple[Json, list[Json]] = {}, []  # what we sent, and what was stored of it
        self._queue = WorkQueue("registration")
        ours = {"fieldSelector": f"metadata.name={names.WEBHOOK_CONFIGURATION}"}
        self._classes = Informer(
            api, CLASSES, lambda c: str(c["metadata"]["name"]), self._check_classes
        )
        self._webhook = Informer(
            api, WEBHOOKS, lambda w: w.get("webhooks", []), self._check_webhook, ours
        )

    @property
    def trouble(self) -> str:
        for watch in (self._webhook.watch, self._classes.watch):
            if watch.answered and watch.trouble:  # an API that is away is the view's to tell of
                return f"k3sprio cannot watch its webhook and PriorityClasses: {watch.trouble}"
        return self._trouble

    def start(self) -> None:
        self._classes.watch.start()
        self._webhook.watch.start()

    def refresh(self) -> None:
        self._takeovers, self._applied = 0, ({}, [])
        self._check_webhook()

    def _check_webhook(self) -> None:
        self._queue.add("webhook", self._apply_webhook)

    def _check_classes(self) -> None:
        for name in _CLASS_VALUES.keys() - set(self._classes.items()):
            self._queue.add(name, partial(self._api.request, "POST", CLASSES, priority_class(name)))

    def _apply_webhook(self) -> None:
        body = self._configuration() if self._configuration else {}
        stored = [hook for hooks in self._webhook.items() for hook in hooks]
        if (body, stored) == self._applied:
            # Answering the echo of our own write could overwrite another's that has followed it.
            self._trouble = ""
            return
        foreign = bool(_certificates(stored) - _certificates(body.get("webhooks", [])))
        if foreign and self._takeovers >= _MOST_TAKEOVERS:
            self._trouble = (
                "Another install of k3sprio keeps registering its own webhook in this cluster, so "
                "this one has stopped trying, and queues no new pods. Uninstall one of the two; "
                "to try again, run: sudo systemctl reload k3sprio"
            )
            return
        query = {"fieldManager": "k3sprio", "force": "true"}
        try:
            if body:
                answer = self._api.request(
                    "PATCH", _WEBHOOK, body, content_type=APPLY_PATCH, query=query
                )
                self._applied = body, answer["webhooks"]
            else:
                unregister(self._api)
        except ApiError as error:
            self._trouble = f"The webhook is not registered: {error}" if error.status else ""
            raise
        self._takeovers += foreign
        self._trouble = ""


def _certificates(webhooks: list[Json]) -> set[str]:
    return {hook["clientConfig"].get("caBundle", "") for hook in webhooks}
