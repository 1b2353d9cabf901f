"""Installing and uninstalling on a node that runs: order, restarts, rollback, interruptions."""

import errno
import itertools

import pytest

from k3sprio.setup.install import entries, steps
from tests.fast.setup.nodes import (
    CONFIG,
    MAPPING,
    OURS,
    SWAP_FILE,
    SWAPS_HEAD,
    UNIT,
    PowerCut,
    contents,
    lay_out,
    pod,
)

RESTART = "systemctl restart --no-block k3s.service"
RELOAD = "systemctl daemon-reload"
START = "systemctl restart k3sprio.service"
LIMITED = "--swap-behavior", "LimitedSwap"  # which a stock kubelet has to be restarted for


def in_order(log, *wanted):
    rest = iter(log)
    return all(any(text in line for line in rest) for text in wanted)


@pytest.fixture
def installed(node, k3sprio):
    world = node()
    world.as_found = contents(world.root)
    assert k3sprio("install", "--yes").code == 0
    world.log.clear()
    return world


def test_the_last_words_point_to_suggest(node, k3sprio):
    node()
    assert k3sprio("install", "--yes").out.endswith("k3sprio suggest\n")


def test_the_service_starts_only_once_the_node_is_back(node, k3sprio):
    world = node()
    assert k3sprio("install", "--yes", "--json", *LIMITED).json["warnings"] == []
    assert in_order(world.log, "groupadd", RELOAD, "swap create", RESTART, START)


@pytest.mark.parametrize("version", ["v1.31.4+k3s1", "v1.34.3+k3s1"])
@pytest.mark.parametrize("flags", [[], ["--no-restart"]])
def test_a_stock_k3s_is_not_restarted(node, k3sprio, version, flags):
    world = node(version=version)
    done = k3sprio("install", "--yes", "--json", *flags).json
    assert (done["restart_needed"], done["warnings"]) == (False, [])
    assert any(world.root.rglob("kubelet.conf.d/90-k3sprio.conf"))
    assert (START in world.log, RESTART in world.log) == (True, False)


@pytest.mark.parametrize(
    "live_config",
    [
        {"failSwapOn": True},
        {"failSwapOn": False, "memorySwap": {"swapBehavior": "LimitedSwap"}},
        None,  # its debugging handlers are off
    ],
)
def test_a_kubelet_that_differs_or_will_not_say_is_restarted(node, k3sprio, live_config):
    node(live_config=live_config)
    steps = k3sprio("install", "--dry-run", "--json").json["steps"]
    assert any(step.startswith("restart k3s.service") for step in steps)


def test_new_swap_under_limited_swap_is_shared_out_by_a_restart(installed, k3sprio):
    k3sprio("install", "--yes", *LIMITED)
    installed.log.clear()
    k3sprio("install", "--yes", "--swap", "file:1Gi")
    assert in_order(installed.log, "swap create", RESTART)


def test_a_second_run_writes_and_reloads_nothing(installed, k3sprio):
    before = contents(installed.root)
    assert not k3sprio("install", "--yes", "--json").json["changed"]
    assert (installed.log, contents(installed.root)) == ([], before)


def test_systemd_is_reloaded_only_if_a_unit_changed(installed, k3sprio):
    k3sprio("install", "--yes", "--swap-behavior", "LimitedSwap")
    assert RESTART in installed.log
    assert RELOAD not in installed.log


def test_an_upgrade_restarts_the_service_and_not_k3s(installed, k3sprio, monkeypatch):
    monkeypatch.setattr("k3sprio.setup.install.plan.__version__", "9.0")
    assert k3sprio("install", "--yes", "--json").json["changed"]
    assert installed.log == [START]


def test_gpu_pods_are_named_before_a_reload(node, k3sprio):
    node(pods=[pod("train", runtimeClassName="nvidia"), pod("web")])
    assert "GPU from running containers: work/train." in k3sprio("install", "--dry-run").out


def test_a_restart_left_out_is_made_up_for(node, k3sprio):
    world = node()
    assert k3sprio("install", "--yes", "--no-restart", "--json", *LIMITED).json["restart_needed"]
    assert RESTART not in world.log
    assert not k3sprio("install", "--yes", "--no-restart", "--json").json["changed"]
    assert k3sprio("install", "--yes", "--json").json["changed"]
    assert RESTART in world.log


def test_a_restart_made_by_hand_is_not_made_again(node, k3sprio):
    world = node()
    k3sprio("install", "--yes", "--no-restart", *LIMITED)
    world.run(tuple(RESTART.split()), None)
    assert not k3sprio("install", "--yes", "--json").json["changed"]


