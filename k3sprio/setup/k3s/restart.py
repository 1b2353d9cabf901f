"""Restarting k3s, and making sure that the node has come back."""

from collections.abc import Callable
from dataclasses import dataclass

from k3sprio.kube.client import Api, ApiError
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import human_duration
from k3sprio.setup import cluster
from k3sprio.setup.k3s.kubelet import SwapSettings
from k3sprio.setup.machine import Machine

_POLL_S = 1.0
_MOST_STARTS = 4  # a unit that systemd has had to start this often will not settle
# The old kubelet's last, and two new. A kubelet sends its first before it has reported its own
# Ready condition, and before the parts that can still stop it have started.
_HEARTBEATS = 3


@dataclass(frozen=True, slots=True)
class Target:
    """The node that has to come back."""

    unit: str
    api: Api
    node_name: str  # may be empty
    timeout_s: float


def wait_until(machine: Machine, obstacle: Callable[[], str], timeout_s: float) -> str:
    """Wait until there is no obstacle. Returns the last one if time runs out."""
    deadline_s = machine.now_s() + timeout_s
    while True:
        try:
            found = obstacle()
        except ApiError as error:
            found = str(error)
        if not found or machine.now_s() >= deadline_s:
            return found
        machine.sleep(_POLL_S)


def restart_and_verify(machine: Machine, target: Target, swap_behavior: str | None) -> None:
    """Raises if the node does not return, or returns with other settings than those written."""
    unit, api = target.unit, target.api
    old_run = machine.unit_state(unit)["InvocationID"]
    heartbeats: dict[str, set[str]] = {}  # by run of the unit

    def failure(what: str) -> K3sprioError:
        return K3sprioError(f"{unit} {what}. Its log says why: journalctl -u {unit}")

    def obstacle() -> str:
        state = machine.unit_state(unit)
        if (run := state["InvocationID"]) in ("", old_run):
            return "it has not started"
        seen = heartbeats.setdefault(run, set())
        if len(heartbeats) >= _MOST_STARTS or state["ActiveState"] == "failed":
            raise failure("keeps failing")
        if state["ActiveState"] != "active":
            return f"it is {state['ActiveState']}"
        node = cluster.this_node(api, target.node_name)
        seen.add(cluster.last_heartbeat(api, node))
        if len(seen) < _HEARTBEATS:
            return "the kubelet has not reported"
        return "" if cluster.is_ready(api, node) else f"the node {node} is not Ready"

    machine.systemctl.try_reset_failed(unit)
    # k3s's unit has no start timeout, so a blocking restart could wait for ever.
    machine.systemctl.restart(unit, block=False)
    if found := wait_until(machine, obstacle, target.timeout_s):
        raise failure(f"did not come back within {human_duration(target.timeout_s)}: {found}")
    if swap_behavior and (config := cluster.live_kubelet_config(api, target.node_name)):
        fail_swap_on, behavior = SwapSettings.of(config)
        if fail_swap_on or behavior != swap_behavior:
            live = f"failSwapOn={str(fail_swap_on).lower()} and swapBehavior={behavior}"
            raise failure(f"came back with {live}, which is not what was written")
