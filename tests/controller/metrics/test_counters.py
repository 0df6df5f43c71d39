from controller.metrics.counters import Summarizer, select_summarized_vertices
from controller.targets.flink.responses import TaskMetrics
from controller.targets.flink.vertex_reader import build_counters
from schemas.messages.snapshot import Snapshot, VertexMetrics

LARGE_VALUE = 10**13


def build_busy_counters(*busy_times_ms):
    """Return one subtask per value; None is a subtask whose metrics are incomplete."""
    return build_counters(
        [
            TaskMetrics()
            if busy_ms is None
            else TaskMetrics(
                LARGE_VALUE, True, LARGE_VALUE, True, busy_ms, LARGE_VALUE, LARGE_VALUE
            )
            for busy_ms in busy_times_ms
        ]
    )


def test_busiest_ms_accumulates_largest_subtask_increase_per_interval():
    summarizer = Summarizer()

    first_summary = summarizer.summarize_counters(build_busy_counters(900.0, 100.0))
    partial_summary = summarizer.summarize_counters(build_busy_counters(950.0, None))
    last_summary = summarizer.summarize_counters(build_busy_counters(1000.0, 900.0))

    assert (first_summary.subtasks, first_summary.busy_ms, first_summary.busiest_ms) == (
        2,
        1000,
        900,
    )
    assert (partial_summary.subtasks, partial_summary.records_in, partial_summary.busiest_ms) == (
        1,
        LARGE_VALUE,
        None,
    )
    assert (last_summary.records_out, last_summary.busiest_ms) == (2 * LARGE_VALUE, 900 + 800)


def test_only_vertices_with_highest_parallelism_are_summarized():
    assert select_summarized_vertices({"a": 1000, "b": 8}) == set()
    assert select_summarized_vertices({"a": 8, "b": 4000, "c": 1000}) == {"b"}


def test_200_vertices_at_parallelism_1000_fit_in_one_kafka_message():
    parallelism = {f"{index:032x}": 1000 for index in range(200)}
    counters = build_busy_counters(*[float(LARGE_VALUE)] * 1000)
    summarized_ids = select_summarized_vertices(parallelism)
    summary_fields = {"summary": Summarizer().summarize_counters(counters)}
    vertices = [
        VertexMetrics(
            id=vertex_id,
            name="n" * 1024,
            parallelism=1000,
            inputs=[],
            **(summary_fields if vertex_id in summarized_ids else counters),
        )
        for vertex_id in parallelism
    ]
    task_manager = {
        "id": "t" * 60,
        "memory_used": 0.1234,
        "heap_bytes": LARGE_VALUE,
        "gc_ms": LARGE_VALUE,
        "cpu_ms": LARGE_VALUE,
    }
    snapshot = Snapshot(
        version=1,
        job="wide",
        time="2027-01-04T09:00:00Z",
        status="RUNNING",
        operators=vertices,
        task_managers=[task_manager] * 1000,
    )

    assert len(snapshot.model_dump_json()) < 1_000_000
