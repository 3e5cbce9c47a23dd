# For `promtool test rules`. Each run has one sample a minute.
rule_files: [../../../deploy/components/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a learner that stops updating or disappears is stalled, unless its run has finished or has no actors
    interval: 1m
    input_series:
      - {series: 'foxfleet_run_state{namespace="healthy", state="running"}', values: 1x40}
      - {series: 'foxfleet_learner_peers{namespace="healthy", role="actor"}', values: 2x40}
      - {series: 'foxfleet_learner_updates_total{namespace="healthy"}', values: 0+100x10 0+100x30}
      - {series: 'foxfleet_run_state{namespace="stuck", state="running"}', values: 1x40}
      - {series: 'foxfleet_learner_peers{namespace="stuck", role="actor"}', values: 2x40}
      - {series: 'foxfleet_learner_updates_total{namespace="stuck"}', values: 0+100x10 1000x30}
      - {series: 'foxfleet_run_state{namespace="gone", state="running"}', values: 1x10 stale}
      - {series: 'foxfleet_learner_updates_total{namespace="gone"}', values: 0+100x10 stale}
      - {series: 'foxfleet_run_state{namespace="finished", state="running"}', values: 1x9 0 0 stale}
      - {series: 'foxfleet_learner_peers{namespace="finished", role="actor"}', values: 2x9 0x30}
      - {series: 'foxfleet_run_state{namespace="released", state="running"}', values: 1x9 0 stale}
      - {series: 'foxfleet_run_state{namespace="idle", state="running"}', values: 1x40}
      - {series: 'foxfleet_learner_peers{namespace="idle", role="actor"}', values: 2x9 0x30}
      - {series: 'foxfleet_learner_updates_total{namespace="idle"}', values: 0+100x10 1000x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: FoxfleetLearnerStalled}
      - eval_time: 30m
        alertname: FoxfleetLearnerStalled
        exp_alerts:
          - exp_labels: {namespace: stuck, severity: critical}
            exp_annotations: {summary: The learner in stuck is down or has made no update for 15 minutes.}
          - exp_labels: {namespace: gone, severity: critical}
            exp_annotations: {summary: The learner in gone is down or has made no update for 15 minutes.}
      - {eval_time: 13m, alertname: FoxfleetNoActors}

  - name: a run without actors is reported, unless it has ended
    interval: 1m
    input_series:
      - {series: 'foxfleet_run_state{namespace="idle", state="running"}', values: 1x20}
      - {series: 'foxfleet_learner_peers{namespace="idle", role="actor"}', values: 2x9 0x10}
      - {series: 'foxfleet_run_state{namespace="finished", state="running"}', values: 1x9 0x10}
      - {series: 'foxfleet_learner_peers{namespace="finished", role="actor"}', values: 2x9 0x10}
    alert_rule_test:
      - eval_time: 16m
        alertname: FoxfleetNoActors
        exp_alerts:
          - exp_labels: {namespace: idle, severity: warning}
            exp_annotations: {summary: The run in idle has had no actor for 5 minutes.}

  - name: a failure is reported after the run is scaled to zero, until the run is resumed
    interval: 1m
    input_series:
      - {series: 'foxfleet_run_state{namespace="a", state="non_finite"}', values: 0x4 1 stale}
      - {series: 'foxfleet_run_state{namespace="resumed", state="non_finite"}', values: 0x4 1 stale _x5 0x30}
      - {series: 'foxfleet_run_state{namespace="b", sweep="s", run="vdn/seed-0", state="checkpoint_failed"}', values: 0x4 1 stale}
      - {series: 'foxfleet_run_state{namespace="b", sweep="s", run="vdn/seed-1", state="checkpoint_failed"}', values: 0x40}
      - {series: 'foxfleet_run_state{namespace="c", state="failed"}', values: 0x4 1 stale}
      - {series: 'foxfleet_replay_snapshot_failures_total{namespace="d"}', values: 0x9 1x30}
      - {series: 'foxfleet_replay_snapshot_failures_total{namespace="resumed"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 4m, alertname: FoxfleetNonFiniteLoss}
      - {eval_time: 4m, alertname: FoxfleetCheckpointFailed}
      - {eval_time: 4m, alertname: FoxfleetRunFailed}
      - eval_time: 30m
        alertname: FoxfleetNonFiniteLoss
        exp_alerts:
          - exp_labels: {namespace: a, severity: critical}
            exp_annotations: {summary: "The run in a has stopped, because its loss became NaN or infinite."}
      - eval_time: 30m
        alertname: FoxfleetCheckpointFailed
        exp_alerts:
          - exp_labels: {namespace: b, sweep: s, run: vdn/seed-0, severity: critical}
            exp_annotations: {summary: "The run vdn/seed-0 in b has stopped, because it could not write a checkpoint."}
      - eval_time: 30m
        alertname: FoxfleetRunFailed
        exp_alerts:
          - exp_labels: {namespace: c, severity: critical}
            exp_annotations: {summary: "The run in c has stopped on an error, which `foxfleet cluster status` shows."}
      - eval_time: 30m
        alertname: FoxfleetSnapshotsFailing
        exp_alerts:
          - exp_labels: {namespace: d, severity: warning}
            exp_annotations: {summary: "A shard in d cannot write its snapshot, so a restart would lose episodes."}
