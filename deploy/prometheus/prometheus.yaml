global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: flink-autopilot
    # Keeps the `job` label of a Flink job's series.
    honor_labels: true
    static_configs:
      - targets: ["autopilot:8080"]
