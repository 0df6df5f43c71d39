"""Stage 2 of ingest: consumes the samples topic, and publishes its jobs' snapshots."""

import asyncio
from collections import defaultdict
from functools import lru_cache, partial

from aiokafka.partitioner import murmur2  # type: ignore[import-untyped]

from controller.metrics.samples import parse_batch
from controller.metrics.snapshots.builder import SnapshotBuilder
from controller.targets.base import Target
from schemas.messages.snapshot import Snapshot
from streams.ingest.consumer import create_consumer
from streams.kafka.dead_letters import send_dead_letter
from streams.runtime.context import Runtime
from streams.runtime.snapshots import publish_snapshots, read_jobs

_COMPONENT = "assembler"
_PUBLISH_INTERVAL_SECONDS = 0.25
_MAX_POLL_MESSAGES = 100


class Assembler:
    def __init__(self, runtime: Runtime, targets: dict[str, Target]) -> None:
        self._runtime, self._targets = runtime, targets
        client = runtime.kafka_client
        self._topic = client.get_name("samples")
        group = client.get_name("assemblers")
        self._consumer = create_consumer(client.settings, group, [self._topic], should_replay=True)
        self._builder = SnapshotBuilder(runtime.settings.interval)
        self._graphs_by_cluster: dict[str, tuple[list[Snapshot], float]] = {}
        """The graphs, and the time at which they were read."""
        self._assigned_partitions: set[int] = set()
        self._partition_count = 1

    async def run(self) -> None:
        run_periodically = self._runtime.supervisor.run_periodically
        interval_seconds = self._runtime.settings.interval
        async with self._consumer, asyncio.TaskGroup() as tasks:
            for cluster, target in self._targets.items():
                read_graphs = partial(self._read_graphs, cluster, target)
                tasks.create_task(
                    run_periodically(f"cluster {cluster}", read_graphs, interval_seconds)
                )
            tasks.create_task(
                run_periodically(
                    "snapshot timer", self._publish_due_snapshots, _PUBLISH_INTERVAL_SECONDS
                )
            )
            await self._consume_samples()

    async def _consume_samples(self) -> None:
        consumer, runtime = self._consumer, self._runtime
        liveness = runtime.supervisor.get_liveness(_COMPONENT)
        while True:
            messages = await consumer.fetch_messages(_MAX_POLL_MESSAGES)
            if consumer.partitions is not None:
                runtime.supervisor.report_healthy(_COMPONENT)
                await self._update_assignment(consumer.partitions)
            for message in messages:
                if kafka_error := message.error():
                    raise consumer.translate_error(kafka_error)
                partition, offset = message.partition() or 0, message.offset() or 0
                liveness.record_message(partition, offset)
                try:
                    samples = parse_batch(message.value() or b"")
                    self._builder.add_samples(samples, runtime.store.get_timestamp())
                except Exception as error:
                    send_dead_letter(
                        runtime.kafka_client, self._topic, partition, offset, message.value(), error
                    )

    async def _update_assignment(self, partitions: set[int]) -> None:
        if partitions != self._assigned_partitions:
            self._partition_count = (await self._consumer.fetch_partition_counts())[self._topic]
            self._assigned_partitions = partitions
            for cluster in self._graphs_by_cluster:
                self._set_assigned_graphs(cluster)

    async def _read_graphs(self, cluster: str, target: Target) -> None:
        graphs = await read_jobs(self._runtime, target, metrics=False)
        self._graphs_by_cluster[cluster] = graphs, self._runtime.store.get_timestamp()
        self._set_assigned_graphs(cluster)

    def _set_assigned_graphs(self, cluster: str) -> None:
        """Jobs are assigned by partition, so exactly one process reports a job without samples."""
        graphs, read_at = self._graphs_by_cluster[cluster]
        assigned_graphs = (
            graph
            for graph in graphs
            if _hash_job_id(graph.job_id or "") % self._partition_count in self._assigned_partitions
        )
        self._builder.set_graphs(cluster, assigned_graphs, read_at)

    async def _publish_due_snapshots(self) -> None:
        snapshots_by_cluster = defaultdict(list)
        now = self._runtime.store.get_timestamp()
        for cluster, snapshot in self._builder.build_due_snapshots(now):
            snapshots_by_cluster[cluster].append(snapshot)
            # Building a whole fleet's snapshots would otherwise block the event loop.
            await asyncio.sleep(0)
        await asyncio.gather(
            *(
                publish_snapshots(self._runtime, cluster, snapshots)
                for cluster, snapshots in snapshots_by_cluster.items()
            )
        )


@lru_cache(2**16)
def _hash_job_id(job_id: str) -> int:
    """Return the hash that the producer's murmur2 partitioner computes."""
    return int(murmur2(job_id.encode())) & 0x7FFFFFFF
