"""Mistakes in k3s's settings that a restart would expose, or that make a setting do nothing."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from k3sprio.model.errors import did_you_mean
from k3sprio.setup.findings import Finding, Level, of_fault
from k3sprio.setup.k3s_config import K3sConfig, Key, Value

CHECK = "k3s-config"
KUBELET_ARG = "kubelet-arg"
# The flags of `k3s server` and `k3s agent`.
_FLAGS = """
advertise-address advertise-port agent-token agent-token-file airgap-extra-registry
alsologtostderr apiserver-bind-address apiserver-port bind-address cluster-cidr cluster-dns
cluster-domain cluster-init cluster-reset cluster-reset-restore-path config
container-runtime-endpoint data-dir datastore-cafile datastore-certfile datastore-endpoint
datastore-keyfile debug default-local-storage-path default-runtime disable disable-agent
disable-apiserver disable-apiserver-lb disable-cloud-controller disable-controller-manager
disable-default-registry-endpoint disable-etcd disable-helm-controller disable-kube-proxy
disable-network-policy disable-scheduler docker egress-selector-mode embedded-registry
enable-pprof etcd-arg etcd-disable-snapshots etcd-expose-metrics etcd-s3 etcd-s3-access-key
etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-config-secret etcd-s3-endpoint
etcd-s3-endpoint-ca etcd-s3-folder etcd-s3-insecure etcd-s3-proxy etcd-s3-region
etcd-s3-retention etcd-s3-secret-key etcd-s3-session-token etcd-s3-skip-ssl-verify
etcd-s3-timeout etcd-snapshot-compress etcd-snapshot-dir etcd-snapshot-name
etcd-snapshot-reconcile-interval etcd-snapshot-retention etcd-snapshot-schedule-cron
flannel-backend flannel-cni-conf flannel-conf flannel-external-ip flannel-iface
flannel-ipv6-masq helm-controller-arg helm-job-image https-listen-port
image-credential-provider-bin-dir image-credential-provider-config image-service-endpoint
kine-tls kube-apiserver-arg kube-cloud-controller-arg kube-cloud-controller-manager-arg
kube-controller-arg kube-controller-manager-arg kube-proxy-arg kube-scheduler-arg kubelet-arg
lb-server-port log node-external-dns node-external-ip node-internal-dns node-ip node-label
node-name node-taint nonroot-devices pause-image prefer-bundled-bin private-registry
protect-kernel-defaults resolv-conf rootless secrets-encryption secrets-encryption-provider
selinux server service-cidr service-node-port-range servicelb-namespace snapshotter
supervisor-metrics supervisor-port system-default-registry tls-san tls-san-security token
token-file vmodule vpn-auth vpn-auth-file with-node-id write-kubeconfig write-kubeconfig-group
write-kubeconfig-mode i s t v
"""
KNOWN_KEYS = frozenset(_FLAGS.split())
_TYPO_LIKENESS = 0.88  # above this, an unknown key is a slip and not a flag of a newer k3s
_KUBELET_FLAGS = ("fail-swap-on", "feature-gates", "eviction-hard", "eviction-soft", "max-pods")
_NO_FLAG = "The swap behaviour has no flag. Remove this, and use `k3sprio install --swap-behavior`."


def find_mistakes(config: K3sConfig) -> Iterator[Finding]:
    for key in config.keys:
        if key.name not in KNOWN_KEYS:
            yield _unknown_key(key)
    for value in config.values(KUBELET_ARG):
        yield from _bad_kubelet_arg(value)
    for lost, wiper in config.wiped(KUBELET_ARG):
        message = f"throws away the list at {lost.source}"
        fix = f"To keep both, write `{KUBELET_ARG}+:` here."
        yield of_fault(CHECK, Level.WARN, wiper.source.fault(message, fix, KUBELET_ARG))


def split_kubelet_arg(text: str) -> tuple[str, str]:
    name, equals, value = text.lstrip("-").partition("=")
    return name.rstrip("+-"), value if equals else "true"


def _unknown_key(key: Key) -> Finding:
    name = _name_only(key.name)
    level, fix = Level.FAIL, did_you_mean(name, KNOWN_KEYS)
    if _is_swap_field(name):
        fix = _NO_FLAG
    elif _as_flag(name) in _KUBELET_FLAGS:
        fix = f"Move it under `{KUBELET_ARG}:` as `{_as_flag(name)}=VALUE`."
    elif not get_close_matches(_as_flag(name), KNOWN_KEYS, 1, _TYPO_LIKENESS):
        level, fix = Level.WARN, fix or "Check it against `k3s server --help`."
    return of_fault(CHECK, level, key.source.fault("is not a key that k3s knows", fix, name))


def _bad_kubelet_arg(value: Value) -> Iterator[Finding]:
    def fail(message: str, fix: str) -> Finding:
        return of_fault(CHECK, Level.FAIL, value.source.fault(message, fix, KUBELET_ARG))

    if isinstance(value.data, dict | list):
        yield fail("an item is not plain text", "Write each as `- flag=value`, with no colon.")
        return
    name = _name_only(split_kubelet_arg(str(value.data))[0])
    message = f"{name} is not a flag, so the kubelet would not start"
    if _is_swap_field(name):
        yield fail(message, _NO_FLAG)
    elif name != name.lower():
        yield fail(message, f"It is a field of the config file. Did you mean {_as_flag(name)!r}?")


def _name_only(text: str) -> str:
    """What follows the name may be a secret."""
    return re.split(r"[^\w.-]", text, maxsplit=1)[0][:50]


def _as_flag(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower().lstrip("-")


def _is_swap_field(name: str) -> bool:
    return _as_flag(name).startswith(("memory-swap", "swap-behavio"))
