"""Publishes snapshots to Autopilot from a custom metrics source: one per job and interval.

    python examples/producer.py localhost:9092 autopilot.metrics

The message schema is docs/schemas/snapshot.json. Replace `read_job` with your own source.
"""

import json
import sys
import time
from datetime import UTC, datetime

from confluent_kafka import Producer

START_TIME = datetime.now(UTC)


def read_job() -> dict[str, object]:
    """Return a synthetic job that reads 500 records/s. Counters are cumulative, per subtask."""
    now = datetime.now(UTC)
    uptime_seconds = (now - START_TIME).total_seconds()
    counters = {
        "records_in": [250 * uptime_seconds] * 2,
        "records_out": [250 * uptime_seconds] * 2,
        "busy_ms": [600 * uptime_seconds] * 2,
        "idle_ms": [400 * uptime_seconds] * 2,
        "backpressured_ms": [0, 0],
    }
    return {
        "version": 1,
        "job": "orders",
        "time": now.isoformat(),
        "status": "RUNNING",
        "running_since": START_TIME.isoformat(),
        "checkpoints": "aligned",
        "operators": [
            {"id": "a1", "parallelism": 2, "inputs": [], "pending_records": 0, **counters},
            {"id": "b2", "parallelism": 2, "inputs": [{"from": "a1", "ship": "HASH"}], **counters},
        ],
    }


def main(bootstrap_servers: str, topic: str, interval_seconds: str = "10") -> None:
    # All snapshots of a job must go to the partition that Kafka's Java client would choose.
    producer = Producer({"bootstrap.servers": bootstrap_servers, "partitioner": "murmur2_random"})
    while True:
        snapshot = read_job()
        producer.produce(topic, json.dumps(snapshot), key=str(snapshot["job"]))
        producer.flush()
        time.sleep(float(interval_seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
