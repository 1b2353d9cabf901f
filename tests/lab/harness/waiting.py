"""Waiting on conditions."""

import time

POLL_S = 0.2


def wait_for(condition, timeout_s, what, poll_s=POLL_S):
    """Return the first true result of `condition()`. An OSError counts as "not yet"."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if result := condition():
                return result
        except OSError as error:
            result = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s} s for {what}; last saw {result!r}")
        time.sleep(poll_s)


def holds(condition, duration_s, what, poll_s=0.5):
    """Fail as soon as `condition()` is false within the next `duration_s`."""
    began = time.monotonic()
    while (elapsed_s := time.monotonic() - began) < duration_s:
        if not condition():
            raise AssertionError(f"no longer true after {elapsed_s:.1f} s: {what}")
        time.sleep(poll_s)
