"""Snapshots of one real job, which all tests in this module share."""

import os
from datetime import UTC, datetime

import httpx
import pytest

from controller.targets.base import TargetError
from deploy.local import DemoJob, JobOptions, wait_until
from schemas.messages.snapshot import JobCapabilities, parse_snapshot
from schemas.units import GIB, MIB
from tests.controller.targets.flink.polling import poll_until

RECORD_COUNT = 120


@pytest.fixture(scope="module")
def job(flink, kafka):
    """Four readers of five partitions in two topics, of which two partitions have records."""
    kafka.create_topic("always.empty", 3)
    options = JobOptions(
        other_topics="always.empty",
        parallelism=4,
        checkpoint_seconds=1,
        sink_group="apart",
        sink_forward=True,
        finished_source=True,
    )
    with DemoJob(flink, kafka, options, partitions=2) as job:
        job.load.send(RECORD_COUNT)
        wait_until(
            lambda: job.read_output_counts() == job.load.get_delivered_counts(),
            "the job to process all records",
        )
        yield job


def get_vertices_by_name(snapshot):
    return {vertex.name: vertex for vertex in snapshot.operators}


def has_final_metrics(snapshot):
    vertices = get_vertices_by_name(snapshot)
    source = vertices["Source: orders"]
    return (
        source.partitions
        and source.pending_records is not None
        and vertices["Source: nothing -> drop"].finished
        and sum(record_count or 0 for record_count in vertices["sink"].records_in) == RECORD_COUNT
    )


async def test_snapshot_contains_graph_metrics_and_resources(job, target):
    snapshot = await poll_until(lambda: target.read_snapshot(job.name), has_final_metrics)

    assert parse_snapshot(snapshot.model_dump_json()) == snapshot
    assert (snapshot.job, snapshot.job_id, snapshot.status) == (job.name, job.id, "RUNNING")
    vertices = get_vertices_by_name(snapshot)
    source, counter, sink = vertices["Source: orders"], vertices["count"], vertices["sink"]
    assert (source.partitions, source.pending_records) == (5, 0)
    assert (
        sum(source.records_in)
        == sum(counter.records_in)
        == sum(counter.records_out)
        == RECORD_COUNT
    )
    assert sorted(source.records_in) == [0, 0, RECORD_COUNT / 2, RECORD_COUNT / 2]
    # A subtask that has emitted no record has no event-time lag.
    assert [lag is not None for lag in source.event_time_lag_ms] == [
        record_count > 0 for record_count in source.records_in
    ]
    assert counter.event_time_lag_ms is None
    assert sum(counter.busy_ms) >= RECORD_COUNT * job.options.sleep_ms / 2
    assert len(counter.idle_ms) == len(counter.backpressured_ms) == counter.parallelism == 4
    assert (counter.max_parallelism, counter.finished, counter.partitions) == (128, False, None)
    assert (source.id, "HASH") in [(edge.source, edge.ship) for edge in counter.inputs]
    assert [(edge.source, edge.ship) for edge in sink.inputs] == [(counter.id, "FORWARD")]
    assert source.slot_sharing_group == counter.slot_sharing_group != sink.slot_sharing_group

    assert snapshot.checkpoints == "aligned"
    health = snapshot.checkpoint_health
    assert (health.interval_ms, health.timeout_ms, health.failures_in_a_row) == (1000, 600_000, 0)
    assert health.completed > 0 and health.duration_ms > 0 and health.state_bytes > 0
    assert (snapshot.failures, snapshot.oom_count, snapshot.free_slots) == (0, 0, 32 - 8)
    assert snapshot.control == JobCapabilities(resize=False, shared=True)

    resources = snapshot.resources
    assert (resources.slots_per_task_manager, resources.task_manager.cpu) == (32, 32)
    assert (resources.task_manager.memory, resources.job_manager.memory) == (1728 * MIB, 1600 * MIB)
    (task_manager,) = snapshot.task_managers
    assert task_manager.id in job.flink.task_managers
    assert 1 <= task_manager.cpu_limit <= os.process_cpu_count()
    assert (task_manager.managed_memory_used, task_manager.free_slots) == (0, 32 - 8)
    assert 0 < task_manager.network_memory_used < 1
    assert snapshot.job_manager.cpu_limit is None
    for jvm in (task_manager, snapshot.job_manager):
        assert 0 < jvm.memory_used < 1 and 100 * MIB < jvm.heap_bytes < GIB
        assert jvm.has_fixed_generations  # Local clusters use the serial collector.
        assert 0 < jvm.gc_ms < jvm.cpu_ms < 1e7
    assert snapshot.options["taskmanager.memory.process.size"] == "1728m"
    assert not {"jobmanager.memory.heap.size", "rest.port"} & snapshot.options.keys()


