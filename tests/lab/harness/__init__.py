"""A real Kubernetes node in QEMU, for tests. See docs/lab.md."""

from . import pods
from .settings import Variant
from .waiting import holds, wait_for

__all__ = ["Variant", "holds", "pods", "wait_for"]
