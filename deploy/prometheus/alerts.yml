# Examples to adapt. The rules on runs drop `instance`, so that they hold across a change of leader.
groups:
  - name: callboard-runs
    rules:
      - alert: CallboardRunFailed
        expr: max by (run, name) (callboard_run_state{state="failed"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The run {{ $labels.run }} ({{ $labels.name }}) has failed. `callboard-head runs` has the cause."

      # Make the window longer than start-up, and than the longest step.
      - alert: CallboardRunStalled
        expr: |
          max by (run, name) (max_over_time(callboard_run_step[30m])) == min by (run, name) (min_over_time(callboard_run_step[30m]))
          and max by (run, name) (callboard_run_state{state="running"}) == 1
          and max by (run, name) (callboard_run_state{state="running"} offset 30m) == 1
        labels: {severity: critical}
        annotations:
          summary: "The run {{ $labels.run }} ({{ $labels.name }}) has made no step in 30 minutes."

      - alert: CallboardRunRestartsOften
        expr: max by (run, name, model) (increase(callboard_run_restarts_total[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} in the run {{ $labels.run }} has restarted more than 5 times in an hour."

      # x - x is 0 for every x but NaN and the infinities.
      - alert: CallboardMetricNotFinite
        expr: |
          count by (run, name, metric) (callboard_run_metric - callboard_run_metric != 0)
          and on (run, name) callboard_run_state{state="running"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.metric }} in the run {{ $labels.run }} is not finite."

  - name: callboard-cluster
    rules:
      - alert: CallboardHasNoLeader
        expr: sum(callboard_raft_leader) == 0 or absent(callboard_raft_leader)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No head leads, so runs are paused.

      - alert: CallboardHeadDown
        expr: count(callboard_raft_voters) < max(callboard_raft_voters)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A head does not answer. `callboard-head status` says which.

      - alert: CallboardWorkerLost
        expr: max by (worker) (callboard_cluster_worker_up) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.worker }} is lost."

      - alert: CallboardGPUCordoned
        expr: max by (worker, gpu) (callboard_cluster_gpu_cordoned) == 1
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.worker }} is cordoned. `callboard-head status` has the cause."

      - alert: CallboardStoreNearlyFull
        expr: max by (worker) (callboard_cluster_store_used_bytes / callboard_cluster_store_size_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store on {{ $labels.worker }} is over 90% full. Raise --store-size."
