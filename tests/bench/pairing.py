"""Arms that take turns on the lab's node, and figures that compare them within each round.

The emulator's speed drifts, so a value is only held against one from a neighbouring window.
"""

import math
import os
import statistics
from operator import ge, le

from tests.bench.measuring import Samples

IDLE, STOCK, NEVER, OURS = "idle node", "stock", "stock, Never", "k3sprio"
ROUNDS = int(os.environ.get("K3SPRIO_BENCH_ROUNDS", "2"))


def alternate(lab, arms, rounds=ROUNDS, config=None):
    """Yields the arm of each window, with the service running only in k3sprio's.

    A round begins with the arm that ended the last one. That rotates the order and spares a switch.
    """
    arms, running = list(arms), False
    try:
        for number in range(1, rounds + 1):
            for arm in arms:
                if arm == OURS and not running:
                    lab.service.start(config)
                elif arm != OURS and running:
                    lab.service.withdraw()
                running = arm == OURS
                print(f"\nRound {number} of {rounds}: {arm}", flush=True)
                yield arm
            arms.insert(0, arms.pop())
    finally:
        if running:
            lab.service.withdraw()


class Figure(Samples):
    """One measure. Each arm adds to it once in a round."""

    def __init__(self, title, unit):
        super().__init__(title, unit)
        self.rounds = {}

    def add(self, arm, *values):
        self[arm] += values
        self.rounds.setdefault(arm, []).append(values)
        listed = ", ".join(map(_number, values))
        print(f"  {self.title}, {arm}: {listed} {self.unit}", flush=True)

    def compare(self, baseline, arm=OURS, **target):
        """Prints each of the arm's values over the baseline's median in the same round."""
        pairs = zip(self.rounds[arm], map(statistics.median, self.rounds[baseline]), strict=True)
        ratios = [_ratio(value, base) for values, base in pairs for value in values]
        report(f"{self.title}, {arm} against {baseline}", ratios, "times", **target)

    def report(self, arm=OURS, **target):
        report(f"{self.title}, {arm}", self[arm], self.unit, **target)


def report(title, values, unit, at_most=None, at_least=None):
    """Prints the median with its spread, beside its target. To miss that is no failure."""
    median = statistics.median(values)
    spread = f"{_number(min(values))} to {_number(max(values))}, {len(values)} samples"
    line = f"FIGURE {title}: {_number(median)} {unit} ({spread if values[1:] else 'one sample'})"
    for words, meets, target in (("at most", le, at_most), ("at least", ge, at_least)):
        if target is not None:
            line += f"; target {words} {target}: {'met' if meets(median, target) else 'MISSED'}"
    print(line, flush=True)


def _ratio(value, base):
    if base:
        return value / base
    return math.inf if value else 1


def _number(value):
    return f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"
