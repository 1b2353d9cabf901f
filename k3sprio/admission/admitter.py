"""The webhook as the service runs it: its listener, its registration, and how it is doing."""

import logging
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from k3sprio.admission import certificate, webhook
from k3sprio.admission.lookups import CoalescingReader
from k3sprio.admission.patches import Patch
from k3sprio.admission.registration import TIMEOUT_S, Registration, webhook_configuration
from k3sprio.admission.updates import Updates
from k3sprio.config.settings import Config
from k3sprio.kube.client import Api, ApiError
from k3sprio.model import names
from k3sprio.model.plans import Decision, Plan
from k3sprio.model.workloads import Json, Kind, Phase, Role, Workload
from k3sprio.policy.roles import settings_of

_CERTIFICATE = "webhook.pem"
_RESTART_FOR_PORT = "webhook.port has changed. To apply it, run: sudo systemctl restart k3sprio"
_NOT_QUEUED = "so new batch pods are not queued"
log = logging.getLogger(__name__)

_NAMED = 3


class Admitter:
    """Without it, batch pods are still adopted and restrained, so no failure here is fatal."""

    def __init__(
        self,
        api: Api,
        config: Callable[[], Config],
        peers: Callable[[], int],
        usable_swap_bytes: Callable[[], int],
        from_cache: Callable[[Workload], Workload | None] = lambda _: None,
    ) -> None:
        """`from_cache` completes a pod as the watches have it, if they know enough."""
        self._from_cache = from_cache
        self.misses = Misses()
        self._api, self._config, self._peers = api, config, peers
        self._usable_swap_bytes = usable_swap_bytes
        self._reader = CoalescingReader(api, TIMEOUT_S)
        self._turn, self._updates = threading.Lock(), Updates()
        self._server: webhook.WebhookServer | None = None
        self._registration: Registration | None = None
        self._port = config().webhook.port
        self._trouble = ""
        self._had_peers = False

    def start(self) -> None:
        identity = self._listen()
        configuration = partial(self._configuration, identity) if identity else None
        self._registration = Registration(self._api, configuration)
        self._registration.start()

    def refresh(self) -> None:
        """Register the webhook again, as the config now has it."""
        if self._registration:
            self._registration.refresh()

    def note(self, plan: Plan) -> None:
        had_peers, self._had_peers = self._had_peers, bool(self._peers())
        if not self._had_peers:
            self.misses.note(plan)
            if had_peers:  # the node that left may have had the webhook
                self.refresh()

    def troubles(self) -> list[str]:
        moved = self._server and self._config().webhook.port != self._port
        troubles = (
            self._trouble,
            self._registration.trouble if self._registration else "",
            _RESTART_FOR_PORT if moved else "",
        )
        return list(filter(None, troubles))

    def figures(self) -> Json:
        calls = self._server.calls if self._server else 0
        return {"webhook_calls": calls, "webhook_missed": self.misses.count}

    def patch_for(self, request: Json) -> Patch:
        """New pods take turns: however many wait, they are one thread's work beside the loop."""
        if request["operation"] != "CREATE":  # it takes no lookup
            return self._updates.review(request, time.monotonic())
        arrived_s = webhook.ARRIVED_S.get(time.monotonic())
        if self._peers() or (self._turn.locked() and self._is_not_batch(request)):
            return []
        if not self._turn.acquire(timeout=TIMEOUT_S):
            raise ApiError(0, f"it waited behind other pods for the whole timeout of {TIMEOUT_S} s")
        try:
            self._reader.serve(arrived_s, request["object"]["metadata"].get("ownerReferences", []))
            swap_bytes = self._reader.share("swap", self._usable_swap_bytes)
            return webhook.mutate(self._reader, request, self._config(), swap_bytes)
        finally:
            self._turn.release()

    def _is_not_batch(self, request: Json) -> bool:
        """Other pods come here for their owners' sake, and must not wait behind a burst."""
        if names.ROLE_LABEL in (request["object"]["metadata"].get("labels") or {}):
            return False
        pod = self._from_cache(webhook.workload_in(request))
        return pod is not None and settings_of(pod, self._config()).role is not Role.BATCH

    def _listen(self) -> certificate.Identity | None:
        try:
            identity = _identity()
        except (OSError, subprocess.SubprocessError) as error:
            self._trouble = (
                f"The webhook has no certificate ({error}), {_NOT_QUEUED}. "
                "See journalctl -u k3sprio for the cause, and restart."
            )
            return None
        try:
            self._server = webhook.WebhookServer(
                self._port, identity.tls, identity.secret_path, self.patch_for
            )
        except OSError as error:
            self._trouble = (
                f"The webhook cannot listen on port {self._port} ({error.strerror or error}), "
                f"{_NOT_QUEUED}. Change webhook.port, and restart."
            )
            return None
        self._server.start()
        return identity

    def _configuration(self, identity: certificate.Identity) -> Json:
        url = f"https://127.0.0.1:{self._port}{identity.secret_path}"
        return webhook_configuration(self._config(), url, identity.certificate)


def _identity() -> certificate.Identity:
    try:
        names.STATE_DIR.mkdir(exist_ok=True)
        return certificate.load_or_create(names.STATE_DIR / _CERTIFICATE)
    except OSError:  # the disk is full, or read-only
        return certificate.load_or_create(names.RUN_DIR / _CERTIFICATE)


class Misses:
    """Batch pods that were created without the webhook. The API server tells nobody of them."""

    def __init__(self) -> None:
        self.count = 0
        self.notice = ""
        self._known: set[str] = set()
        self._unadopted: list[str] = []

    def note(self, plan: Plan) -> None:
        """A pod is judged at first sight: one that is made batch later has missed nothing."""
        pods = plan.decisions
        new = [uid for uid in pods if uid not in self._known and _lacks_admission(pods[uid])]
        self._known = set(pods)
        self.count += len(new)
        if new:
            log.warning("%s", _tell([pods[uid] for uid in new]))
        self._unadopted = [
            uid for uid in (*self._unadopted, *new) if uid in pods and _lacks_admission(pods[uid])
        ]
        self.notice = _tell([pods[uid] for uid in self._unadopted]) if self._unadopted else ""


def _lacks_admission(decision: Decision) -> bool:
    pod = decision.workload
    sent = pod.kind is Kind.POD and not pod.static and pod.namespace != names.SYSTEM_NAMESPACE
    batch = decision.settings.role is Role.BATCH
    return sent and batch and not pod.has_ledger and pod.phase is not Phase.FINISHED


def _tell(missed: Sequence[Decision]) -> str:
    titles = ", ".join(each.workload.title for each in missed[:_NAMED])
    more = f" and {len(missed) - _NAMED} more" if len(missed) > _NAMED else ""
    pods = "1 batch pod" if len(missed) == 1 else f"{len(missed)} batch pods"
    return (
        f"{pods} missed the webhook and skipped the queue: {titles}{more}. The service was not "
        "running, or did not answer in time. Requests are lowered once a pod runs, where they "
        "can be; recreate a pod to queue it."
    )
