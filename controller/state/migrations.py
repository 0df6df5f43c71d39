"""Decodes a stored `JobState` of any released version.

A migration converts one version's plain document into the next one's. It names only stored keys,
never the model's classes, so that it stays valid when the model changes again.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from controller.policy.model.job_state import STATE_VERSION, JobState

type _Document = dict[str, Any]
type _Converter = Callable[[Any], Any]


class _Header(msgspec.Struct):
    version: int


def decode_job_state(encoded_state: bytes) -> JobState:
    """Raise `ValueError` if `encoded_state` (MessagePack) is malformed or of an unknown version."""
    try:
        version = msgspec.msgpack.decode(encoded_state, type=_Header).version
        if version == STATE_VERSION:
            return msgspec.msgpack.decode(encoded_state, type=JobState)
        if version not in _MIGRATIONS:
            raise ValueError(f"job state has version {version}; expected 1 to {STATE_VERSION}")
        document = msgspec.msgpack.decode(encoded_state)
        for source_version in range(version, STATE_VERSION):
            document = _MIGRATIONS[source_version](document) | {"version": source_version + 1}
        return msgspec.convert(document, JobState)
    except (msgspec.MsgspecError, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"job state is malformed: {error!r}") from error


def _build_struct_converter(
    *unchanged_keys: str, **renamed_keys: str | tuple[str, _Converter]
) -> _Converter:
    """Each keyword maps an old key to its new key, optionally with a converter for its value."""

    def convert_struct(old_document: _Document | None) -> _Document | None:
        if old_document is None:
            return None
        new_document = {key: old_document[key] for key in unchanged_keys}
        for old_key, rule in renamed_keys.items():
            if isinstance(rule, str):
                new_document[rule] = old_document[old_key]
            else:
                new_key, convert_value = rule
                new_document[new_key] = convert_value(old_document[old_key])
        return new_document

    return convert_struct


def _build_dict_converter(convert_value: _Converter) -> _Converter:
    return lambda old_document: {key: convert_value(value) for key, value in old_document.items()}


# Version 1, of release 0.1.0, was flat. Structs that are stored as arrays need no conversion.

_convert_run = _build_struct_converter(
    "status",
    since="running_since",
    last_seen_running="last_running_at",
    gives_start="reports_start_time",
)

_convert_vertex = _build_struct_converter(
    "id",
    "name",
    "parallelism",
    "max_parallelism",
    "inputs",
    group="slot_sharing_group",
    finished="is_finished",
    units="partition_or_key_group_count",
)
_convert_topology = _build_struct_converter(
    "options",
    "job_id",
    "deployed_at",
    graph=("graph", _build_dict_converter(_convert_vertex)),
    machines="resource_spec",
    unreported="unreported_resources",
    shared="is_shared_cluster",
    resizable="is_resizable",
)

_convert_load = _build_struct_converter(
    rate_in="input_rate",
    rate_out="output_rate",
    busy="mean_utilization",
    busiest="max_subtask_utilization",
    backpressured="backpressure_ratio",
    arrivals="arrival_rate",
    least_pending="min_pending_records",
)
_convert_window = _build_struct_converter(readings="samples", load=("load", _convert_load))
_convert_backlog = _build_struct_converter(
    "time",
    pending="pending_record_count",
    read="records_read",
    marks="arrival_counts",
    delay="lag_seconds",
    usual="baseline_rate",
    silent_since="no_input_since",
)
_convert_jvm_usage = _build_struct_converter(
    "time",
    "counters",
    gc="max_gc_ratio",
    job_manager_gc="job_manager_gc_ratio",
    cores="max_cpu_cores",
    collecting="high_gc_since",
    job_manager_collecting="job_manager_high_gc_since",
)
_convert_cpu_peak = _build_struct_converter(
    "since", today="current_day_cores", yesterday="previous_day_cores"
)
_convert_jvm = _build_struct_converter(
    "time",
    "oom_count",
    "oom_at",
    heap="max_live_heap_ratio",
    full="high_heap_since",
    empty="low_heap_timer",
    usage=("usage", _convert_jvm_usage),
    cpu=("cpu_peak", _convert_cpu_peak),
    too_small="max_oom_process_bytes",
    failures="failure_count",
    failed_at="failure_times",
    counted_by="counter_source",
)
_convert_metrics = _build_struct_converter(
    windows=("windows", _build_dict_converter(_convert_window)),
    backlogs=("backlogs", _build_dict_converter(_convert_backlog)),
    health=("jvm", _convert_jvm),
)

_convert_capacity = _build_struct_converter(
    "parallelism",
    "fetch_limit",
    rate="input_rate",
    busy="total_utilization",
    busiest="max_subtask_utilization",
    seconds="sample_seconds",
    earlier="previous_measurement",
    steps="contention_sums",
    burst="burst_seconds",
    worst_burst="max_burst_seconds",
)
_convert_evaluation = _build_struct_converter(
    "parallelism", before=("baseline", _convert_capacity), failing="shortfall"
)
_convert_throughput_limit = _build_struct_converter(
    "parallelism",
    "retry_at",
    rate="max_rate",
    tried="attempted_parallelism",
    skewed="is_skewed",
    at="detected_at",
    count="attempt_count",
)
_convert_estimates = _build_struct_converter(
    profiles=("capacities", _build_dict_converter(_convert_capacity)),
    edges="selectivities",
    trials=("scale_up_evaluations", _build_dict_converter(_convert_evaluation)),
    ceilings=("throughput_limits", _build_dict_converter(_convert_throughput_limit)),
    cold_loss="warmup_loss_seconds",
)

_convert_allocation = _build_struct_converter("parallelism", machines="resource_spec")
_convert_change = _build_struct_converter(
    "origin",
    at="issued_at",
    before=("previous", _convert_allocation),
    target=("target", _convert_allocation),
    interrupted="interrupted_run_start",
    arrived="applied_at",
    restarts="failure_count",
)
_convert_failed_change = _build_struct_converter(
    at="failed_at",
    before=("previous", _convert_allocation),
    target=("target", _convert_allocation),
    crashed="has_crashed",
    count="attempt_count",
)
_convert_timing = _build_struct_converter(
    lead="lead_seconds",
    downtime="downtime_seconds",
    warm_up="warmup_seconds",
    measured="is_measured",
)
_convert_changes = _build_struct_converter(
    "changed_at",
    "redeployed_at",
    running=("current_allocation", _convert_allocation),
    latest=("latest", _convert_change),
    outside_at="external_change_at",
    disturbed_at="external_restart_at",
    setback=("failed_change", _convert_failed_change),
    timing=("timing", _convert_timing),
)

_convert_forecast_model = _build_struct_converter("weights", "errors", time="fitted_at")
_convert_rate_trend = _build_struct_converter(
    "saturated_since",
    time="updated_at",
    rate="arrival_rate",
    level="smoothed_rate",
    rising="rising_sample_count",
    model=("forecast_model", _convert_forecast_model),
)


def _convert_predictive_state(old_document: _Document) -> _Document:
    """Version 1 cached the latest plan as a proposal, which never had resources, or as a hold."""
    proposal, plan = old_document["wish"], None
    if result := proposal or old_document["hold"]:
        plan = {
            "planned_at": old_document["planned_at"],
            "arrival_rate": 0.0,
            "code": result["code"],
            "message": result["reason"],
            "parallelism": proposal and proposal["parallelism"],
        }
    return {**_convert_rate_trend(old_document), "plan": plan}


_convert_convergence = _build_struct_converter(
    "mode", "since", "quiet_since", seen="observed_at", converged="is_converged"
)
_convert_schedule = _build_struct_converter(
    plan="plan_key",
    period="period_index",
    since="active_since",
    noticed="observed_at",
    until="next_trigger_at",
    note="description",
    sent_at="issued_at",
    tries="attempt_count",
    done="is_complete",
    overruled="is_overridden",
    options="applied_options",
    sending="pending_options",
)
_convert_strategy_state = _build_struct_converter(
    streaks="condition_timers",
    outlook=("predictive", _convert_predictive_state),
    convergence=("convergence", _convert_convergence),
    turn=("schedule", _convert_schedule),
)

_convert_minute = _build_struct_converter(
    "start", "cu", arrivals="arrival_rate_sum", readings="sample_count", delay="max_lag_seconds"
)
_convert_history = _build_struct_converter(
    history="chunks", minute=("current_minute", _convert_minute)
)


def _migrate_version_1(old_document: _Document) -> _Document:
    metrics = _convert_metrics(old_document)
    for backlog in metrics["backlogs"].values():
        # Otherwise the next snapshot would discard it, as that of an earlier deployment.
        backlog["deployed_at"] = old_document["deployed_at"]
    return {
        "job": old_document["job"],
        "time": old_document["time"],
        "run": _convert_run(old_document["run"]),
        "topology": _convert_topology(old_document),
        "metrics": metrics,
        "estimates": _convert_estimates(old_document),
        "changes": _convert_changes(old_document["changes"]),
        "strategy_state": _convert_strategy_state(old_document),
        "history": _convert_history(old_document),
    }


_MIGRATIONS: dict[int, Callable[[_Document], _Document]] = {1: _migrate_version_1}
"""The migration functions, by source version."""
