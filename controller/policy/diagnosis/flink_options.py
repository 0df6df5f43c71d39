"""Findings about Flink options that slow down rescaling or waste TaskManagers."""

from collections.abc import Iterator, Mapping

from controller.policy.diagnosis.findings import FindingCode, build_finding
from controller.policy.model.graph import count_slots, get_parallelism
from controller.policy.model.job_state import JobState
from schemas.api.diagnosis import Finding
from schemas.messages.snapshot import Snapshot
from schemas.units import parse_duration

DEBLOAT_OPTION = "taskmanager.network.memory.buffer-debloat.enabled"
_SCHEDULER_PREFIX = "jobmanager.adaptive-scheduler."
_MINIMAL_TASK_MANAGERS_OPTION = _SCHEDULER_PREFIX + "prefer-minimal-taskmanagers"
_TRIGGER_DELAY_OPTION = _SCHEDULER_PREFIX + "rescale-trigger.max-delay"
_COOLDOWN_OPTION = _SCHEDULER_PREFIX + "executing.cooldown-after-rescaling"
_DEPRECATED_COOLDOWN_OPTION = _SCHEDULER_PREFIX + "scaling-interval.min"
_MAX_RECOMMENDED_DURATIONS = {
    _COOLDOWN_OPTION: "30s",
    _DEPRECATED_COOLDOWN_OPTION: "30s",
    _SCHEDULER_PREFIX + "executing.resource-stabilization-timeout": "60s",
    "metrics.fetcher.update-interval": "10s",
}


def diagnose_flink_options(state: JobState, snapshot: Snapshot) -> Iterator[Finding]:
    """Flink reports only the options that are set, so an absent one has its default."""
    if (options := snapshot.options) is not None:
        yield from _diagnose_rescale_options(snapshot, options)
        yield from _diagnose_task_placement(state, snapshot, options)


def can_enable_debloating(snapshot: Snapshot) -> bool:
    is_enabled = (snapshot.options or {}).get(DEBLOAT_OPTION, "").lower() == "true"
    return snapshot.checkpoints == "aligned" and not is_enabled


def _diagnose_rescale_options(snapshot: Snapshot, options: Mapping[str, str]) -> Iterator[Finding]:
    for key, max_duration in _MAX_RECOMMENDED_DURATIONS.items():
        is_overridden = key == _DEPRECATED_COOLDOWN_OPTION and _COOLDOWN_OPTION in options
        duration_seconds = _parse_seconds(options.get(key)) or 0
        if duration_seconds > parse_duration(max_duration) and not is_overridden:
            yield build_finding(
                "info",
                FindingCode.SLOW_RESCALE,
                summary="A Flink option delays rescaling",
                evidence=f"`{key}` is {options[key]}.",
                fix=f"Lower it to {max_duration} in the cluster's configuration, and restart the "
                "JobManager.",
            )
    if _parse_seconds(options.get(_TRIGGER_DELAY_OPTION)) == 0 and snapshot.checkpoints != "none":
        yield build_finding(
            "warning",
            FindingCode.SLOW_RESCALE,
            summary="A rescale reprocesses all records since the last checkpoint",
            evidence=f"`{_TRIGGER_DELAY_OPTION}` is 0.",
            fix="Remove that option.",
        )
    if can_enable_debloating(snapshot):
        yield build_finding(
            "info",
            FindingCode.SLOW_RESCALE,
            summary="Backpressure delays the checkpoint that precedes a rescale",
            evidence="Checkpoints are aligned, and buffer debloating is disabled.",
            fix=f"Set `{DEBLOAT_OPTION}: true` on the TaskManagers.",
        )


def _diagnose_task_placement(
    state: JobState, snapshot: Snapshot, options: Mapping[str, str]
) -> Iterator[Finding]:
    topology = state.topology
    slot_count = count_slots(topology.graph, get_parallelism(topology.graph))
    required_count = topology.resource_spec.get_cost(slot_count).task_manager_count
    used_count = len(snapshot.task_managers or ())
    if topology.is_shared_cluster or not used_count > required_count > 0:
        return
    fix = (
        "Flink consolidates the tasks at the next rescale, unless "
        "`execution.state-recovery.from-local` is enabled; if it is, disable it."
    )
    if options.get(_MINIMAL_TASK_MANAGERS_OPTION, "true").lower() != "true":
        fix = f"Set `{_MINIMAL_TASK_MANAGERS_OPTION}: true`. {fix}"
    yield build_finding(
        "info",
        FindingCode.SPREAD_OUT,
        summary="The job uses more TaskManagers than it needs",
        evidence=f"The tasks run on {used_count} TaskManagers, and fit on {required_count}.",
        fix=fix,
    )


def _parse_seconds(text: str | None) -> float | None:
    """Return None for an absent or invalid value. Flink's default unit is milliseconds."""
    if text is None:
        return None
    try:
        return parse_duration(f"{text}ms" if text.isdecimal() else text)
    except ValueError:
        return None
