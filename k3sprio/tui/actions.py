"""What an operator can do to a workload, with a question first where it matters."""

from collections.abc import Callable
from typing import Any

from textual.app import App

from k3sprio.model.errors import K3sprioError
from k3sprio.model.printing import printable
from k3sprio.model.quantities import duration_text
from k3sprio.model.reasons import Reason
from k3sprio.model.status import WorkloadStatus
from k3sprio.render.status import workload_title
from k3sprio.tui.background import in_thread, start
from k3sprio.tui.dialogs import Confirm
from k3sprio.tui.source import Source

FREE_RUN_S = 600
_BY_HAND = (Reason.PAUSED_BY_HAND, Reason.RESUMED_BY_HAND)
_CONSEQUENCE = "Priority work may be slowed, and memory may run short."


def ask_to_pause(app: App[Any], source: Source, pod: WorkloadStatus) -> None:
    question = None  # the service refuses other roles, and says why
    if pod["role"] == "batch":
        question = Confirm(
            f"Pause {workload_title(pod)}?", "It stays paused until someone resumes it."
        )
    _send(app, question, lambda: source.service.pause(pod["uid"]))


def ask_to_resume(app: App[Any], source: Source, pod: WorkloadStatus) -> None:
    """Undoing a pause by hand is harmless. Overruling the policy is not."""
    if pod["action"] == "none" or pod["reason"] in _BY_HAND:
        _send(app, None, lambda: source.service.resume(pod["uid"]))
        return
    question = Confirm(
        f"Let {workload_title(pod)} run freely for {duration_text(FREE_RUN_S)}?",
        f"{pod['message']}. {_CONSEQUENCE}",
    )
    _send(app, question, lambda: source.service.resume(pod["uid"], FREE_RUN_S))


def ask_to_promote(app: App[Any], source: Source, pod: WorkloadStatus) -> None:
    question = Confirm(
        f"Move {workload_title(pod)} to the front of the queue?",
        "It still waits for room, and yields to priority work.",
    )
    _send(app, question, lambda: source.service.promote(pod["uid"]))


def ask_to_release(app: App[Any], source: Source) -> None:
    question = Confirm(
        f"Let all batch work run freely for {duration_text(FREE_RUN_S)}?",
        f"This also ends every pause by hand. {_CONSEQUENCE}",
    )
    _send(app, question, lambda: source.service.release(FREE_RUN_S))


def _send(app: App[Any], question: Confirm | None, send: Callable[[], str]) -> None:
    async def carry_out() -> None:
        if question and not await app.push_screen_wait(question):
            return
        try:
            app.notify(printable(await in_thread(send)), markup=False)
        except K3sprioError as error:
            app.notify(printable(str(error)), severity="error", timeout=10, markup=False)

    start(app, carry_out)
