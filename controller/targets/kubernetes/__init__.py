"""The target for jobs that the Flink Kubernetes Operator manages."""
