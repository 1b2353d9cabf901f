"""Planning grows in step with the pods of a crowded box. Calls are counted, since times vary."""

import cProfile

import pytest

from tests.fast.policy.crowds import FEW, MANY, crowded, decide


def calls(seen):
    with cProfile.Profile() as profile:
        decide(seen, and_tell=True)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("with_priority", [False, True])
def test_ten_times_the_pods_take_about_ten_times_the_calls(with_priority):
    few, many = (calls(crowded(count, with_priority=with_priority)) for count in (FEW, MANY))
    assert many <= 11 * few
