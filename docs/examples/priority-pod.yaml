# Urgent work. Batch work makes way from the moment it is created until it ends.
apiVersion: v1
kind: Pod
metadata:
  name: urgent
  labels:
    k3sprio.io/role: priority
spec:
  restartPolicy: Never
  containers:
    - name: urgent
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "dd if=/dev/zero bs=1M count=256 | sha256sum"]
      resources:
        requests: { cpu: "1", memory: 256Mi }
