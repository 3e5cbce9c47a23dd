# A run that has ended is scaled to zero, so its state is the last sample within six hours.
groups:
  - name: foxfleet
    rules:
      - alert: FoxfleetLearnerStalled
        expr: |
          max by (namespace, sweep, run) (last_over_time(foxfleet_run_state{state="running"}[6h])) == 1
          unless sum by (namespace, sweep, run) (rate(foxfleet_learner_updates_total[5m])) > 0
          unless max by (namespace, sweep, run) (foxfleet_learner_peers{role="actor"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            The learner {{ with $labels.run }}of {{ . }} {{ end }}in {{ $labels.namespace }}
            is down or has made no update for 15 minutes.
      - alert: FoxfleetNoActors
        expr: |
          max by (namespace, sweep, run) (foxfleet_learner_peers{role="actor"}) == 0
          and max by (namespace, sweep, run) (foxfleet_run_state{state="running"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The run {{ with $labels.run }}{{ . }} {{ end }}in {{ $labels.namespace }}
            has had no actor for 5 minutes.
      - alert: FoxfleetNonFiniteLoss
        expr: max by (namespace, sweep, run) (last_over_time(foxfleet_run_state{state="non_finite"}[6h])) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            The run {{ with $labels.run }}{{ . }} {{ end }}in {{ $labels.namespace }}
            has stopped, because its loss became NaN or infinite.
      - alert: FoxfleetCheckpointFailed
        expr: max by (namespace, sweep, run) (last_over_time(foxfleet_run_state{state="checkpoint_failed"}[6h])) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            The run {{ with $labels.run }}{{ . }} {{ end }}in {{ $labels.namespace }}
            has stopped, because it could not write a checkpoint.
      - alert: FoxfleetRunFailed
        expr: max by (namespace, sweep, run) (last_over_time(foxfleet_run_state{state="failed"}[6h])) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            The run {{ with $labels.run }}{{ . }} {{ end }}in {{ $labels.namespace }}
            has stopped on an error, which `foxfleet cluster status` shows.
      - alert: FoxfleetSnapshotsFailing
        expr: sum by (namespace, sweep, run) (increase(foxfleet_replay_snapshot_failures_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            A shard {{ with $labels.run }}of {{ . }} {{ end }}in {{ $labels.namespace }}
            cannot write its snapshot, so a restart would lose episodes.