async def test_running_since_is_start_of_last_task(job, target):
    first_snapshot = await target.read_snapshot(job.name)
    second_snapshot = await target.read_snapshot(job.name, metrics=False)

    deployed_at_ms = max(
        vertex["start-time"] for vertex in job.flink.request_json(f"/jobs/{job.id}")["vertices"]
    )
    assert (
        datetime.fromtimestamp(deployed_at_ms / 1000, UTC)
        < first_snapshot.running_since
        < first_snapshot.time
    )
    assert second_snapshot.running_since == first_snapshot.running_since


async def test_running_since_is_unknown_while_a_task_initializes(job, target, transport):
    def set_task_initializing(details):
        details["vertices"][-1]["tasks"] |= {"RUNNING": 3, "INITIALIZING": 1}
        return details

    transport.rewriters[f"/jobs/{job.id}$"] = set_task_initializing
    snapshot = await target.read_snapshot(job.name)

    assert (snapshot.status, snapshot.running_since) == ("RUNNING", None)


async def test_graph_only_read_requests_no_metrics(job, flink, create_target, transport):
    target = await create_target(flink.url, transport, qualify=True, name="east")

    (snapshot,) = await target.read_snapshots(metrics=False)

    assert snapshot.job == f"east/{job.name}"
    assert list(snapshot.parallelism.values()) == [4] * 4
    assert {
        (vertex.records_in, vertex.busy_ms, vertex.pending_records) for vertex in snapshot.operators
    } == {(None, None, None)}
    assert not transport.find_requests("GET", "/metrics")
    assert await target.read_snapshot(job.name) is None


async def test_later_poll_does_not_request_cached_data(job, target, transport):
    await poll_until(lambda: target.read_snapshot(job.name), has_final_metrics)
    transport.requests.clear()

    await target.read_snapshots()

    assert not transport.find_requests(
        "GET", "/jobs/.*/(config|exceptions|subtasks/metrics|resource-req)"
    )
    assert len(transport.find_requests("GET", f"/jobs/{job.id}$")) == 1


async def test_incomplete_and_nan_metrics_are_unknown(job, target, transport):
    await poll_until(lambda: target.read_snapshot(job.name), has_final_metrics)

    def invalidate_metrics(vertex):
        vertex["subtasks"][0]["metrics"]["read-records-complete"] = False
        vertex["subtasks"][1]["metrics"]["accumulated-busy-time"] = "NaN"
        return vertex

    transport.rewriters[r"/vertices/\w+$"] = invalidate_metrics
    vertices = get_vertices_by_name(await target.read_snapshot(job.name))

    assert [value is None for value in vertices["count"].busy_ms] == [True, True, False, False]
    assert [value is None for value in vertices["count"].records_in] == [True] + [False] * 3
    assert vertices["Source: orders"].pending_records is None
    assert vertices["Source: orders"].partitions == 5


async def test_pending_records_is_unknown_if_a_subtask_lacks_the_gauge(job, target, transport):
    await poll_until(lambda: target.read_snapshot(job.name), has_final_metrics)

    def remove_pending_records_gauge(metrics):
        metrics.remove(
            next(metric for metric in metrics if metric["id"].endswith("pendingRecords"))
        )
        return metrics

    transport.rewriters[r"/vertices/\w+/metrics$"] = remove_pending_records_gauge

    assert (
        get_vertices_by_name(await target.read_snapshot(job.name))["Source: orders"].pending_records
        is None
    )


