"""Samples, and how the benchmarks show them."""

import os
import statistics
from collections import defaultdict

ROUNDS = int(os.environ.get("K3SPRIO_BENCH_ROUNDS", "3"))
BAR_COLUMNS = 30


class Samples(defaultdict):
    """One measure's values, by set-up. The first set-up is the one that the others are held to."""

    def __init__(self, title, unit):
        super().__init__(list)
        self.title, self.unit = title, unit

    def median(self, setup):
        return statistics.median(self[setup])

    def ratio(self, setup):
        return self.median(setup) / self.median(next(iter(self)))

    def show(self):
        print(f"\n{self.title} ({self.unit}): median, range, samples, ratio")
        longest, first = max(map(self.median, self)) or 1, self.median(next(iter(self)))
        for setup, values in self.items():
            median, spread = self.median(setup), f"{min(values):.4g} to {max(values):.4g}"
            bar = "█" * round(BAR_COLUMNS * median / longest)
            ratio = f"{median / first:.3f}" if first else ""
            figures = f"{median:8.4g}  {spread:18} {len(values):3} {ratio:>7}"
            print(f"  {setup:24}{figures}  {bar}")