@pytest.mark.parametrize(
    ("files", "facts", "message"),
    [
        ({}, {"is_root": False}, "needs root"),
        ({}, {"api_is_up": False}, "--no-restart"),
        ({}, {"failing": ("dmsetup",)}, "apt-get install dmsetup"),
        ({UNIT: None}, {}, "k3s is not installed"),
        ({"/run/systemd/system/.keep": None}, {}, "systemd is not running"),
        ({"/sys/fs/cgroup/cgroup.controllers": None}, {}, "systemd.unified_cgroup_hierarchy=1"),
    ],
)
def test_refusals_come_before_any_change(node, k3sprio, files, facts, message):
    world = node(files, **facts)
    lay_out(world.root, {"/run/.keep": ""})
    as_found = contents(world.root)
    done = k3sprio("install", "--yes", "--encrypt-swap")
    assert (done.code, message in done.err) == (1, True)
    assert (world.log, contents(world.root)) == ([], as_found)


def test_a_kubelet_that_fails_is_rolled_back(node, k3sprio):
    world = node(rejects_our_config=True)
    as_found = contents(world.root)
    done = k3sprio("install", "--yes", *LIMITED)
    assert (done.code, "It was rolled back" in done.err) == (1, True)
    assert contents(world.root) == as_found
    assert in_order(world.log, RESTART, "swap remove", RELOAD, RESTART, "groupdel")
    assert START not in world.log


def test_a_node_that_stays_silent_is_rolled_back_in_time(node, k3sprio, monkeypatch):
    world = node()
    get = world.get
    silent = {"spec": {"renewTime": "long ago"}}
    monkeypatch.setattr(
        world,
        "get",
        lambda path, **_: silent if "leases" in path and world.path(OURS).exists() else get(path),
    )
    done = k3sprio("install", "--yes", "--timeout", "90s", *LIMITED)
    assert "did not come back within 1m30s" in done.err
    assert "It was rolled back" in done.err


def test_the_old_kubelets_ready_is_not_taken_for_the_new_ones(node, k3sprio, monkeypatch):
    world = node()

    def is_ready(api, node):
        """The new kubelet renews its lease at 10 s, and reports its trouble a moment later."""
        return world.now_s < 12 or not world.path(OURS).exists()

    monkeypatch.setattr("k3sprio.setup.cluster.is_ready", is_ready)
    said = k3sprio("install", "--yes", *LIMITED).err
    assert "is not Ready" in said
    assert "It was rolled back" in said


def test_a_failure_before_the_restart_leaves_k3s_running(node, k3sprio):
    world = node(failing=("create",))
    as_found = contents(world.root)
    assert "It was rolled back" in k3sprio("install", "--yes").err
    assert (RESTART in world.log, contents(world.root)) == (False, as_found)


def test_k3s_is_brought_back_even_if_swap_will_not_come_off(node, k3sprio):
    world = node(rejects_our_config=True, failing=("remove",))
    assert "The rollback failed too" in k3sprio("install", "--yes", *LIMITED).err
    assert world.log.count(RESTART) == 2
    assert not world.path(OURS).exists()


def test_a_failed_change_goes_back_to_the_earlier_install(installed, k3sprio):
    before = contents(installed.root)
    installed.failing = ("daemon-reload",)
    k3sprio("install", "--yes", "--swap", "file:1Gi", "--swap-behavior", "LimitedSwap")
    assert "NoSwap" in installed.path(OURS).read_text()
    installed.failing = ()
    assert k3sprio("install", "--yes", "--swap", "auto", "--swap-behavior", "NoSwap").code == 0
    assert contents(installed.root) == before


def test_ctrl_c_rolls_back(node, k3sprio, monkeypatch):
    world = node()
    as_found = contents(world.root)
    monkeypatch.setattr(steps.own_swap, "turn_on", lambda *_, **__: _raise(KeyboardInterrupt))
    assert "interrupted" in k3sprio("install", "--yes").err
    assert contents(world.root) == as_found


def _raise(error):
    raise error


def cut_power_at(number, world, monkeypatch):
    """Just before the write or command of this number."""
    count, write, run = itertools.count(), entries.write_entry, world._obey

    def guarded(function):
        return lambda *a, **k: _raise(PowerCut) if next(count) == number else function(*a, **k)

    for module in (entries, steps):
        monkeypatch.setattr(module, "write_entry", guarded(write))
    monkeypatch.setattr(world, "_obey", guarded(run))


