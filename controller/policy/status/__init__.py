"""The status of a job for the API, the CLI and Prometheus: gauges and lag status."""
