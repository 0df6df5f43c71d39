"""A deterministic simulator of a Flink job, and the autoscalers that can run against it."""
