"""How long a priority pod waits for something that a paused batch pod holds.

Stock Kubernetes does not run the two together, so there is no other arm.
"""

import pytest

from tests.bench.pairing import report
from tests.lab import blocking

TARGETS_S = {"file lock": 6.8, "database row": 7.2, "batch server": 8.3}
GIVE_UP_S = 60


@pytest.fixture(scope="module", autouse=True)
def node(lab):
    lab.swap_on()
    lab.service.start()
    blocking.start_database(lab.namespace())


@pytest.mark.parametrize("case", blocking.CASES, ids=lambda case: case.replace(" ", "_"))
def test_waiting_for_a_holder(ns, case):
    holder = blocking.start_holder(ns, case)
    waited_s = blocking.waited_s(blocking.start_waiter(ns, case, holder), GIVE_UP_S)
    print()
    report(f"A priority pod waits for a {case}", [waited_s], "s", at_most=TARGETS_S[case])
    assert (holder.phase(), holder.restarts()) == ("Running", 0)
