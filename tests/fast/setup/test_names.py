"""What is said about a key or a flag that does not exist, and above all what is not said."""

import re

import pytest

from k3sprio.setup.k3s.kubelet_flags import flags_of
from k3sprio.setup.k3s.mistakes import KNOWN_KEYS
from k3sprio.setup.k3s.spelling import meant_flag
from tests.fast.setup.nodes import CONFIG, KUBELET_DIR, UNIT, unit_text


@pytest.fixture
def said(image, k3sprio):
    """The level and the fix of each finding about k3s's settings."""

    def ask(config, version="1.34", unit=None):
        root = image({CONFIG: config} | ({UNIT: unit} if unit else {}))
        flags = "--root", root, "--k3s-version", version
        checks = k3sprio("doctor", *flags, "--json").json["checks"]
        found = [(c["level"], c["fix"]) for c in checks if c["name"] == "k3s-config" and c["fix"]]
        done = k3sprio("install", *flags, "--dry-run", "--kubeconfig", "/etc/admin.yaml")
        assert done.code == any(level == "fail" for level, _ in found)
        return found

    return ask


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ("kublet-arg: [max-pods=9]", "Did you mean 'kubelet-arg'?"),
        ("kubelet_args: max-pods=9", "Did you mean 'kubelet-arg'?"),
        ("tlsSans: [a]", "Did you mean 'tls-san'?"),
        ("node-labels: [a=b]", "Did you mean 'node-label'?"),
        ("disable-etcd-snapshots: true", "Did you mean 'etcd-disable-snapshots'?"),
        ("disable-network-policies: true", "Write `disable-network-policy: true`."),
        ("failSwapOn: false", "as `fail-swap-on=VALUE`."),
        ("system-reserved: cpu=1", "as `system-reserved=VALUE`."),
        ("shutdown-grace-period: 30s", "Put `shutdownGracePeriod:` in a kubelet config file"),
        ("disable-servicelb: true", "Write `disable: [servicelb]`."),
        ("disable-traefik: true", "Write `disable: [traefik]`."),
        ("disable_metrics_server: yes", "Write `disable: [metrics-server]`."),
        ("disable-local-path-provisioner: true", "Write `disable: [local-storage]`."),
        ("disable-core-dns: true", "Write `disable: [coredns]`."),
        ("no-klipper: true", "Write `disable: [servicelb]`."),
        ("traefik: false", "Write `disable: [traefik]`."),
        ("enable-servicelb: false", "Write `disable: [servicelb]`."),
        ("disable-traefik: false", "Remove it: k3s runs traefik"),
        ("disable: traefik\ndisable-servicelb: true", "`disable: [traefik, servicelb]`, in place"),
        ("disable-flannel: true", "Write `flannel-backend: none`."),
        ("disable-helm: true", "Write `disable-helm-controller: true`."),
        ("no-deploy: [traefik]", "Write `disable` in its place."),
        ("disable: [traefik, kube-proxy]", "Write `disable-kube-proxy: true` instead."),
        ("disable: [treafik]", "write 'traefik'."),
    ],
)
def test_what_k3s_would_skip_is_a_warning_with_the_right_fix(said, config, fix):
    ((level, given),) = said(config)
    assert (level, fix in given) == ("warn", True), given


@pytest.mark.parametrize(
    "key",
    [
        "node-internal-ip",  # not node-external-ip
        "node-id",  # not node-ip
        "flannel-ipv4-masq",
        "enable-agent",  # not disable-agent
        "disable-selinux",
        "disable-swap",
        "cluster-name",
        "kubeconfig",  # the kubelet's flag of this name is something else
        "etcd-s3-token",
    ],
)
def test_a_look_alike_that_does_something_else_is_not_suggested(said, key):
    assert said(f"{key}: true") == [("warn", "Check it against `k3s server --help`.")]


