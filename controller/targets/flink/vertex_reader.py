"""Reads one job vertex as `VertexMetrics`."""

from collections import Counter
from collections.abc import Sequence, Set

from controller.metrics.counters import Counters, Summarizer, format_event_time_lags
from controller.targets.flink.client import FlinkClient
from controller.targets.flink.responses import Edge, Subtask, Subtasks, TaskMetrics, Vertex
from controller.targets.flink.source_reader import SourceReader
from schemas.messages.snapshot import VertexInput, VertexMetrics

_MAX_VERTEX_NAME_LENGTH = 1024


class VertexReader:
    """Caches the vertex's properties until its tasks restart."""

    def __init__(self, client: FlinkClient, job_id: str, vertex_id: str) -> None:
        self._client = client
        self._path = f"/jobs/{job_id}/vertices/{vertex_id}"
        self._run_key: tuple[int, int] | None = None
        self._source_reader = SourceReader(client, self._path, None)
        self._summarizer = Summarizer()
        self._has_restarted = False
        self.running_since_ms: int | None = None
        """The time of the last subtask's transition to RUNNING, as of the latest `read_vertex`."""
        self.subtask_counts: Counter[str] = Counter()
        """The running subtasks, by TaskManager id."""

    async def read_vertex(
        self,
        vertex: Vertex,
        inputs: list[Edge],
        registered_ids: Set[str],
        *,
        should_read_metrics: bool,
        should_summarize: bool,
    ) -> VertexMetrics:
        """`registered_ids` are the ids of the cluster's TaskManagers."""
        run_key = vertex.start_time, vertex.parallelism
        if run_key != self._run_key or not vertex.is_started:
            self._run_key, self.running_since_ms, self.subtask_counts = run_key, None, Counter()
            partition_count = self._source_reader.partition_count
            self._source_reader = SourceReader(self._client, self._path, partition_count)
            self._summarizer = Summarizer()
        result = VertexMetrics(
            id=vertex.id,
            name=vertex.name[:_MAX_VERTEX_NAME_LENGTH],
            parallelism=vertex.parallelism,
            max_parallelism=vertex.max_parallelism if vertex.max_parallelism > 0 else None,
            inputs=[
                VertexInput.model_validate({"from": edge.id, "ship": edge.ship_strategy})
                for edge in inputs
            ],
            slot_sharing_group=vertex.slot_sharing_group,
            finished=vertex.status == "FINISHED",
            partitions=self._source_reader.partition_count if should_read_metrics else None,
        )
        if not vertex.is_started:
            return result
        subtasks: list[Subtask] = []
        # At parallelism 1, the job details already contain the subtask's counters.
        if (
            self.running_since_ms is None
            or (should_read_metrics and vertex.parallelism > 1)
            or self._is_placement_stale(vertex, registered_ids)
        ):
            subtasks = await self._read_subtasks(vertex)
        if not should_read_metrics or self.running_since_ms is None:
            return result

        counters = build_counters([subtask.metrics for subtask in subtasks] or [vertex.metrics])
        fields: dict[str, object] = {}
        if not inputs and result.finished:
            fields["pending_records"] = 0.0
        elif not inputs:
            finished_indexes = {
                subtask.subtask for subtask in subtasks if subtask.status == "FINISHED"
            }
            source = await self._source_reader.read_source(
                counters, finished_indexes, has_restarted=self._has_restarted
            )
            counters["records_in"] = source.records_in
            fields = source._asdict()
            del fields["records_in"]
            lags_ms = source.event_time_lag_ms or []
            fields["event_time_lag_ms"] = format_event_time_lags(
                lags_ms, should_summarize=should_summarize
            )
        if should_summarize:
            fields["summary"] = self._summarizer.summarize_counters(counters)
        else:
            fields |= counters
        return result.model_copy(update=fields)

    def _is_placement_stale(self, vertex: Vertex, registered_ids: Set[str]) -> bool:
        """A subtask can finish, or fail over with its region, while the start time is unchanged."""
        if self.subtask_counts.total() != vertex.tasks.get("RUNNING", 0):
            return True
        return bool(registered_ids) and not self.subtask_counts.keys() <= registered_ids

    async def _read_subtasks(self, vertex: Vertex) -> list[Subtask]:
        subtasks = (await self._client.get(self._path, Subtasks)).subtasks
        start_times_ms = [
            time_ms for subtask in subtasks if (time_ms := subtask.running_since_ms) is not None
        ]
        # The job may have restarted between the two requests.
        is_same_run = len(start_times_ms) == len(subtasks) == vertex.parallelism and (
            min(subtask.start_time for subtask in subtasks) == vertex.start_time
        )
        self.running_since_ms = max(start_times_ms) if is_same_run else None
        self._has_restarted = any(subtask.attempt for subtask in subtasks)
        self.subtask_counts = Counter(
            subtask.taskmanager_id for subtask in subtasks if subtask.status == "RUNNING"
        )
        return subtasks


def build_counters(subtask_metrics: Sequence[TaskMetrics]) -> Counters:
    """A subtask whose metrics are incomplete gets None for each counter."""
    rows = [metrics if metrics.is_complete else None for metrics in subtask_metrics]
    return Counters(
        records_in=[row.read_records if row else None for row in rows],
        records_out=[row.write_records if row else None for row in rows],
        busy_ms=[row.busy_ms if row else None for row in rows],
        backpressured_ms=[row.accumulated_backpressured_time if row else None for row in rows],
        idle_ms=[row.accumulated_idle_time if row else None for row in rows],
    )
