# A normal pod whose bursts pass its memory limit. They go to swap, and it is not OOM-killed.
apiVersion: v1
kind: Pod
metadata:
  name: bursty
  annotations:
    k3sprio.io/swap: 256Mi
spec:
  restartPolicy: Never
  containers:
    - name: bursty
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "sleep 5; dd if=/dev/zero of=/dev/null bs=128M count=1"]
      resources:
        requests: { cpu: 50m, memory: 32Mi }
        limits: { memory: 64Mi }
