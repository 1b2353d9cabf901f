"""Reading k3s's and the kubelet's settings as they do, and what is said about mistakes."""

from pathlib import Path

import pytest

from k3sprio.setup.k3s.service import find_kubelet
from k3sprio.setup.machine import Machine
from tests.fast.setup.nodes import (
    CONFIG,
    KUBELET_DIR,
    KUBELET_HEAD,
    TOKEN,
    UNIT,
    contents,
    unit_text,
)

DROP_INS = f"{CONFIG}.d"
LIMITED = f"{KUBELET_HEAD}memorySwap:\n  swapBehavior: LimitedSwap\n"
UNLIMITED = LIMITED.replace("Limited", "Unlimited")
EVICTING = {
    CONFIG: "kubelet-arg: [config=/etc/mine.yaml]",
    "/etc/mine.yaml": f"{KUBELET_HEAD}evictionHard:\n  memory.available: 500Mi\n",
}


@pytest.fixture
def install(image, k3sprio):
    def run(files, version="v1.34.3"):
        root = image(files)
        as_found = contents(root)
        done = k3sprio("install", "--root", root, "--k3s-version", version, "--yes")
        after = contents(root)
        assert after == as_found if done.code else as_found.items() <= after.items()
        return done

    return run


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({CONFIG: "kubelet-arg: a=1,b=2"}, ["a=1,b=2"]),
        ({CONFIG: "kubelet-arg: [a=1]\nkubelet-arg: [b=2]"}, ["b=2"]),
        ({CONFIG: "kubelet-arg+: a=1\ndebug: true\nkubelet-arg+:\n- b=2"}, ["a=1", "b=2"]),
        ({CONFIG: "kubelet-arg: a=1\nkubelet-arg+: b=2\nkubelet-arg: c=3"}, ["c=3"]),
        ({CONFIG: "kubelet-arg: a=1", f"{DROP_INS}/x.yaml": "kubelet-arg+: b=2"}, ["a=1", "b=2"]),
        ({CONFIG: "kubelet-arg: a=1", f"{DROP_INS}/.x.yml": "kubelet-arg: b=2"}, ["b=2"]),
        ({CONFIG: "kubelet-arg: a=1", f"{DROP_INS}/x.yaml.bak": "kubelet-arg: b=2"}, ["a=1"]),
        (
            {f"{DROP_INS}/{n}.yaml": f"kubelet-arg+: {n}" for n in ("a", "B", "9", "10")},
            [10, 9, "B", "a"],
        ),
        ({CONFIG: "kubelet-arg: a=1\n---\nkubelet-arg: b=2"}, ["a=1"]),
        ({CONFIG: "# nothing yet\n"}, []),
        (
            {
                CONFIG: "kubelet-arg: a=1",
                UNIT: unit_text("--kubelet-arg", "--b=x y", "--kubelet-arg=c<5%"),
            },
            ["a=1", "--b=x y", "c<5%"],
        ),
    ],
)
def test_lists_are_merged_as_k3s_merges_them(image, files, expected):
    kubelet = find_kubelet(Machine.at(image(files)), "", "1.34")
    assert [value.data for value in kubelet.k3s.values("kubelet-arg")] == expected


