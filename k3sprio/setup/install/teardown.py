"""Taking k3sprio out of the cluster and off the node, for an uninstall or a rollback."""

import shutil
import time
from contextlib import suppress

from k3sprio.admission.gates import lift_gates
from k3sprio.admission.registration import CLASSES, unregister
from k3sprio.admission.restoring import restore
from k3sprio.engine.loop import read_checkpoint
from k3sprio.health.publisher import conditions_patch
from k3sprio.health.remedies.cordoner import cordon_patch
from k3sprio.host.cgroup.tree import cgroup_of, container_cgroups
from k3sprio.host.memory.oom import OomScores
from k3sprio.kube.client import MERGE_PATCH, STRATEGIC_PATCH, Api, ApiError
from k3sprio.kube.nodes import LAST_DRAIN_ANNOTATION, NodeView, parse_node
from k3sprio.kube.states import clear_states, remove_node_state
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.workloads import Workload
from k3sprio.policy.oom import score_for_request
from k3sprio.setup import cluster
from k3sprio.setup.install.entries import remove_empty_folders, save_record
from k3sprio.setup.install.record import Installation, Record
from k3sprio.setup.install.shutdown import SHUTDOWN_UNIT
from k3sprio.setup.install.steps import Say
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import emptying, storage


def withdraw(machine: Machine, installation: Installation, say: Say) -> bool:
    """Stop the service and undo what it did. Returns whether the API server was reached."""
    say(f"stop {names.UNIT} and resume all batch work")
    if not machine.systemctl.try_stop(names.UNIT) and machine.is_active(names.UNIT):
        raise K3sprioError(f"{names.UNIT} does not stop. See: systemctl status {names.UNIT}")
    # Stopping the service has just armed this timer.
    machine.systemctl.try_stop(f"{names.LIFT_GATES_UNIT}.*")
    machine.systemctl.try_stop(SHUTDOWN_UNIT)
    machine.systemctl.try_reset_failed(names.UNIT)
    machine.release_restraints()
    return leave_cluster(machine, installation, say)


def leave_cluster(machine: Machine, installation: Installation, say: Say) -> bool:
    api, node_name = machine.api(installation.kubeconfig), installation.node_name
    try:
        cluster.reached(api)  # says nothing to a server that is not there
        say("remove the webhook")
        unregister(api)
        ran_s = read_checkpoint(machine.locate(names.CHECKPOINT_FILE)).ran_s
        for pod, _ in restore(api, ran_s, say).resized:
            _restore_oom_score(machine, pod)
        say("admit queued pods, and remove PriorityClasses that are not in use")
        lift_gates(api, force=True)
        clear_states(api, time.time(), node_name or None)
        in_use = cluster.classes_in_use(api)
        for name in {names.PRIORITY_CLASS, names.BATCH_CLASS} - in_use.keys():
            cluster.delete(api, f"{CLASSES}/{name}")
    except ApiError:
        return False
    with suppress(K3sprioError):
        remove_from_node(api, cluster.this_node(api, node_name))
    return True


def _restore_oom_score(machine: Machine, pod: Workload) -> None:
    """The kubelet worked it out from the lowered request, and a resize does not change it."""
    if cgroup := cgroup_of(pod, machine.cgroups):
        score = score_for_request(pod.ledger.memory_bytes, storage.memory_bytes(machine) or 0)
        scores = dict.fromkeys(container_cgroups(pod, cgroup).values(), score)
        OomScores(str(machine.locate("/proc"))).adjust(scores)


def forget(machine: Machine, record: Record) -> None:
    """The last step, after which there is nothing left to undo."""
    if machine.live:
        emptying.restore_pods_limit(machine)
        shutil.rmtree(machine.locate(names.RUN_DIR), ignore_errors=True)
    if machine.live and record.made_group:
        machine.succeeds("groupdel", names.GROUP)
    save_record(machine, None)
    remove_empty_folders(machine, record.made_folders)


def remove_from_node(api: Api, node_name: str) -> list[str]:
    """All that we have put there, once the service has stopped. Says what it did."""
    node = parse_node(api.get(NodeView(node_name).path))
    done = []
    remove_node_state(api, node)
    if node.cordon or node.cordon_unreadable or node.last_drain_at:
        ours = node.cordon is not None and node.cordon.ours and not node.cordon.overridden
        patch = cordon_patch(node, None, node.unschedulable and not ours)
        patch["metadata"]["annotations"][LAST_DRAIN_ANNOTATION] = None
        api.request("PATCH", node.path, patch, content_type=MERGE_PATCH)
        if ours and node.unschedulable:
            done.append(f"Uncordoned {node.name}")
    if node.our_types:
        patch = conditions_patch(node, {}, 0)
        api.request("PATCH", f"{node.path}/status", patch, content_type=STRATEGIC_PATCH)
        done.append(f"Removed the node conditions {', '.join(sorted(node.our_types))}")
    return done
