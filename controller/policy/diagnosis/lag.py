"""Describes each source's lag, and the signal from which it is derived."""

from controller.policy.model.job_state import JobState
from controller.policy.model.lag import Backlog, LagSignal
from controller.policy.model.messages import render_message
from schemas.api.diagnosis import SourceLag
from schemas.units import format_duration

_BROKER_FIX = (
    "For a Kafka source, list its brokers under `source_kafka` to measure the lag exactly."
)
# The description of each signal, and how to enable a more accurate one.
_SIGNAL_DESCRIPTIONS: dict[LagSignal | None, tuple[str, str | None]] = {
    "broker": ("the brokers' end offsets and record timestamps, which are exact", None),
    "connector_lag": ("the connector's time lag metric", None),
    "event_time_lag": ("event-time lag and saturation, which give an estimate", _BROKER_FIX),
    "pending_records": (
        "pendingRecords and saturation, which give a lower and an upper bound",
        f"Include currentEmitEventTimeLag in the job's metrics. {_BROKER_FIX}",
    ),
    "saturation": (
        "saturation alone, which shows that there is lag but not how much",
        f"Use a source that reports pendingRecords or assigns timestamps. {_BROKER_FIX}",
    ),
    None: (
        "no signal, because the source reports neither busy time nor lag",
        "Use a connector with Flink's Source interface instead of a legacy SourceFunction.",
    ),
}


def describe_sources(state: JobState) -> list[SourceLag]:
    """Omit sources without current metrics, which a finding reports."""
    loads, source_lags = state.loads, []
    for source_id, backlog in state.metrics.backlogs.items():
        if loads[source_id] and not (source := state.topology.graph[source_id]).is_finished:
            description, improvement = _SIGNAL_DESCRIPTIONS[backlog.signal]
            summary = t"The lag of source {source.name:vertex} is based on {description}"
            source_lags.append(
                SourceLag(
                    operator=source.name,
                    signal=backlog.signal,
                    summary=render_message(summary),
                    evidence=_describe_backlog(backlog),
                    improvement=improvement,
                )
            )
    return source_lags


def _describe_backlog(backlog: Backlog) -> str:
    lag_text = "unknown" if backlog.lag_seconds is None else format_duration(backlog.lag_seconds)
    sentences = [f"The lag is {lag_text}."]
    if saturated_seconds := backlog.get_saturated_seconds():
        duration_text = format_duration(saturated_seconds)
        sentences.append(f"The source has been busy or backpressured for {duration_text}.")
    if backlog.is_backfill:
        sentences.append(
            "The backlog predates the first snapshot of this deployment, as in a backfill."
        )
    if period_seconds := backlog.batch_period_seconds:
        sentences.append(f"Input arrives in a batch every {format_duration(period_seconds)}.")
    if backlog.is_lag_constant:
        sentences.append("The lag is constant although the source has spare capacity.")
    return " ".join(sentences)
