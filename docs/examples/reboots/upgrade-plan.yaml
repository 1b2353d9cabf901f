# A Plan of the system-upgrade-controller that lets batch work finish before it drains the node.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: k3s-server
  namespace: system-upgrade
spec:
  concurrency: 1
  channel: https://update.k3s.io/v1-release/channels/stable
  serviceAccountName: system-upgrade
  nodeSelector:
    matchExpressions:
      - { key: node-role.kubernetes.io/control-plane, operator: Exists }
  jobActiveDeadlineSecs: 0 # or the controller gives up after 15 minutes
  prepare:
    image: busybox:1.37
    securityContext: { privileged: true }
    command: [chroot, /host, sh, -c]
    # With no reboot to end the drain, a timer does. The cordon holds batch work back from then on.
    args:
      - >-
        /usr/local/bin/k3sprio drain &&
        systemd-run --collect --on-active=10min /usr/local/bin/k3sprio drain --cancel
  drain:
    force: true
  upgrade:
    image: rancher/k3s-upgrade
