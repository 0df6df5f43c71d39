rule_files: [alerts.yaml]
tests:
  - name: a healthy service fires no alert
    interval: 1m
    input_series:
      - {series: 'up{job="flink-autopilot"}', values: 1x60}
      - {series: 'autopilot_up{part="redis"}', values: 1x40 0 0 1x18}
      - {series: autopilot_fleet_paused, values: 0x60}
      - {series: 'autopilot_commands_total{outcome="applied"}', values: 0+1x60}
      - {series: 'autopilot_commands_total{outcome="failed"}', values: 3x60}
      - {series: 'autopilot_dead_letters_total{topic="metrics"}', values: 3x60}
      - {series: 'autopilot_job_read_timestamp_seconds{job="orders"}', values: 0+60x60}
      - {series: 'autopilot_job_delay_seconds{job="orders"}', values: 5x60}
      - {series: 'autopilot_job_health{job="orders",health="healthy"}', values: 1x39 stale _ _ 1x17}
      - {series: 'autopilot_job_health{job="orders",health="unknown"}', values: _x40 1 1 1 stale}
      - {series: 'autopilot_job_health{job="monitored",health="late"}', values: 1x60}
      - {series: 'autopilot_job_health{job="ignored",health="unknown"}', values: 1x60}
      - {series: 'autopilot_job_decision{job="ignored",mode="off",code="off"}', values: 1x60}
      - {series: 'autopilot_job_decision{job="orders",mode="autopilot",code="steady"}', values: 1x60}
      - {series: 'autopilot_job_read_timestamp_seconds{job="monitored"}', values: 0x60}
      - {series: 'autopilot_job_delay_seconds{job="monitored"}', values: 900x60}
      - {series: 'autopilot_job_decision{job="monitored",mode="monitor",code="state_loss"}', values: 1x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 42m, exp_samples: []}
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}

  - name: every failure fires its alert
    interval: 1m
    input_series:
      - {series: 'up{job="flink-autopilot"}', values: 0x60}
      - {series: 'autopilot_up{part="redis"}', values: 0x60}
      - {series: autopilot_fleet_paused, values: 1x60}
      - {series: 'autopilot_commands_total{outcome="failed"}', values: 1x50 2x9}
      - {series: 'autopilot_dead_letters_total{topic="metrics"}', values: 1+1x60}
      - {series: 'autopilot_job_read_timestamp_seconds{job="orders"}', values: 0x60}
      - {series: 'autopilot_job_delay_seconds{job="orders"}', values: 900x60}
      - {series: 'autopilot_job_decision{job="orders",mode="autopilot",code="reverted"}', values: 1x60}
      - {series: 'autopilot_job_health{job="orders",health="unknown"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="AutopilotDown"}', value: 1}
          - {labels: '{alertname="AutopilotPartFailing"}', value: 1}
          - {labels: '{alertname="AutopilotFleetPaused"}', value: 1}
          - {labels: '{alertname="AutopilotChangeFailed"}', value: 1}
          - {labels: '{alertname="AutopilotDeadLetters"}', value: 1}
          - {labels: '{alertname="AutopilotJobSilent"}', value: 1}
          - {labels: '{alertname="AutopilotJobHealthUnknown"}', value: 1}
          - {labels: '{alertname="AutopilotJobUnhealthy"}', value: 1}
          - {labels: '{alertname="AutopilotJobBehind"}', value: 1}
          - {labels: '{alertname="AutopilotJobHeld"}', value: 1}
    alert_rule_test:
      - alertname: AutopilotJobHeld
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: orders, code: reverted}
            exp_annotations: {summary: orders is blocked and needs manual action (reverted).}

  - name: a counter's first increment and an absent scrape target fire alerts
    interval: 1m
    input_series:
      - {series: 'autopilot_commands_total{outcome="failed"}', values: _x40 1x20}
      - {series: 'autopilot_dead_letters_total{topic="metrics"}', values: _x40 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="AutopilotDown"}', value: 1}
          - {labels: '{alertname="AutopilotChangeFailed"}', value: 1}
          - {labels: '{alertname="AutopilotDeadLetters"}', value: 1}

  - name: metrics that freeze for 10 minutes fire an alert, in monitor mode too
    interval: 1m
    input_series:
      - {series: 'up{job="flink-autopilot"}', values: 1x30}
      - {series: 'autopilot_job_read_timestamp_seconds{job="orders"}', values: 0+60x30}
      - {series: 'autopilot_job_decision{job="orders",mode="monitor",code="missing_metrics"}', values: 1x30}
      - {series: 'autopilot_job_health{job="orders",health="unknown"}', values: _x10 1x9 stale}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: '{alertname="AutopilotJobHealthUnknown",job="orders"}', value: 1}]
      - {expr: ALERTS, eval_time: 21m, exp_samples: []}

  - name: a job that alternates between down, unknown and late fires an alert
    interval: 1m
    input_series:
      - {series: 'up{job="flink-autopilot"}', values: 1x20}
      - {series: 'autopilot_job_decision{job="orders",mode="autopilot",code="not_running"}', values: 1x20}
      - {series: 'autopilot_job_health{job="orders",health="down"}', values: 1x5 stale}
      - {series: 'autopilot_job_health{job="orders",health="unknown"}', values: _x6 1 1 stale}
      - {series: 'autopilot_job_health{job="orders",health="late"}', values: _x8 1x12}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="AutopilotJobUnhealthy",job="orders"}', value: 1}]

  - name: a loss of state fires at once, names the savepoint, and outlasts an actuator restart
    interval: 1m
    input_series:
      - {series: 'autopilot_state_loss_timestamp_seconds{job="orders",path="s3://savepoint-1"}', values: _x10 600 stale}
    alert_rule_test:
      - {alertname: AutopilotStateNotRestored, eval_time: 9m, exp_alerts: []}
      - alertname: AutopilotStateNotRestored
        eval_time: 10m
        exp_alerts: &state_loss_alerts
          - exp_labels: {severity: critical, job: orders, path: "s3://savepoint-1"}
            exp_annotations:
              summary: >-
                orders was redeployed without its state, which is in s3://savepoint-1.
                `autopilot history` shows whether it has been restored since.
      - {alertname: AutopilotStateNotRestored, eval_time: 5h, exp_alerts: *state_loss_alerts}
      - {alertname: AutopilotStateNotRestored, eval_time: 7h, exp_alerts: []}
