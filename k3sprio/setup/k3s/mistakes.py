"""Mistakes in k3s's settings that a restart would expose, or that make a setting do nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from k3sprio.setup.doctor.findings import Finding, Level, of_fault
from k3sprio.setup.k3s import components, kubelet_flags
from k3sprio.setup.k3s.config import K3sConfig, Key, Value
from k3sprio.setup.k3s.spelling import meant_flag, words_of

CHECK = "k3s-config"
KUBELET_ARG = "kubelet-arg"
KNOWN_MINOR = 37  # a later k3s may have keys and flags that are not listed here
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
write-kubeconfig-mode write-kubeconfig-name i s t v
"""
KNOWN_KEYS = frozenset(_FLAGS.split())
_LISTS = ("disable", "node-label", "node-taint", "tls-san")
_NO_PODS_HERE = {
    "disable-agent": "k3s runs no kubelet here, so there are no pods to manage",
    "rootless": "pods run in a user's own cgroups, where k3sprio cannot pause or throttle them",
}
_NO_FLAG = "The swap behaviour has no flag. Remove this, and use `k3sprio install --swap-behavior`."


def find_mistakes(
    config: K3sConfig, minor: int, kubelet_dir: Path | None, *, is_agent: bool
) -> Iterator[Finding]:
    """Only what would keep this version from starting is a failure."""
    reviewer = _Reviewer(config, minor, kubelet_dir)
    for key in config.keys:
        if key.name not in KNOWN_KEYS:
            yield reviewer.unknown_key(key, is_skipped=not is_agent)
    for name, value in config.flags:
        if name not in KNOWN_KEYS:
            yield from reviewer.unknown_flag(Key(name, False, (value,), value.source))
    for value in config.values("disable"):
        for item, fix in components.misnamed_in_disable(value):
            fault = value.source.fault(f"{item} does nothing in this list", fix, "disable")
            yield of_fault(CHECK, Level.WARN, fault)
    for value in config.values(KUBELET_ARG):
        yield from reviewer.kubelet_arg(value)
    for lost, wiper in config.wiped():
        is_list = wiper.name.endswith("-arg") or wiper.name in _LISTS
        # That a later file sets a single value anew is what later files are for.
        if is_list or lost.source.file == wiper.source.file:
            message = f"throws away the {'list' if is_list else 'value'} at {lost.source}"
            fix = f"To keep both, write `{wiper.name}+:` here." if is_list else "Remove one."
            yield of_fault(CHECK, Level.WARN, wiper.source.fault(message, fix, wiper.name))
    for name in filter(config.is_on, _NO_PODS_HERE):
        fault = config.values(name)[-1].source.fault(_NO_PODS_HERE[name], "Remove it.", name)
        yield of_fault(CHECK, Level.FAIL, fault)


def split_kubelet_arg(text: str) -> tuple[str, str]:
    name, equals, value = text.lstrip("-").partition("=")
    return name.rstrip("+-").replace("_", "-"), value if equals else "true"


@dataclass(frozen=True, slots=True)
class _Reviewer:
    config: K3sConfig
    minor: int
    kubelet_dir: Path | None  # for drop-ins, where k3s has one

    def unknown_key(self, key: Key, *, is_skipped: bool) -> Finding:
        """A server logs such a key and goes on. An agent takes it for a flag, and stops."""
        name, fix = _name_only(key.name), self._key_fix(key)
        if is_skipped:
            message, level = "k3s skips a key that it does not know", Level.WARN
        else:
            message = "k3s agent does not start with a key that it does not know"
            level = self._level_of_fatal() if fix else Level.WARN
        message += "" if fix and self.minor <= KNOWN_MINOR else ", and this may be one"
        fix = fix or f"Check it against `k3s {'server' if is_skipped else 'agent'} --help`."
        return of_fault(CHECK, level, key.source.fault(message, fix, name))

    def unknown_flag(self, flag: Key) -> Iterator[Finding]:
        """Only where it is plain what was meant: any other word may be a secret with a dash."""
        if fix := self._key_fix(flag):
            message = f"--{_name_only(flag.name)} is not a flag, so k3s would not start"
            yield of_fault(CHECK, self._level_of_fatal(), flag.source.fault(message, fix))

    def kubelet_arg(self, value: Value) -> Iterator[Finding]:
        written = split_kubelet_arg(str(value.data or ""))[0]
        name, flags = _name_only(written), kubelet_flags.flags_of(self.minor)
        level, what = Level.FAIL, f"{name} is not a flag"
        if isinstance(value.data, dict | list):
            what, fix = "an item is not plain text", "Write each as `- flag=value`, with no colon."
        elif written in flags or not name:
            return
        elif name in flags:
            what = f"{name} is not followed by `=`"
            fix = f"Write `{name}=VALUE`, with no space or colon, and one flag to an item."
        elif removed := kubelet_flags.REMOVED_IN_MINOR.get(name):
            what, fix = f"{name} was removed in Kubernetes 1.{removed}", "Remove it."
        elif fix := self._kubelet_arg_fix(name):
            could_be_new = re.fullmatch(r"[a-z0-9-]+", name)
            level = self._level_of_fatal() if could_be_new else Level.FAIL
        elif self.minor <= kubelet_flags.LISTED_MINOR or name != name.lower():
            fix = "Correct it, or remove it."
        else:
            level, what = Level.WARN, f"{name} is not a flag that k3sprio knows"
            fix = "Check it in the kubelet's reference."
        message = f"{what}, so the kubelet {'would' if level is Level.FAIL else 'may'} not start"
        yield of_fault(CHECK, level, value.source.fault(message, fix, KUBELET_ARG))

    def _level_of_fatal(self) -> Level:
        return Level.FAIL if self.minor <= KNOWN_MINOR else Level.WARN

    def _key_fix(self, key: Key) -> str:
        """Empty unless it is plain what was meant."""
        name = _name_only(key.name)
        if fix := components.disable_fix(key, self.config):
            return fix
        if meant := meant_flag(name, KNOWN_KEYS):
            return f"Did you mean {meant!r}?"
        # Alone, `port` or `kubeconfig` is hardly meant for the kubelet, and neither is TLS.
        if len(words := words_of(name)) == 1 or words[0] == "tls":
            return ""
        if flag := kubelet_flags.flag_for(name, self.minor):
            return f"It is the kubelet's. Move it under `{KUBELET_ARG}:` as `{flag}=VALUE`."
        return self._config_file_fix(name)

    def _kubelet_arg_fix(self, name: str) -> str:
        if flag := kubelet_flags.flag_for(name, self.minor):
            return f"It is a field of the config file. Did you mean {flag!r}?"
        if fix := self._config_file_fix(name):
            return fix
        if meant := meant_flag(name, kubelet_flags.flags_of(self.minor)):
            return f"Did you mean {meant!r}?"
        if name in KNOWN_KEYS:
            return f"It is k3s's own. Write `{name}:` at the top level of its config file."
        return ""

    def _config_file_fix(self, name: str) -> str:
        if "-".join(words_of(name)).startswith(("memory-swap", "swap-behavio")):
            return _NO_FLAG
        if not (field := kubelet_flags.field_without_flag(name)):
            return ""
        where = f"named by `{KUBELET_ARG}: config=FILE`"
        if self.kubelet_dir:
            where = f"such as {self.kubelet_dir}/50-local.conf"
        return f"This setting has no flag. Put `{field}:` in a kubelet config file, {where}."


def _name_only(text: str) -> str:
    """What follows the name may be a secret."""
    return re.split(r"[^\w.-]", text, maxsplit=1)[0][:50]
