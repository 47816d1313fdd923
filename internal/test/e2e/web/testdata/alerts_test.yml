# For promtool. Each rule has a series that sets it off, and one that must not.
rule_files: [../../../../../deploy/prometheus/alerts.yml]
tests:
  - name: all is well, across a change of leader
    interval: 1m
    input_series:
      - {series: 'callboard_raft_leader{instance="a"}', values: 1x20 0x20}
      - {series: 'callboard_raft_leader{instance="b"}', values: 0x20 1x20}
      - {series: 'callboard_raft_voters{instance="a"}', values: 2x40}
      - {series: 'callboard_raft_voters{instance="b"}', values: 2x40}
      - {series: 'callboard_run_step{run="r1", instance="a"}', values: 0+1x20 stale}
      - {series: 'callboard_run_step{run="r1", instance="b"}', values: _x21 21x19}
      - {series: 'callboard_run_state{run="r1", state="running"}', values: 1x40}
      - {series: 'callboard_run_state{run="r1", state="failed"}', values: 0x40}
      - {series: 'callboard_run_step{run="just started"}', values: _x35 0x5}
      - {series: 'callboard_run_state{run="just started", state="running"}', values: _x35 1x5}
      - {series: 'callboard_run_restarts_total{run="r1", model="policy"}', values: 0x20 2x20}
      - {series: 'callboard_run_metric{run="r1", metric="trainer/loss"}', values: 0.5x40}
      - {series: 'callboard_cluster_worker_up{worker="w"}', values: 1x40}
      - {series: 'callboard_cluster_gpu_cordoned{worker="w", gpu="0"}', values: 0x40}
      - {series: 'callboard_cluster_store_used_bytes{worker="w"}', values: 50x40}
      - {series: 'callboard_cluster_store_size_bytes{worker="w"}', values: 100x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}
  - name: nothing is
    interval: 1m
    input_series:
      - {series: 'callboard_raft_leader{instance="a"}', values: 0x40}
      - {series: 'callboard_raft_voters{instance="a"}', values: 3x40}
      - {series: 'callboard_run_step{run="r1"}', values: 7x40}
      - {series: 'callboard_run_state{run="r1", state="running"}', values: 1x40}
      - {series: 'callboard_run_state{run="r2", state="failed"}', values: 1x40}
      - {series: 'callboard_run_restarts_total{run="r1", model="policy"}', values: 0+1x40}
      - {series: 'callboard_run_metric{run="r1", metric="trainer/loss"}', values: 0.5x39 NaN}
      - {series: 'callboard_run_metric{run="r1", metric="trainer/grad_norm"}', values: 0.5x39 Inf}
      - {series: 'callboard_cluster_worker_up{worker="w"}', values: 0x40}
      - {series: 'callboard_cluster_gpu_cordoned{worker="w", gpu="0"}', values: 1x40}
      - {series: 'callboard_cluster_store_used_bytes{worker="w"}', values: 95x40}
      - {series: 'callboard_cluster_store_size_bytes{worker="w"}', values: 100x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="CallboardRunFailed"}', value: 1}
          - {labels: '{alertname="CallboardRunStalled"}', value: 1}
          - {labels: '{alertname="CallboardRunRestartsOften"}', value: 1}
          - {labels: '{alertname="CallboardMetricNotFinite"}', value: 2}
          - {labels: '{alertname="CallboardHasNoLeader"}', value: 1}
          - {labels: '{alertname="CallboardHeadDown"}', value: 1}
          - {labels: '{alertname="CallboardWorkerLost"}', value: 1}
          - {labels: '{alertname="CallboardGPUCordoned"}', value: 1}
          - {labels: '{alertname="CallboardStoreNearlyFull"}', value: 1}
