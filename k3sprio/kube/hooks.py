"""A pod's preStop hooks, which are kept since the API server is gone when a shutdown needs them."""

from collections.abc import Iterable, Iterator

from k3sprio.model.ledger import Block
from k3sprio.model.workloads import Json, PreStopHook

_DEFAULT_GRACE_S = 30


def read_pre_stop_hooks(spec: Json, status: Json, blocks: Iterable[Block]) -> Iterator[PreStopHook]:
    for block in blocks:
        if action := (block.holder.get("lifecycle") or {}).get("preStop"):
            container = {"name": block.name, "lifecycle": {"preStop": action}}
            container["ports"] = block.holder.get("ports") or []
            grace_s = spec.get("terminationGracePeriodSeconds")
            grace_s = _DEFAULT_GRACE_S if grace_s is None else int(grace_s)
            yield PreStopHook(container, str(status.get("podIP") or ""), grace_s)
