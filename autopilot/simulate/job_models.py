"""Builds job models without a file: a typical one, or one measured from a running job."""

import math
import statistics
from typing import Any, cast, get_args

from autopilot.simulate.measured_usage import convert_usage, find_usage_blocker
from controller.policy.model.job_state import JobState
from controller.simulation.baselines.gauges import Counters, read_counters
from schemas.config.job_model import JobModel, ShipStrategy
from schemas.cost import ResourceSpec
from schemas.errors import validate_model
from schemas.messages.snapshot import Snapshot, VertexMetrics
from schemas.units import serialize_bytes

MIN_BUSY_MS = 1000  # Less busy time does not give a usable capacity estimate.
_UNLIMITED_CAPACITY = 1e12
_DEFAULT_MAX_PARALLELISM = 128
_MAX_NAME_LENGTH = 900  # Leaves space for a vertex id within `VertexModel.name`.


def build_typical_job_model(peak_rate: float) -> JobModel:
    """Return three vertices, of which the slowest needs about 20 subtasks at `peak_rate`."""
    vertices = [
        {"name": "read", "capacity": peak_rate / 8, "partitions": 24, "unevenness": 0.1},
        {
            "name": "aggregate",
            "capacity": peak_rate / 16,
            "inputs": "read",
            "unevenness": 0.2,
            "contention": 0.005,
        },
        {
            "name": "write",
            "capacity": peak_rate / 10,
            "inputs": {"from": "aggregate", "ship": "rebalance", "ratio": 0.5},
        },
    ]
    return JobModel.model_validate(
        {
            "name": "a typical job",
            # 120 has many divisors, which favors Apache's alignment to key groups.
            "operators": [vertex | {"max_parallelism": 120} for vertex in vertices],
            "resources": {"slots_per_task_manager": 2},
            "drift": 0.05,
            "noise": 0.03,
        }
    )


def build_measured_job_model(
    snapshot: Snapshot, state: JobState | None = None
) -> tuple[JobModel, list[str]] | None:
    """Return a model and notes, or None if the counters since the last restart are too low.

    `state` is the policy's after `snapshot`, and provides the CPU and memory usage.
    """
    vertices = [vertex for vertex in snapshot.operators if not vertex.finished]
    counters_by_id = {
        vertex.id: counters for vertex in vertices if (counters := read_counters(vertex))
    }
    if (
        len(counters_by_id) < len(vertices)
        or not any(counters.busy_ms >= MIN_BUSY_MS for counters in counters_by_id.values())
        or not any(counters_by_id[vertex.id].records_in for vertex in vertices if not vertex.inputs)
    ):
        return None
    names_by_id = _get_unique_names(vertices)
    notes = [
        "Capacities, ratios and skew were measured on the running job. Downtime, warm-up and "
        "contention are defaults: correct them with --save-job and --job."
    ]
    usage = convert_usage(state, counters_by_id) if state else None
    if usage:
        notes += usage.notes
    elif state:
        cause = find_usage_blocker(state) or "the job was not warmed up and under load"
        notes.append(f"CPU and memory are not simulated, because {cause}.")
    vertex_models = []
    for vertex in vertices:
        counters, name = counters_by_id[vertex.id], names_by_id[vertex.id]
        capacity = _UNLIMITED_CAPACITY
        if counters.busy_ms and counters.records_in:
            capacity = _round_significant(counters.records_in / counters.busy_ms * 1000)
        else:
            notes.append(f"{name} has no busy time or no input, so its capacity is unlimited.")
        edges = _estimate_edges(vertex, counters_by_id, names_by_id)
        source_fields = {
            "partitions": vertex.partitions or None,
            "traffic_weight": round(counters.records_in) or 1,
        }
        vertex_models.append(
            {
                "name": name,
                "capacity": capacity,
                "max_parallelism": vertex.max_parallelism or _DEFAULT_MAX_PARALLELISM,
                "slot_sharing_group": vertex.slot_sharing_group or "default",
                **({"inputs": edges} if edges else source_fields),
                **_estimate_skew(vertex, is_keyed=any(edge["ship"] == "hash" for edge in edges)),
                **(usage.fields_by_vertex_id[vertex.id] if usage else {}),
            }
        )
    fields = {
        "name": snapshot.job,
        "operators": vertex_models,
        "resources": _serialize_resources(
            usage.resource_spec if usage else ResourceSpec.from_resources(snapshot.resources)
        ),
        **(usage.job_fields if usage else {}),
    }
    return validate_model(JobModel, fields, snapshot.job), notes


