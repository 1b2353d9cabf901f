"""Slow calls, kept off the screen's thread."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar, cast

from textual.dom import DOMNode

_Result = TypeVar("_Result")


async def in_thread(call: Callable[[], _Result]) -> _Result:
    """Unlike an executor's thread, this one cannot keep `q` waiting for a hung service."""
    future: Future[_Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, name="dashboard-io", daemon=True).start()
    return await asyncio.wrap_future(future)


def start(owner: DOMNode, task: Callable[[], Awaitable[None]], *, exclusive: bool = False) -> None:
    """Run a task that ends with its owner. An exclusive one cancels its forerunner."""
    # Given a coroutine instead, a worker that is cancelled before it starts would leave a warning.
    owner.run_worker(cast(Callable[[], None], task), exclusive=exclusive)
