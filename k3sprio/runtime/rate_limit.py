"""A token bucket for each of many keys."""

import math


class RateLimit:
    """A key may act `burst` times at once, and from then on once in each period."""

    def __init__(self, burst: int, period_s: float) -> None:
        self._burst, self._period_s = burst, period_s
        self._full_s: dict[str, float] = {}  # when each bucket is full again

    def allowed_from_s(self, key: str) -> float:
        return self._full_s.get(key, -math.inf) - (self._burst - 1) * self._period_s

    def spend(self, key: str, now_s: float) -> None:
        self._full_s = {each: full_s for each, full_s in self._full_s.items() if full_s > now_s}
        self._full_s[key] = self._full_s.get(key, now_s) + self._period_s
