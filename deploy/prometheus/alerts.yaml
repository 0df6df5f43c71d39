groups:
  - name: flink-autopilot
    rules:
      - alert: AutopilotDown
        expr: up{job="flink-autopilot"} == 0 or absent(up{job="flink-autopilot"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An Autopilot process is unreachable. Jobs keep their current allocations.

      - alert: AutopilotPartFailing
        expr: min by (part) (autopilot_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} is failing. Run `autopilot doctor` for the cause and the fix."

      - alert: AutopilotFleetPaused
        expr: max(autopilot_fleet_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Scaling is paused for all jobs. `autopilot status` shows the reason.

      # A counter's series starts at its first increment, which increase() does not count.
      - alert: AutopilotChangeFailed
        expr: |
          sum(
            (autopilot_commands_total{outcome="failed"} unless autopilot_commands_total offset 30m)
            or increase(autopilot_commands_total{outcome="failed"}[30m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A change failed in the last 30 minutes. `autopilot history` has the cause.

      # `max_over_time` keeps the alert firing if the actuator restarts.
      - alert: AutopilotStateNotRestored
        expr: time() - max by (job, path) (max_over_time(autopilot_state_loss_timestamp_seconds[6h])) < 6 * 3600
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.job }} was redeployed without its state, which is in {{ $labels.path }}.
            `autopilot history` shows whether it has been restored since.

      - alert: AutopilotDeadLetters
        expr: |
          sum by (topic) (
            (autopilot_dead_letters_total unless autopilot_dead_letters_total offset 30m)
            or increase(autopilot_dead_letters_total[30m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages on {{ $labels.topic }} could not be processed. See the dead-letter topic.

      - alert: AutopilotJobSilent
        expr: |
          time() - max by (job) (autopilot_job_read_timestamp_seconds) > 300
          and on (job) autopilot_job_decision{mode=~"autopilot|scheduled"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No metrics arrive for {{ $labels.job }}, so it is not rescaled.

      # Flink's metrics freeze for 10 minutes after a TaskManager dies, so `for` is well below that.
      - alert: AutopilotJobHealthUnknown
        expr: |
          max by (job) (autopilot_job_health{health="unknown"})
          and on (job) autopilot_job_decision{mode!="off"}
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The metrics of {{ $labels.job }} are missing or frozen. See `autopilot status`.

      # One alert for all three states, as a job in a crash loop alternates between them.
      - alert: AutopilotJobUnhealthy
        expr: |
          max by (job) (autopilot_job_health{health=~"late|down|unknown"})
          and on (job) autopilot_job_decision{mode=~"autopilot|scheduled"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has been late, down or without usable metrics for 15 minutes."

      - alert: AutopilotJobBehind
        expr: |
          max by (job) (autopilot_job_delay_seconds) > 300
          and on (job) autopilot_job_decision{mode=~"autopilot|scheduled"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had more than 5 minutes of lag for 15 minutes."

      - alert: AutopilotJobHeld
        expr: |
          max by (job, code) (autopilot_job_decision{
            mode=~"autopilot|scheduled",
            code=~"bad_policy|bad_spec|default_scheduler|namesake|operator_error|other_autoscaler|reactive_mode|reverted|rolled_back|state_loss|unreadable"
          })
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is blocked and needs manual action ({{ $labels.code }})."
