"""A synthetic job and its scraped series, for loading into Prometheus."""

import json
from collections import defaultdict

from benchmarks.shippers import TASK_METRIC_PREFIX, generate_task_metrics
from schemas.messages.snapshot import Snapshot
from schemas.units import HOUR

NOW = 1_700_000_400
# The name and the ids contain characters that PromQL has to escape.
JOB_NAME = 'orders "eu" \\ .*|é"} or up{a="'
TASK_MANAGER_IDS = ["10.0.0.1:6122-a(b", "tm+2"]


def build_graph(now, job_id="new", running_since=NOW - HOUR):
    return Snapshot(
        version=1,
        job=JOB_NAME,
        job_id=job_id,
        time=now,
        status="RUNNING",
        running_since=running_since,
        operators=[
            {"id": "in", "parallelism": 2, "inputs": []},
            {"id": "count", "parallelism": 2, "inputs": [{"from": "in"}]},
        ],
        task_managers=[
            {"id": task_manager_id, "cpu_limit": 1.5, "free_slots": 1}
            for task_manager_id in TASK_MANAGER_IDS
        ],
        job_manager={"cpu_limit": 0.5},
    )


def format_series_name(metric_name, labels):
    label_pairs = (
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in labels.items()
    )
    return f"{metric_name}{{{','.join(label_pairs)}}}"


def build_job_series(graph, times, rate, *, backlog_rate=0, task_manager_ids=TASK_MANAGER_IDS):
    """Each subtask reads `rate` records/s. The second TaskManager is scraped 20 s later."""
    series = defaultdict(list)
    rates = {"records_in": rate, "records_out": rate, "busy_ms": 400, "idle_ms": 600}
    rates["backpressured_ms"] = 0
    for index, task_manager_id in enumerate(task_manager_ids):
        for time in (time + 20 * index for time in times):
            uptime_seconds = time - times[0]
            vertices = [
                vertex.model_copy(
                    update={
                        key: [value * uptime_seconds] * vertex.parallelism
                        for key, value in rates.items()
                    }
                    | {"pending_records": None if vertex.inputs else backlog_rate * uptime_seconds}
                )
                for vertex in graph.operators
            ]
            snapshot = graph.model_copy(update={"operators": vertices})
            for metric in generate_task_metrics(snapshot, task_manager_ids):
                if metric.labels["tm_id"] == task_manager_id:
                    name = format_series_name(metric.name, metric.labels)
                    series[name].append((time, metric.value))
    return series


def build_site_series():
    """Return the job, its previous deployment, a concurrent job of its name, and another job."""
    times = range(int(NOW - 2 * HOUR), NOW + 1, 60)
    other_graph = build_graph(NOW, "other").model_copy(update={"job": "orders"})
    series = {
        **build_job_series(build_graph(NOW), times[60:], 100, backlog_rate=10),
        **build_job_series(build_graph(NOW, "old", NOW - 2 * HOUR), times[:59], 30),
        **build_job_series(build_graph(NOW, "staging"), times, 7),
        **build_job_series(other_graph, times, 9999),
    }
    labels = {"host": "10_0_0_7", "tm_id": TASK_MANAGER_IDS[0]}
    for suffix, value in {
        "JVM_Memory_Heap_Used": 1,
        "JVM_Memory_Heap_Max": 4,
        "Flink_Memory_Managed_Used": 3,
        "Flink_Memory_Managed_Total": 4,
        "Shuffle_Netty_UsedMemory": 1,
        "Shuffle_Netty_TotalMemory": 8,
    }.items():
        name = format_series_name(f"flink_taskmanager_Status_{suffix}", labels)
        series[name] = [(time, value) for time in times]
    # A series that lacks the required labels.
    series[f'{TASK_METRIC_PREFIX}numRecordsIn{{job_id="new"}}'] = [(time, 1) for time in times]
    return series