async def test_options_contain_task_manager_memory_layout_if_it_differs(job, target, transport):
    def increase_memory(response):
        layout = response["taskmanagers"][0]["memoryConfiguration"]
        layout |= {"totalProcessMemory": 4 * GIB, "managedMemory": GIB}
        return response

    buffer_options = {
        "taskmanager.memory.segment-size": "16kb",
        "taskmanager.network.memory.buffers-per-channel": "4",
    }
    transport.rewriters["/taskmanagers$"] = increase_memory
    transport.rewriters["/jobmanager/config"] = lambda options: [
        *options,
        *({"key": key, "value": value} for key, value in buffer_options.items()),
    ]
    snapshot = await target.read_snapshot(job.name, metrics=False)

    assert snapshot.resources.task_manager.memory == 4 * GIB
    assert snapshot.options["taskmanager.memory.managed.size"] == "1GiB"
    assert buffer_options.items() <= snapshot.options.items()


@pytest.mark.parametrize("cause", ["subtasks finished", "TaskManager lost"])
async def test_task_managers_are_reread_if_subtasks_leave_one(job, target, transport, cause):
    def move_first_subtask(vertex):
        vertex["subtasks"][0]["taskmanager-id"] = "other"
        return vertex

    def register_task_manager(response):
        response["taskmanagers"].append(response["taskmanagers"][0] | {"id": "other"})
        return response

    def finish_first_subtask(vertex):
        vertex["subtasks"][0]["status"] = "FINISHED"
        return vertex

    def count_finished_subtasks(details):
        for vertex in details["vertices"]:
            if vertex["tasks"]["RUNNING"]:
                vertex["tasks"] |= {"RUNNING": 3, "FINISHED": 1}
        return details

    async def read_free_slots():
        snapshot = await target.read_snapshot(job.name, metrics=False)
        return {jvm.id: jvm.free_slots for jvm in snapshot.task_managers}

    await poll_until(lambda: target.read_snapshot(job.name), has_final_metrics)
    (task_manager_id,) = job.flink.task_managers
    transport.rewriters[r"/vertices/\w+$"] = move_first_subtask
    transport.rewriters["/taskmanagers$"] = register_task_manager
    await target.read_snapshot(job.name)
    assert await read_free_slots() == {task_manager_id: 32 - 6, "other": 32 - 2}

    if cause == "subtasks finished":
        transport.rewriters[r"/vertices/\w+$"] = finish_first_subtask
        transport.rewriters[f"/jobs/{job.id}$"] = count_finished_subtasks
    else:
        transport.rewriters.clear()

    assert list(await read_free_slots()) == [task_manager_id]


async def test_task_manager_without_slots_is_ignored(job, target, transport):
    def remove_slots(response):
        response["taskmanagers"][0] |= {"slotsNumber": 0, "freeSlots": 0}
        return response

    transport.rewriters["/taskmanagers$"] = remove_slots
    snapshot = await target.read_snapshot(job.name, metrics=False)

    assert snapshot.resources.slots_per_task_manager is None


async def test_native_kubernetes_application_reports_cpu_and_no_free_slots(job, target, transport):
    native_options = {
        "execution.target": "embedded",
        "kubernetes.internal.jobmanager.entrypoint.class": "KubernetesApplicationClusterEntrypoint",
        "kubernetes.taskmanager.cpu.amount": "1.5",
        "kubernetes.jobmanager.cpu": "0.5",
    }
    transport.rewriters["/jobmanager/config"] = lambda _: [
        {"key": key, "value": value} for key, value in native_options.items()
    ]
    snapshot = await target.read_snapshot(job.name, metrics=False)

    assert (snapshot.resources.task_manager.cpu, snapshot.resources.job_manager.cpu) == (1.5, 0.5)
    assert snapshot.task_managers[0].cpu_limit <= 1.5 and snapshot.job_manager.cpu_limit == 0.5
    assert (snapshot.free_slots, snapshot.control.shared) == (None, False)


async def test_unreadable_job_does_not_affect_other_jobs(job, demo_job, target, transport):
    transport.rewriters[f"/jobs/{job.id}$"] = lambda _: httpx.Response(
        500, json={"errors": ["Broken."]}
    )
    with pytest.raises(TargetError, match="Broken"):
        await target.read_snapshots()

    other_job = demo_job(checkpoint_seconds=0)
    transport.requests.clear()
    (snapshot,) = await target.read_snapshots()

    assert (snapshot.job, snapshot.checkpoints) == (other_job.name, "none")
