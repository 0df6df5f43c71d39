apiVersion: 1
providers:
  - {name: autopilot, type: file, options: {path: /etc/grafana/dashboards}}
