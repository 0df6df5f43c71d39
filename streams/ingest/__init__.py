"""The ingest role: builds job snapshots from the metrics that shippers write to Kafka."""