def _get_unique_names(vertices: list[VertexMetrics]) -> dict[str, str]:
    names = [vertex.name or vertex.id for vertex in vertices]
    return {
        vertex.id: name[:_MAX_NAME_LENGTH] + (f" {vertex.id}" if names.count(name) > 1 else "")
        for vertex, name in zip(vertices, names, strict=True)
    }


def _estimate_edges(
    vertex: VertexMetrics, counters_by_id: dict[str, Counters], names_by_id: dict[str, str]
) -> list[dict[str, Any]]:
    """Flink has no per-edge counters, so split the input in proportion to the senders' output."""
    edges = [edge for edge in vertex.inputs if edge.source in counters_by_id]
    sent_record_count = sum(
        counters_by_id[edge.source].records_out
        * (vertex.parallelism if edge.ship == "BROADCAST" else 1)
        for edge in edges
    )
    received_ratio = (
        counters_by_id[vertex.id].records_in / sent_record_count if sent_record_count else 0
    )
    edge_models = []
    for edge in edges:
        sender_counters, ship_strategy = counters_by_id[edge.source], (edge.ship or "").lower()
        ratio = (
            sender_counters.records_out * received_ratio / sender_counters.records_in
            if sender_counters.records_in
            else 0
        )
        edge_models.append(
            {
                "from": names_by_id[edge.source],
                "ship": ship_strategy if ship_strategy in get_args(ShipStrategy) else "rebalance",
                "ratio": _round_significant(ratio),
            }
        )
    return edge_models


def _estimate_skew(vertex: VertexMetrics, is_keyed: bool) -> dict[str, float]:
    """Return `unevenness` if that explains the subtasks' loads, and otherwise `hot_key`."""
    input_counts, parallelism = (cast(list[float], vertex.records_in or []), vertex.parallelism)
    key_group_count = vertex.max_parallelism or _DEFAULT_MAX_PARALLELISM
    partition_count = key_group_count if is_keyed else vertex.partitions
    if (
        not partition_count
        or len(input_counts) < 2
        or not any(input_counts)
        or partition_count < parallelism
    ):
        return {}
    # Partitions are indivisible, so subtask loads vary even if all partitions are equal.
    remainder_ratio = partition_count % parallelism / parallelism
    assignment_variance = (
        remainder_ratio * (1 - remainder_ratio) * (parallelism / partition_count) ** 2
    )
    variance = statistics.pvariance(input_counts) / statistics.fmean(input_counts) ** 2
    variance = max(0, variance - assignment_variance)
    if (unevenness := math.sqrt(variance * partition_count / (parallelism - 1))) <= 1:
        return {"unevenness": round(unevenness, 2)}
    return {
        "hot_key": round(
            (max(input_counts) / sum(input_counts) * parallelism - 1) / (parallelism - 1), 3
        )
    }


def _serialize_resources(spec: ResourceSpec) -> dict[str, Any]:
    return {
        "slots_per_task_manager": spec.slots,
        "task_manager": {
            "cpu": spec.task_manager_cpu,
            "memory": serialize_bytes(spec.task_manager_memory),
        },
        "job_manager": {
            "cpu": spec.job_manager_cpu,
            "memory": serialize_bytes(spec.job_manager_memory),
        },
    }


def _round_significant(number: float) -> float:
    return float(f"{number:.4g}")
