"""What in the files would drain or reboot the node under a running Job."""

from collections.abc import Iterable, Iterator

from k3sprio.kube.upgraders import PLAN_KIND, kured_hazards, plan_hazards
from k3sprio.simulate.objects import Found

_HAZARDS = {"DaemonSet": kured_hazards, PLAN_KIND: plan_hazards}


def reboot_notices(objects: Iterable[Found]) -> Iterator[str]:
    for found in objects:
        if hazards := _HAZARDS.get(found.kind):
            yield from map(" ".join, hazards(found.item))