@pytest.mark.parametrize(
    ("text", "line", "hint"),
    [
        ("kubelet-arg:\n  - v=2\n  - memorySwap.swapBehavior=LimitedSwap", 3, "has no flag"),
        ("kubelet-arg: [--memory-swap=LimitedSwap]", 1, "has no flag"),
        ("kubelet-arg:\n  - failSwapOn=false", 2, "Did you mean 'fail-swap-on'?"),
        ("kubelet-arg:\n  - fail-swap-on: false", 2, "`- flag=value`"),
        (f"debug: true\ntoken={TOKEN}\ntls-san: a", 2, "Write `token: VALUE`"),
        (f"K3S_TOKEN={TOKEN}", 1, "Write `token: VALUE`"),
        (f"debug: true\n--token {TOKEN}", 2, "Write `token: VALUE`"),
        (f"token:{TOKEN}", 1, "a space after the colon"),
        (f"token: *{TOKEN[-12:]}", 1, "Quote the value"),
        (f"tls-san:\n\t- a\ntoken: {TOKEN}", 2, "not tabs"),
        ("kubelet-arg: config=/gone.yaml", 1, "does not exist"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_nothing_changes(install, text, line, hint):
    done = install({CONFIG: text})
    assert done.code == 1
    assert f"{CONFIG}:{line}:" in done.err
    assert hint in done.err


def test_a_key_of_a_newer_k3s_is_only_a_warning(install):
    done = install({CONFIG: "gateway-class: x"})
    assert (done.code, f"{CONFIG}:1: gateway-class" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({CONFIG: "a: " + "[" * 5000 + "]" * 5000}, "nested deeper"),
        ({CONFIG: "#" * 300_000}, "larger than the limit"),
        ({f"{DROP_INS}/a.yaml": Path("/gone")}, "link to nothing"),
        ({f"{DROP_INS}/a.yaml": Path("a.yaml")}, "loop of symbolic links"),
        ({UNIT: "[Service]\nExecStart=/bin/k3s server '--token"}, "never closed"),
        ({f"{KUBELET_DIR}/50-a.conf": "maxPods: 9"}, "kind: KubeletConfiguration"),
        ({f"{KUBELET_DIR}/50-a.conf": f"{KUBELET_HEAD}failSwapOn: 'false'"}, "with no quotes"),
        ({f"{KUBELET_DIR}/50-a.conf": f"{KUBELET_HEAD}memorySwap: NoSwap"}, "indented"),
        (
            {f"{KUBELET_DIR}/50-a.conf": f"{KUBELET_HEAD}featureGates:\n  NodeSwap: false"},
            "50-a.conf:4 turns NodeSwap off",
        ),
        ({CONFIG: "kubelet-arg: feature-gates=A=true,NodeSwap=false"}, ":1 turns NodeSwap off"),
        ({"/etc/k3sprio/config.yaml": "rulez: []"}, "Did you mean 'rules'?"),
    ],
)
def test_broken_files_are_refused(install, files, message):
    done = install(files)
    assert (done.code, message in done.err) == (1, True)


@pytest.mark.parametrize("version", ["v1.30.3", "v1.34.3"])
@pytest.mark.parametrize("flag", ["config=/etc/k.d/a.conf", "config-dir=/etc/k.d"])
def test_unlimited_swap_is_found_before_a_restart_exposes_it(install, version, flag):
    done = install({CONFIG: f"kubelet-arg: {flag}", "/etc/k.d/a.conf": UNLIMITED}, version)
    assert done.code == 1
    assert "/etc/k.d/a.conf:4: memorySwap.swapBehavior: 'UnlimitedSwap' was removed" in done.err


def test_a_swap_behavior_that_lost_its_indent_is_pointed_out(install):
    done = install({f"{KUBELET_DIR}/50-a.conf": LIMITED.replace("  swap", "swap")})
    assert "50-a.conf:4: swapBehavior: is ignored here" in done.out


def test_a_stale_copy_that_k3s_made_still_counts(install):
    assert "10-cli-config.conf:4" in install({f"{KUBELET_DIR}/10-cli-config.conf": UNLIMITED}).err


def test_a_node_on_limited_swap_stays_on_it(install):
    assert "+  swapBehavior: LimitedSwap" in install({f"{KUBELET_DIR}/50-a.conf": LIMITED}).out


def test_a_later_kubelet_drop_in_is_reported(image, k3sprio):
    root = image({f"{KUBELET_DIR}/99-mine.conf": LIMITED})
    flags = "--k3s-version", "1.34", "--swap-behavior", "NoSwap", "--dry-run"
    assert "99-mine.conf:4 overrides k3sprio's" in k3sprio("install", "--root", root, *flags).out


def test_a_later_file_that_wipes_our_argument_is_refused(install):
    done = install({f"{DROP_INS}/zzz.yaml": "kubelet-arg: v=2"}, "v1.31.4")
    assert done.code == 1
    assert "zzz.yaml:1 throws the argument away" in done.err


def test_a_wiped_list_of_the_users_is_pointed_out(install):
    done = install({CONFIG: "kubelet-arg: v=1", f"{DROP_INS}/a.yaml": "kubelet-arg: v=2"})
    assert f"a.yaml:1: kubelet-arg: throws away the list at {CONFIG}:1" in done.out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({CONFIG: "kubelet-arg: v=1\ndebug: true\nkubelet-arg: max-pods=9"}, ":3: kubelet-arg: th"),
        ({CONFIG: "disable:\n- traefik\ndisable:\n- servicelb"}, "write `disable+:` here"),
        ({CONFIG: "tls-san: a", f"{DROP_INS}/a.yaml": "tls-san: b"}, "write `tls-san+:` here"),
        ({CONFIG: "node-ip: 10.0.0.1\nnode-ip: 10.0.0.2"}, f"the value at {CONFIG}:1"),
        (
            {f"{KUBELET_DIR}/50-a.conf": f"{KUBELET_HEAD}kubeReserved: {{}}\nkubeReserved: {{}}"},
            "50-a.conf:4: kubeReserved: is given twice",
        ),
    ],
)
def test_what_a_repeated_key_loses_is_pointed_out(install, files, message):
    done = install(files)
    assert (done.code, message in done.out) == (0, True)


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: "debug: true\ndebug: true"},
        {CONFIG: "disable: [traefik]\ndisable: [traefik, servicelb]"},
        {CONFIG: "disable: traefik\ndisable+: servicelb"},
        {CONFIG: "node-ip: 10.0.0.1", f"{DROP_INS}/a.yaml": "node-ip: 10.0.0.2"},
    ],
)
def test_a_repeat_that_loses_nothing_or_is_meant_is_no_warning(install, files):
    assert "throws away" not in install(files).out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({CONFIG: "kubelet-arg: cgroups-per-qos=false"}, f"{CONFIG}:1: cgroups-per-qos"),
        ({UNIT: unit_text("--kubelet-arg=--cgroups-per-qos=0")}, f"{UNIT}:6: cgroups-per-qos"),
        ({f"{KUBELET_DIR}/a.conf": f"{KUBELET_HEAD}cgroupsPerQOS: false"}, "a.conf:3: cgroups-per"),
        ({CONFIG: "kubelet-arg: cgroup-root=/edge"}, "(cgroupRoot) is /edge"),
        ({UNIT: unit_text("--rootless")}, "a user's own cgroups"),
        ({CONFIG: "disable-agent: true"}, "runs no kubelet"),
    ],
)
def test_pods_outside_the_kubepods_cgroup_are_refused(install, files, message):
    done = install(files)
    assert (done.code, message in done.err) == (1, True)


def test_a_flag_can_bring_the_pods_cgroups_back(install):
    files = {f"{KUBELET_DIR}/a.conf": f"{KUBELET_HEAD}cgroupsPerQOS: false\ncgroupRoot: /"}
    assert install(files | {CONFIG: "kubelet-arg: cgroups-per-qos"}).code == 0


def test_a_flag_that_would_stop_the_kubelet_once_swap_is_on_is_refused(install):
    assert f"{UNIT}:6 overrides" in install({UNIT: unit_text("--kubelet-arg=fail-swap-on")}).err


def test_an_eviction_threshold_in_force_is_named_with_its_source(install):
    said = install(EVICTING).out
    assert "evictionHard.memory.available is 500Mi, from /etc/mine.yaml:4" in said
    assert "kills batch pods first" in said


def test_an_eviction_threshold_that_k3s_beats_is_named_too(install):
    assert "/etc/mine.yaml:4 is overridden by k3s's own flags" in install(EVICTING, "v1.31.4").out


def test_an_eviction_flag_beats_the_file(install):
    flag = {UNIT: unit_text("--kubelet-arg=eviction-hard=memory.available<1Gi,nodefs.available<5%")}
    assert f"is 1Gi, from {UNIT}:6" in install(EVICTING | flag).out