@pytest.mark.parametrize("names", [KNOWN_KEYS, flags_of(34)], ids=["k3s", "kubelet"])
def test_no_real_name_is_taken_for_a_slip_of_another(names):
    """So a later version's new name is safe too, as far as the past can show."""
    assert [name for name in names if meant_flag(name, names - {name})] == []


def test_each_of_two_disable_keys_is_given_the_whole_list(said):
    found = said("disable-traefik: true\ndisable-servicelb: true")
    assert found == [("warn", "Write `disable: [traefik, servicelb]`.")] * 2


def test_1_37_has_nothing_to_warn_of(said):
    config = "write-kubeconfig-name: edge\ndisable: [traefik, my-addon]\nkubelet-arg: [max_pods=9]"
    assert said(config, "v1.37.0+k3s1") == []


def test_a_later_k3s_is_not_refused_for_what_may_be_new(said, image, k3sprio):
    config = "write-kubeconfig-names: a\nkubelet-arg: [pod-logs-dir=/l, something-new=1]"
    assert [level for level, _ in said(config, "1.41")] == ["warn"] * 3
    done = k3sprio("install", "--root", image(), "--k3s-version", "1.41", "--dry-run")
    assert "1.37" not in done.out


@pytest.mark.parametrize(
    ("config", "unit", "level"),
    [
        ("node-lables: [a=b]", unit_text(verb="agent"), "fail"),
        ("something-new: 1", unit_text(verb="agent"), "warn"),
        ("", unit_text("--disable-traefik"), "fail"),
    ],
)
def test_an_agent_and_the_command_line_skip_nothing(said, config, unit, level):
    assert [found for found, _ in said(config, unit=unit)] == [level]


@pytest.mark.parametrize(
    ("argument", "fix"),
    [
        ("shutdownGracePeriod=90s", "no flag. Put `shutdownGracePeriod:`"),
        ("shutdown-grace-period=90s", f"kubelet config file, such as {KUBELET_DIR}/"),
        ("--shutdown-grace-period-critical-pods=9s", "Put `shutdownGracePeriodCriticalPods:`"),
        ("image-maximum-gc-age=1h", "Put `imageMaximumGCAge:`"),
        ("maxParallelImagePulls=2", "Put `maxParallelImagePulls:`"),
        ("single-process-oom-kill=true", "Put `singleProcessOOMKill:`"),
        ("crashLoopBackOff.maxContainerRestartPeriod=9s", "Put `crashLoopBackOff:`"),
        ("imageGCHighThresholdPercent=70", "Did you mean 'image-gc-high-threshold'?"),
        ("pod-pids-limit=9", "Did you mean 'pod-max-pids'?"),
        ("cpuCFSQuota=false", "Did you mean 'cpu-cfs-quota'?"),
        ("serverTLSBootstrap=true", "Did you mean 'rotate-server-certificates'?"),
        ("max-pod=9", "Did you mean 'max-pods'?"),
        ("max-pods 9", "Write `max-pods=VALUE`"),
        ("node-name=a", "It is k3s's own."),
        ("container-runtime=remote", "Remove it."),
        ("max-pids=9", "Correct it, or remove it."),
        ("someNewField=1", "Correct it, or remove it."),
    ],
)
def test_a_kubelet_flag_that_does_not_exist_is_refused(said, argument, fix):
    ((level, given),) = said(f"kubelet-arg: ['{argument}']")
    assert (level, fix in given) == ("fail", True), given
    assert set(re.findall(r"Did you mean '(.*)'", given)) <= flags_of(34)


@pytest.mark.parametrize(("version", "levels"), [("1.34", []), ("1.35", ["fail"])])
def test_a_flag_counts_until_the_version_that_removed_it(said, version, levels):
    found = said("kubelet-arg: pod-infra-container-image=pause", version)
    assert [level for level, _ in found] == levels


def test_before_1_32_a_config_file_has_to_be_named(said):
    assert "`kubelet-arg: config=FILE`" in said("kubelet-arg: podLogsDir=/l", "1.31")[0][1]
