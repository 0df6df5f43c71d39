"""The demo job on a cluster, with its topics and its load."""

import uuid
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import httpx

from deploy.local.distributions import build_demo_jar
from deploy.local.flink import Flink
from deploy.local.kafka import Kafka
from deploy.local.load import LoadGenerator
from deploy.local.process import Service
from deploy.local.topic_reader import TopicReader


def _generate_name() -> str:
    return f"demo-{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class JobOptions:
    """The arguments of job/DemoJob.java: `Source: orders` -> `operator` -> `sink`."""

    name: str = field(default_factory=_generate_name)
    operator: str = "count"
    topic: str = field(default_factory=_generate_name)
    other_topics: str = ""  # Comma-separated existing topics that the source also reads.
    sleep_ms: float = 5  # Per record, so a subtask processes just under 1000 / sleep_ms records/s.
    parallelism: int = 1
    checkpoint_seconds: float = 10  # 0 disables checkpoints.
    unaligned: bool = False
    sink_limit: float = 0  # Total records/s of a TaskManager's sink subtasks. 0 is unlimited.
    sink_group: str = "default"  # The sink's slot-sharing group.
    sink_forward: bool = False  # A FORWARD edge to the sink, instead of REBALANCE.
    leak_bytes: int = 0  # Heap that the operator retains per record, until it restarts.
    preload_bytes: int = 0  # Heap that the operator's first subtask allocates whenever it starts.
    bounded: bool = False  # Stop at the topic's end offsets at submission, as a batch job must.
    finished_source: bool = False  # Add `Source: nothing`, which finishes immediately.


class DemoWorkload:
    """The topics and the load of one demo job, on whichever cluster it runs."""

    def __init__(
        self,
        kafka: Kafka,
        options: JobOptions | None = None,
        *,
        rate: float = 0,
        hot_key_ratio: float = 0,
        partitions: int = 8,
    ) -> None:
        self.kafka = kafka
        self.options = options or JobOptions()
        self.name = self.options.name
        self._partition_count = partitions
        self._output_topic = f"{self.options.topic}-counts"
        self._output_reader = TopicReader(kafka.bootstrap_servers, self._output_topic)
        self._output_counts: dict[str, int] = {}
        kafka.create_topic(self.options.topic, partitions)
        kafka.create_topic(self._output_topic)
        self.load = LoadGenerator(
            kafka.bootstrap_servers, self.options.topic, partitions, rate, hot_key_ratio
        )

    def build_arguments(self) -> list[str]:
        arguments = asdict(self.options) | {
            "brokers": self.kafka.bootstrap_servers,
            "output": self._output_topic,
        }
        return [f"{key}={value}" for key, value in arguments.items()]

    def read_output_counts(self) -> dict[str, int]:
        """Return the highest count written for each key. It equals the input's at zero lag."""
        for message in self._output_reader:
            key, count = (message.key() or b"").decode(), int(message.value() or 0)
            self._output_counts[key] = max(count, self._output_counts.get(key, 0))
        return dict(self._output_counts)

    def read_input_counts(self) -> dict[str, int]:
        """Count the input topic's records by key, including any that were never acknowledged."""
        self.load.flush()
        records = TopicReader(
            self.kafka.bootstrap_servers, self.options.topic, self._partition_count
        )
        return Counter((record.key() or b"").decode() for record in records)


class DemoJob(DemoWorkload, Service):
    """A demo job on a session cluster. `config` holds Flink options for this job only."""

    def __init__(
        self,
        flink: Flink,
        kafka: Kafka,
        options: JobOptions | None = None,
        *,
        rate: float = 0,
        hot_key_ratio: float = 0,
        partitions: int = 8,
        config: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            kafka, options, rate=rate, hot_key_ratio=hot_key_ratio, partitions=partitions
        )
        self.flink = flink
        self.config = dict(config or {})
        self.id = ""

    def start(self) -> None:
        self.submit()

    def submit(self, savepoint: str | None = None, *, wait: bool = True) -> None:
        """Submit or resubmit the job, with the current `flink`, `options` and `config`."""
        self.id = self.flink.submit_job(
            build_demo_jar(self.flink.version), self.build_arguments(), self.config, savepoint
        )
        if wait:
            self.flink.wait_until_running(self.id)

    def get_parallelism(self) -> dict[str, int]:
        return self.flink.get_parallelism(self.id)

    def close(self) -> None:
        self.load.stop()
        with suppress(httpx.TransportError):  # A cluster that is down has no job to cancel.
            self.flink.cancel_job(self.id)
