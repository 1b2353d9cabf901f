"""A real Kubernetes node in QEMU, for tests.

    def test_batch_is_paused(lab, ns):
        lab.swap_on()
        lab.service.start()
        batch = ns.start(pods.batch("batch", annotations={"k3sprio.io/on-priority": "pause"}))
        ns.start(pods.priority("urgent"))
        wait_for(batch.is_frozen, 30, "the pause")

`lab` is a clean box for a module, with no swap, and the work tree's k3sprio stopped. `ns` is a
namespace for one test. `any_lab` is in no known state, so begin with its `fresh_disk()`. For
another kind of box, set `pytestmark = pytest.mark.variant(...)` with fields of `Variant`.

Between modules the lab removes pods, namespaces, swap, cordons, node conditions and all that
k3sprio keeps. A test that changes anything else undoes it, or calls `lab.spoil()`.

There is no registry. The one image has BusyBox and the program in ../workloads/work.c.
"""

from . import pods
from .settings import Variant
from .waiting import holds, wait_for

__all__ = ["Variant", "holds", "pods", "wait_for"]
