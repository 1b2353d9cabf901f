# /etc/k3sprio/config.yaml. Every key is optional; ../config.md lists them all.
version: 1

# Roles for work whose manifests you cannot edit. The first rule that gives a role wins.
rules:
  - name: inference
    match:
      namespace: vision
      labels: { app: detector }
    role: priority
    active-when: busy
  - name: nightly
    match:
      owner: CronJob/nightly-*
    role: batch
    on-priority: pause
  - name: backups
    match:
      unit: backup.service
    role: batch

windows:
  - name: day shift
    days: mon-fri
    from: "08:00"
    to: "17:30"
    time-zone: Europe/Berlin
    action: throttle

batch:
  max-pause: 20m

swap:
  max-per-pod: 8Gi
  daily-write-budget: 20Gi
