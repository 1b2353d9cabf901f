apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      k3s.io/node-args: '["server","--write-kubeconfig-mode","644"]'
      node.alpha.kubernetes.io/ttl: "0"
    creationTimestamp: "2026-03-02T09:14:07Z"
    labels:
      kubernetes.io/arch: arm64
      kubernetes.io/hostname: edge-1
      node-role.kubernetes.io/control-plane: "true"
    name: edge-1
    resourceVersion: "88121"
    uid: 0b6c3c0e-6f0a-4b0e-9d53-0c1d2f6f7a01
  spec:
    podCIDR: 10.42.0.0/24
  status:
    allocatable:
      cpu: "4"
      ephemeral-storage: "59024137390"
      hugepages-2Mi: "0"
      memory: 8192000Ki
      pods: "110"
    capacity:
      cpu: "4"
      ephemeral-storage: 60674484Ki
      hugepages-2Mi: "0"
      memory: 8192000Ki
      pods: "110"
    nodeInfo:
      architecture: arm64
      swap:
        capacity: 17179869184
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-02T09:14:21Z"
    generateName: coredns-64fd4b4794-
    labels:
      k8s-app: kube-dns
      pod-template-hash: 64fd4b4794
    name: coredns-64fd4b4794-x7k2p
    namespace: kube-system
    ownerReferences:
    - apiVersion: apps/v1
      controller: true
      kind: ReplicaSet
      name: coredns-64fd4b4794
      uid: 5d1f8a52-11c7-4f3e-8a0b-7e2b9c4d1e02
    uid: 9a7e4c11-2b3d-4e5f-8a6b-1c2d3e4f5a03
  spec:
    containers:
    - image: coredns
      livenessProbe:
        failureThreshold: 3
        httpGet:
          path: /health
          port: 8080
        periodSeconds: 10
        timeoutSeconds: 1
      name: coredns
      resources:
        limits:
          memory: 170Mi
        requests:
          cpu: 100m
          memory: 70Mi
    nodeName: edge-1
    priority: 2000000000
    priorityClassName: system-cluster-critical
    restartPolicy: Always
  status:
    containerStatuses:
    - containerID: containerd://4f1c0d
      lastState: {}
      name: coredns
      ready: true
      restartCount: 0
      started: true
      state:
        running:
          startedAt: "2026-03-02T09:14:25Z"
    phase: Running
    qosClass: Burstable
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-02T09:14:21Z"
    name: helm-install-traefik-8zq4m
    namespace: kube-system
    uid: 3c2b1a09-8f7e-4d6c-b5a4-938271605f04
  spec:
    containers:
    - image: helm
      name: helm
      resources: {}
    nodeName: edge-1
    priority: 0
    restartPolicy: OnFailure
  status:
    containerStatuses:
    - containerID: containerd://77ab02
      name: helm
      restartCount: 1
      started: false
      state:
        terminated:
          exitCode: 0
          reason: Completed
    phase: Succeeded
    qosClass: BestEffort
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      note: |
        Retrains the model: don't delete it. Café line, #2.
    creationTimestamp: "2026-03-09T01:00:00Z"
    labels:
      k3sprio.io/role: batch
    name: train
    namespace: ml
    uid: 6e5d4c3b-2a19-4087-a6b5-c4d3e2f1a005
  spec:
    containers:
    - image: trainer
      name: train
      resources:
        requests:
          cpu: "2"
          memory: 5Gi
    nodeName: edge-1
    priority: 0
    restartPolicy: Never
  status:
    containerStatuses:
    - containerID: containerd://c01d55
      name: train
      restartCount: 0
      started: true
      state:
        running:
          startedAt: "2026-03-09T01:00:04Z"
    phase: Running
    qosClass: Burstable
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-09T01:05:00Z"
    labels:
      k3sprio.io/role: batch
    name: thumbnails
    namespace: ml
    uid: 1f2e3d4c-5b6a-4798-8a9b-0c1d2e3f4a06
  spec:
    containers:
    - image: resizer
      name: resize
      resources:
        requests:
          cpu: 500m
          memory: 512Mi
    nodeName: edge-1
    priority: 0
    restartPolicy: Never
  status:
    containerStatuses:
    - containerID: containerd://e9d8c7
      name: resize
      restartCount: 0
      started: true
      state:
        running:
          startedAt: "2026-03-09T01:05:03Z"
    phase: Running
    qosClass: Burstable
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-09T02:00:00Z"
    labels:
      k3sprio.io/role: priority
    name: inspect
    namespace: vision
    uid: 8b7a6958-4736-4251-9f0e-d1c2b3a49507
  spec:
    containers:
    - image: inspector
      name: inspect
      resources:
        requests:
          cpu: "3"
          memory: 4Gi
    priority: 0
    restartPolicy: Never
  status:
    conditions:
    - lastProbeTime: null
      message: '0/1 nodes are available: 1 Insufficient cpu, 1 Insufficient memory.
        preemption: 0/1 nodes are available: 1 No preemption victims found for incoming
        pod.'
      reason: Unschedulable
      status: "False"
      type: PodScheduled
    phase: Pending
    qosClass: Burstable
kind: List
metadata:
  resourceVersion: ""
