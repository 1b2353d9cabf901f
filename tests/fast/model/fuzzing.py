"""What the fuzz tests share. They are seeded, so a failure repeats."""

import copy

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples=100):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


_SCALARS = st.sampled_from(
    [None, True, False, 0, -1, 3, 1.5, 10**30, "", "x", "1Gi", "1e99", "-5", "batch", "\x1b[2J"]
)
_KEYS = st.sampled_from(["name", "kind", "cpu", "memory", "requests", "items", "spec", "a/b"])
json_values = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=4,
)


def slots(data):
    """Every (container, key) in a JSON value."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from slots(data[key])


@st.composite
def damaged(draw, original):
    """A copy with one value, anywhere in it, removed or replaced."""
    data = copy.deepcopy(original)
    places = list(slots(data))
    holder, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 4)):
        holder[key] = draw(json_values)
    else:
        del holder[key]
    return data
