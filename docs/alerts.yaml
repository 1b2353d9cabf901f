# Example Prometheus rules. They expect the scrape job to be named k3sprio.
groups:
  - name: k3sprio
    rules:
      - alert: K3sprioDown
        expr: up{job="k3sprio"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: k3sprio is not running, so batch work is neither held back nor protected.

      - alert: K3sprioCannotReachAPI
        expr: k3sprio_api_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: k3sprio cannot see new pods or admit queued ones.

      - alert: K3sprioBatchKilled
        expr: >-
          increase(k3sprio_kills_total[15m]) > 0
          or increase(k3sprio_actions_total{action="evict"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Batch work was lost. Run k3sprio history --action killed,evict,restart.

      - alert: K3sprioWebhookMissed
        expr: increase(k3sprio_webhook_missed_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Batch pods were created without being queued. Run k3sprio status.

      - alert: K3sprioPromiseAtRisk
        expr: k3sprio_warnings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads are at risk ({{ $labels.reason }}). Run k3sprio status."

      - alert: K3sprioPriorityStartsSlowly
        expr: >-
          increase(k3sprio_priority_start_seconds_sum[1h])
          / increase(k3sprio_priority_start_seconds_count[1h]) > 30
        labels: {severity: warning}
        annotations:
          summary: Priority work took over 30 s to start, on average. Image pulls count.

      - alert: K3sprioPriorityPending
        expr: k3sprio_priority_pending_seconds > 120
        labels: {severity: warning}
        annotations:
          summary: A priority pod has been waiting to start for over 2 minutes. Run k3sprio status.

      - alert: K3sprioPriorityWaits
        expr: rate(k3sprio_priority_wait_seconds_total[10m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Priority work waits for {{ $labels.resource }} over 10% of the time. To see which, run k3sprio report --since 15m."

      - alert: K3sprioPriorityInSwap
        expr: k3sprio_priority_swap_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Priority work has memory in swap."

      - alert: K3sprioBatchWaitsLong
        expr: k3sprio_longest_held_back_seconds{state=~"paused|queued"} > 6 * 3600
        labels: {severity: info}
        annotations:
          summary: "Batch work has been held back for 6 hours, and is {{ $labels.state }}."

      - alert: K3sprioDrainForgotten
        expr: k3sprio_drain_seconds > 0 and k3sprio_drain_awaited_pods == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The node has been drained for an hour, and admits no batch work. Reboot it, or run k3sprio drain --cancel."

      - alert: K3sprioDrainWaitsLong
        expr: k3sprio_drain_seconds > 2 * 86400 and k3sprio_drain_awaited_pods > 0
        labels: {severity: warning}
        annotations:
          summary: "A drain has admitted no new batch work for two days. To see what it waits for, run k3sprio status."

      - alert: K3sprioSwapNearlyFull
        expr: k3sprio_swap_used_bytes / sum without (device) (k3sprio_swap_size_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Swap is over 80% full. When it and RAM run out, the kernel kills batch work.

      - alert: K3sprioSwapWearsDisk
        expr: increase(k3sprio_swap_written_bytes_total[1d]) > 20 * 2^30
        labels: {severity: info}
        annotations:
          summary: Over 20 GiB went to swap in a day. Set the figure to suit your disk.

      - alert: K3sprioThrashing
        expr: k3sprio_pressure_ratio{resource="memory_full"} > 0.3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: All work on the node waits for memory over 30% of the time.

      - alert: K3sprioNodeProblem
        expr: problem_gauge{job="k3sprio"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The node has {{ $labels.type }} ({{ $labels.reason }}). Run k3sprio health status."
