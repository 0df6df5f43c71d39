"""Decodes Flink's metrics and builds snapshots from them. Independent of Kafka."""
