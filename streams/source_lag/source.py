"""One source vertex's lag, from its positions and the offsets of the clusters that may serve it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from controller.targets.positions import JobPositions, SourcePositions, SourceTopic
from schemas.messages.snapshot import MAX_LISTED_PARTITIONS, BrokerLag, Snapshot, VertexMetrics
from streams.source_lag.cluster import SourceCluster, TopicOffsets
from streams.source_lag.partition import PartitionTracker
from streams.source_lag.restored_positions import PositionHistory, Positions
from streams.source_lag.topic import MIN_IDLE_RATIO, TopicTracker

# Three of Flink's default metric fetch intervals.
MAX_POSITION_AGE_SECONDS = 30
# Transaction markers and compaction make the records read fewer than the offsets passed.
_MIN_RECORDS_PER_OFFSET = 0.8
_MAX_IDLE_PENDING_RECORDS = 10

type ClusterOffsets = Mapping[SourceCluster, Mapping[str, TopicOffsets] | None]


class SourceTracker:
    """Each round calls `update`, probes records for `list_partitions`, then calls `get_lag`."""

    def __init__(self) -> None:
        self.error: str | None = None
        """The cause and the fix, if the source's topics could not be located."""
        self.sample_time = 0.0
        self.is_idle = False
        self._history = PositionHistory()
        self._job_id: str | None = None
        self._topic_trackers: dict[tuple[SourceTopic, SourceCluster], TopicTracker] = {}
        self._clusters_by_topic: dict[SourceTopic, SourceCluster] = {}
        self._offsets_time = 0.0
        self._is_stale = self._has_clock = True

    def update(
        self,
        snapshot: Snapshot,
        vertex: VertexMetrics | None,
        job: JobPositions,
        source: SourcePositions,
        read_time: float,
        offsets: ClusterOffsets,
    ) -> None:
        if snapshot.job_id != self._job_id:  # A new deployment may read from another cluster.
            self._job_id, self._topic_trackers, self._clusters_by_topic = snapshot.job_id, {}, {}
        self._is_stale = source.age_seconds > MAX_POSITION_AGE_SECONDS
        self._has_clock = source.has_clock
        self.sample_time = read_time - (0 if self._is_stale else source.age_seconds)
        pending_records = vertex.pending_records if vertex else None
        # A source with pending records idles too, if it is throttled or its splits are paused.
        self.is_idle = (source.idle_ratio or 0) >= MIN_IDLE_RATIO and (
            (pending_records or 0) <= _MAX_IDLE_PENDING_RECORDS * len(source.partitions)
        )
        positions: Positions = {}
        if snapshot.running_since:
            attempt = snapshot.job_id, snapshot.running_since
            positions = self._history.get_known_positions(attempt, job, read_time)
            positions |= source.positions
        has_no_reported_backlog = self.is_idle and pending_records is not None
        self._locate_topics(
            source, positions, offsets, has_no_reported_backlog=has_no_reported_backlog
        )
        if not (self.error or self._is_stale):
            self._infer_positions(source, positions, job)
        if snapshot.running_since:
            self._history.record_positions(job, None if self._is_stale else positions, read_time)

    def list_partitions(self) -> Iterator[tuple[SourceCluster, PartitionTracker]]:
        if self.error is None:
            for topic, cluster in self._clusters_by_topic.items():
                for tracker in self._topic_trackers[topic, cluster].partitions.values():
                    yield cluster, tracker

    def get_lag(self) -> BrokerLag | None:
        trackers = [tracker for _, tracker in self.list_partitions()]
        if not trackers:
            return None
        lag = BrokerLag(
            time=datetime.fromtimestamp(self._offsets_time, UTC),
            end_offset_sum=sum(tracker.log.watermarks.end for tracker in trackers),
            partition_count=len(trackers),
        )
        partitions = [tracker.get_lag(self.sample_time) for tracker in trackers]
        record_counts = [
            partition.pending_records
            for partition in partitions
            if partition.pending_records is not None
        ]
        delays_ms = [
            partition.delay_ms for partition in partitions if partition.delay_ms is not None
        ]
        # No metric of an idle legacy source changes, so it is stale only if records are pending.
        if self._is_stale and (self._has_clock or any(record_counts)):
            return lag
        partitions.sort(
            key=lambda partition: (partition.delay_ms or 0, partition.pending_records or 0),
            reverse=True,
        )
        return lag.model_copy(
            update={
                "pending_records": sum(record_counts)
                if len(record_counts) == len(trackers)
                else None,
                "delay_ms": max(delays_ms) if len(delays_ms) == len(trackers) else None,
                "partitions": partitions[:MAX_LISTED_PARTITIONS],
            }
        )

    def _locate_topics(
        self,
        source: SourcePositions,
        positions: Positions,
        offsets: ClusterOffsets,
        *,
        has_no_reported_backlog: bool,
    ) -> None:
        indexes_by_topic: dict[SourceTopic, set[int]] = defaultdict(set)
        positions_by_topic: dict[SourceTopic, dict[int, int]] = defaultdict(dict)
        for topic, index in source.partitions:
            indexes_by_topic[topic].add(index)
        for (topic, index), position in positions.items():
            positions_by_topic[topic][index] = position
        self._topic_trackers = {
            key: tracker
            for key, tracker in self._topic_trackers.items()
            if key[0] in indexes_by_topic
        }
        self._clusters_by_topic = {
            key: cluster
            for key, cluster in self._clusters_by_topic.items()
            if key in indexes_by_topic
        }
        self.error = None
        for topic, indexes in indexes_by_topic.items():
            matching_clusters = []
            for cluster, topics in offsets.items():
                if topic_offsets := (topics or {}).get(topic.name):
                    tracker = self._topic_trackers.setdefault((topic, cluster), TopicTracker())
                    tracker.update_offsets(topic_offsets, indexes)
                    tracker.set_positions(positions_by_topic[topic])
                    if max(indexes) < topic_offsets.partition_count and tracker.verify_positions(
                        self.sample_time, has_no_reported_backlog=has_no_reported_backlog
                    ):
                        matching_clusters.append(cluster)
                        self._offsets_time = topic_offsets.time
            self.error = self._select_cluster(topic, matching_clusters, offsets) or self.error

    def _select_cluster(
        self, topic: SourceTopic, matching_clusters: list[SourceCluster], offsets: ClusterOffsets
    ) -> str | None:
        """Record the topic's cluster, or return why that is not possible."""
        if (
            len(matching_clusters) > 1
            and self._clusters_by_topic.get(topic) not in matching_clusters
        ):
            return (
                f"topic {topic.name} matches on several `source_kafka` entries; "
                "restrict them with `clusters` or `jobs`"
            )
        cluster = (
            self._clusters_by_topic[topic]
            if len(matching_clusters) > 1
            else next(iter(matching_clusters), None)
        )
        if cluster is None or cluster is not self._clusters_by_topic.get(topic):
            # An unreachable cluster may be the one that the source reads.
            for other_cluster, topics in offsets.items():
                if topics is None:
                    return f"Kafka at {other_cluster.settings.bootstrap_servers} cannot be read"
        if cluster is None:
            if any(topic.name in (topics or {}) for topics in offsets.values()):
                return (
                    f"the source's offsets do not match topic {topic.name} on `source_kafka`; "
                    "list the cluster that the job reads"
                )
            return (
                f"`source_kafka` lists no topic {topic.name}; list the cluster that the job "
                "reads, and allow Describe on the topic"
            )
        self._clusters_by_topic[topic] = cluster
        if not self._topic_trackers[topic, cluster].is_complete:
            return f"a partition of topic {topic.name} has no leader; check the brokers"
        return None

    def _infer_positions(
        self, source: SourcePositions, positions: Positions, job: JobPositions
    ) -> None:
        """Infer the positions of partitions that report none."""
        trackers = {
            (topic, index): (tracker, self._topic_trackers[topic, cluster].first_added_index)
            for topic, cluster in self._clusters_by_topic.items()
            for index, tracker in self._topic_trackers[topic, cluster].partitions.items()
        }
        passed_offset_count = sum(
            position - trackers[key][0].log.watermarks.start
            for key, position in source.positions.items()
            if key in trackers
        )
        has_started_at_earliest = job.restored_checkpoint_id is None and (
            0 < passed_offset_count * _MIN_RECORDS_PER_OFFSET <= (source.records_read or 0)
        )
        for key, (tracker, first_added_index) in trackers.items():
            if key in source.positions:
                continue
            log = tracker.log
            if self.is_idle and log.arrival_rate == 0 and key in source.partitions:
                positions[key] = log.end_offset
            elif key not in positions and (
                log.watermarks.start == log.end_offset
                or (has_started_at_earliest and not self.is_idle)
                # The enumerator starts a partition that it discovers at the earliest offset.
                or (first_added_index is not None and key[1] >= first_added_index)
            ):
                positions[key] = log.watermarks.start
            tracker.position = positions.get(key)
