# Long work that can wait. It is queued, throttled or paused, and keeps its progress.
apiVersion: batch/v1
kind: Job
metadata:
  name: checksum
  labels:
    k3sprio.io/role: batch
  annotations:
    k3sprio.io/max-pause: 30m
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: checksum
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, "dd if=/dev/zero bs=1M count=2048 | sha256sum"]
          resources:
            requests: { cpu: 500m, memory: 128Mi } # what it really needs
            limits: { memory: 256Mi }