@pytest.mark.parametrize("then", ["install", "uninstall"])
@pytest.mark.parametrize("during", ["install", "uninstall"])
def test_a_power_cut_at_any_step_can_be_finished_or_undone(
    node, k3sprio, monkeypatch, during, then
):
    world = node()
    as_found = contents(world.root)
    flags = {"install": ("--yes", *LIMITED), "uninstall": ("--yes",)}
    k3sprio("install", *flags["install"])
    complete = contents(world.root)
    for number in itertools.count():
        first = "install" if during == "uninstall" else "uninstall"
        k3sprio(first, *flags[first])
        with monkeypatch.context() as patch:
            cut_power_at(number, world, patch)
            try:
                k3sprio(during, *flags[during])
                break
            except PowerCut:
                pass
        assert k3sprio(then, *flags[then]).code == 0
        assert contents(world.root) == (complete if then == "install" else as_found), number
        assert bool(world.live_config["memorySwap"]) == (then == "install"), number
        assert (MAPPING in world.path("/proc/swaps").read_text()) == (then == "install"), number
    assert number > 15


def test_a_disk_that_fills_at_the_end_leaves_an_install_to_finish(node, k3sprio, monkeypatch):
    world, write = node(), entries.write_atomically
    full = OSError(errno.ENOSPC, "No space left on device")
    with monkeypatch.context() as patch:
        patch.setattr(
            entries,
            "write_atomically",
            lambda *a: _raise(full) if START in world.log else write(*a),
        )
        assert "install.json: No space left" in k3sprio("install", "--yes").err
    assert k3sprio("install", "--yes").code == 0


def test_uninstall_frees_the_pods_before_it_takes_swap_away(installed, k3sprio):
    k3sprio("install", "--yes", *LIMITED)
    installed.log.clear()
    installed.pods = [pod("queued", gated=True, priorityClassName="k3sprio-batch")]
    assert k3sprio("uninstall", "--yes", "--json").json["kept_classes"] == ["k3sprio-batch"]
    assert in_order(
        installed.log,
        "stop k3sprio.service",
        "stop k3sprio-lift-gates",
        "thaw",
        "DELETE mutatingwebhookconfigurations",
        "pods/queued",
        "DELETE priorityclasses/k3sprio-priority",
        "swap remove",
        RESTART,
    )
    assert "DELETE priorityclasses/k3sprio-batch" not in installed.log
    assert contents(installed.root) == installed.as_found


@pytest.mark.parametrize("obstacle", ["swapped", "no api"])
def test_uninstall_refuses_without_force(installed, k3sprio, obstacle):
    if obstacle == "swapped":
        lay_out(installed.root, {"/proc/swaps": f"{SWAPS_HEAD}{SWAP_FILE} file 4194304 3000000 0"})
    installed.api_is_up = obstacle != "no api"
    done = k3sprio("uninstall", "--yes")
    assert (done.code, "--force" in done.err, installed.log) == (1, True, [])
    assert k3sprio("uninstall", "--yes", "--force", "--no-restart").code == 0
    assert contents(installed.root) == installed.as_found


def test_swap_in_use_is_not_changed_under_the_pods(installed, k3sprio):
    lay_out(installed.root, {"/proc/swaps": f"{SWAPS_HEAD}{SWAP_FILE} file 4194304 3000000 0"})
    assert "will not fit" in k3sprio("install", "--yes", "--swap", "zram").err


def test_copies_in_swap_do_not_stand_in_the_way(installed, k3sprio):
    lay_out(installed.root, {"/proc/swaps": f"{SWAPS_HEAD}{SWAP_FILE} file 4194304 3000000 0"})
    with installed.path("/proc/meminfo").open("a") as meminfo:
        meminfo.write("\nSwapCached: 2990000 kB\n")
    assert k3sprio("install", "--yes", "--swap", "zram").code == 0


@pytest.mark.parametrize("mistake", ["kubelet-arg: failSwapOn=false", "a: ["])
def test_uninstall_does_not_restart_k3s_into_a_broken_config(installed, k3sprio, mistake):
    k3sprio("install", "--yes", *LIMITED)
    installed.log.clear()
    installed.path(CONFIG).write_text(mistake)
    done = k3sprio("uninstall", "--yes")
    assert (done.code, RESTART in installed.log) == (0, False)
    assert f"{CONFIG}:" in done.out
