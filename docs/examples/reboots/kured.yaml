# Makes kured wait for batch work. For its Helm chart, set configuration.rebootSentinelCommand.
#   kubectl -n kube-system patch daemonset kured --patch-file kured.yaml
# The queue closes when an update asks for a reboot, and kured goes ahead once the node is drained.
spec:
  template:
    spec:
      containers:
        - name: kured
          env:
            - name: KURED_REBOOT_SENTINEL_COMMAND
              value: sh -c "test -e /run/reboot-required && /usr/local/bin/k3sprio drain --timeout 0"
