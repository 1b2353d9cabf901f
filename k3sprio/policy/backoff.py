"""How long things must last, so that nothing flaps and swapping is worth its cost."""

from k3sprio.model.plans import Backoff, Gaps, SwapIn
from k3sprio.model.quantities import MIB
from k3sprio.policy.values import Case, PoolHold, Scene, SwapGuard

SLOW_SWAP_BYTES_PER_S = 50 * MIB  # cheap flash
_PROGRESS_BYTES, _PROGRESS_WITHIN_S = 8 * MIB, 15  # any slower, and its way back has ended
_SHORT_GAPS = 2  # in a row, before the next is expected to be short too
_LONGER_GAP_PERCENT = 150


def since(began_s: float | None, now_s: float, *, lasting: bool) -> float | None:
    """When something that may still last began."""
    if not lasting:
        return None
    return now_s if began_s is None else began_s


def lasted(since_s: float | None, now_s: float, patience_s: float) -> bool:
    return since_s is not None and now_s - since_s >= patience_s


def held(free: Backoff, now_s: float, *, soon_s: float, least_s: float, most_s: float) -> Backoff:
    """A hold that comes soon after the last one ended lasts twice as long."""
    again = now_s - free.since_s < soon_s
    return Backoff(now_s, max(least_s, min(2 * free.rest_s, most_s) if again else 0))


def freed(spell: Backoff, now_s: float) -> Backoff:
    return Backoff(now_s, spell.rest_s)


def moving_s(case: Case) -> float:
    """How long it may take to move its memory in, and as much out to make room."""
    return 2 * case.footprint_bytes / SLOW_SWAP_BYTES_PER_S


def is_returning(
    case: Case, now_s: float, hold: PoolHold | None = None, guard: SwapGuard | None = None
) -> bool:
    """Whether its memory is still on the way back from swap. By default, as of the last plan."""
    pool, swap = hold or case.track, guard or case.track
    freed_s = max(pool.memory_spell.since_s, swap.guard_spell.since_s)
    progresses = not lasted(case.track.swap_in.at_s, now_s, _PROGRESS_WITHIN_S)
    return not (pool.memory_hold or swap.guard) and (now_s - freed_s < moving_s(case) or progresses)


def watch_swap_in(case: Case, now_s: float) -> SwapIn:
    """A disk may be slower than any estimate. Only a new low counts, so thrashing does not."""
    left_bytes, last = case.usage.swap_bytes, case.track.swap_in
    if not is_returning(case, now_s):
        return SwapIn(left_bytes)
    return SwapIn(left_bytes, now_s) if left_bytes <= last.left_bytes - _PROGRESS_BYTES else last


def watch_gaps(gaps: Gaps, now_s: float, *, fits: bool) -> Gaps:
    if fits or gaps.since_s is None:
        return Gaps(since(gaps.since_s, now_s, lasting=fits), gaps.lengths_s)
    return Gaps(None, (*gaps.lengths_s, now_s - gaps.since_s)[-_SHORT_GAPS:])


def gaps_are_short(case: Case, gaps: Gaps, scene: Scene) -> bool:
    """Whether this gap, like those before it, may end with less than half its memory back."""
    bytes_per_s = scene.node.swap.reclaim_bytes_per_s  # a guess could waste gaps that are of use
    if len(gaps.lengths_s) < _SHORT_GAPS or not bytes_per_s:
        return False
    longest_s = max(gaps.lengths_s)
    is_longer = lasted(gaps.since_s, scene.now_s, longest_s * _LONGER_GAP_PERCENT / 100)
    return 2 * longest_s * bytes_per_s < case.usage.swap_bytes and not is_longer
