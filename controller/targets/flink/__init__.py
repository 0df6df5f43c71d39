"""Flink's REST API: `target.FlinkTarget`, with its client, readers and rescaler."""
