"""The `job.autoscaler.*` options of Apache's autoscaler, release 1.16."""

import difflib
import re
from collections.abc import Iterator, Mapping
from datetime import time
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from schemas.config.base import ConfigModel
from schemas.errors import InputError, validate_model
from schemas.fields import CaseInsensitive, LenientNumber
from schemas.units import DAY, HOUR, MINUTE, Memory, Ratio, parse_duration

OPTION_PREFIX = "job.autoscaler."
DOCS_TUNING = {
    "utilization.target": 0.6,
    "utilization.max": 0.8,
    "utilization.min": 0.4,
    "stabilization.interval": "1m",
    "metrics.window": "5m",
    "catch-up.duration": "5m",
    "restart.time": "2m",
}
"""The example in Apache's documentation up to 1.15, which uses a max parallelism of 720."""
FAST_TUNING = {
    "control-loop.interval": "10s",
    "stabilization.interval": "30s",
    "metrics.window": "1m",
    "utilization.min": 0.4,
    "utilization.target": 0.7,
    "utilization.max": 0.85,
    "catch-up.duration": "2m",
    "restart.time": "15s",
    "scale-down.interval": "5m",
}
"""A tuning for the shortest reaction time, at the standalone autoscaler's loop interval."""
TUNINGS = {"docs": DOCS_TUNING, "fast": FAST_TUNING}
"""By the value of `tuning`, which is not an Apache option. Other options override a tuning's."""

_LOOP_INTERVAL_OPTION = "control-loop.interval"
_ALIGNMENT_OPTION = "scaling.parallelism-alignment.mode"
_OPTION_ALIASES = {
    "target.utilization": "utilization.target",
    "scale-up.grace-period": "scale-down.interval",
    "kubernetes.operator.reconcile.interval": _LOOP_INTERVAL_OPTION,
    "autoscaler.standalone.control-loop.interval": _LOOP_INTERVAL_OPTION,
}
_ENABLE_OPTIONS = ("enabled", "scaling.enabled")
_UNMODELLED_PREFIXES = (
    "memory.",
    "scaling.event.",
    "flink.rest-client.",
    "metrics.custom-evaluator",
    "scaling.custom-executor",
    f"{_ALIGNMENT_OPTION}.",
)
_DAILY_PERIOD_PATTERN = re.compile(r"\d\d:\d\d:\d\d-\d\d:\d\d:\d\d")


def _parse_flink_duration(value: Any) -> float:
    text = str(value).strip()
    return parse_duration(f"{text}ms" if text.isdecimal() else re.sub(r"^PT", "", text))


def _parse_list(value: Any) -> list[str]:
    raw_elements = value if isinstance(value, list) else str(value or "").split(";")
    return [element for element in (str(element).strip() for element in raw_elements) if element]


def _parse_periods(value: Any) -> list[list[str]]:
    return [period.split("-") for period in _parse_list(value)]


FlinkDuration = Annotated[float, BeforeValidator(_parse_flink_duration)]
"""A duration in seconds, parsed from Flink's duration syntax."""
NonNegativeFloat = Annotated[float, Field(ge=0), LenientNumber]
PositiveInt = Annotated[int, Field(ge=1), LenientNumber]
AlignmentMode = Literal["BALANCED", "EVENLY_SPREAD", "OFF"]
LegacyAlignmentMode = Annotated[Literal["evenly_spread", "maximize_utilisation"], CaseInsensitive]


class ApacheOptions(ConfigModel):
    control_loop_interval: FlinkDuration = Field(MINUTE, ge=1, le=HOUR, alias=_LOOP_INTERVAL_OPTION)
    stabilization_interval: FlinkDuration = Field(5 * MINUTE, alias="stabilization.interval")
    metrics_window: FlinkDuration = Field(15 * MINUTE, le=DAY, alias="metrics.window")
    busy_time_aggregator: Annotated[Literal["max", "avg", "min"], CaseInsensitive] = Field(
        "max", alias="metrics.busy-time.aggregator"
    )
    excluded_vertex_ids: Annotated[list[str], BeforeValidator(_parse_list)] = Field(
        [], alias="vertex.exclude.ids"
    )
    excluded_periods: Annotated[list[tuple[time, time]], BeforeValidator(_parse_periods)] = Field(
        [], alias="excluded.periods"
    )
    observed_rate_lag_threshold: FlinkDuration = Field(
        30, alias="observed-true-processing-rate.lag-threshold"
    )
    observed_rate_min_observations: PositiveInt = Field(
        2, alias="observed-true-processing-rate.min-observations"
    )
    observed_rate_switch_threshold: NonNegativeFloat = Field(
        0.15, alias="observed-true-processing-rate.switch-threshold"
    )
    catch_up_duration: FlinkDuration = Field(30 * MINUTE, alias="catch-up.duration")
    restart_time: FlinkDuration = Field(5 * MINUTE, alias="restart.time")
    restart_tracking_enabled: bool = Field(False, alias="restart.time-tracking.enabled")
    restart_tracking_limit: FlinkDuration = Field(15 * MINUTE, alias="restart.time-tracking.limit")
    target_utilization: Ratio = Field(0.7, alias="utilization.target")
    max_utilization: NonNegativeFloat | None = Field(None, alias="utilization.max")
    min_utilization: NonNegativeFloat | None = Field(None, alias="utilization.min")
    utilization_boundary: Ratio = Field(0.3, alias="target.utilization.boundary")
    backlog_lag_threshold: FlinkDuration = Field(
        5 * MINUTE, alias="backlog-processing.lag-threshold"
    )
    max_scale_down_factor: Ratio = Field(0.6, alias="scale-down.max-factor")
    max_scale_up_factor: NonNegativeFloat = Field(100_000, alias="scale-up.max-factor")
    scalability_enabled: bool = Field(False, alias="observed-scalability.enabled")
    scalability_min_observations: PositiveInt = Field(
        3, alias="observed-scalability.min-observations"
    )
    min_scalability_coefficient: Ratio = Field(
        0.5, gt=0, alias="observed-scalability.coefficient-min"
    )
    min_parallelism: PositiveInt = Field(1, alias="vertex.min-parallelism")
    max_parallelism: PositiveInt = Field(200, alias="vertex.max-parallelism")
    alignment: AlignmentMode | None = Field(None, alias=_ALIGNMENT_OPTION)
    """BALANCED unless this or `legacy_alignment` is set."""
    legacy_alignment: LegacyAlignmentMode | None = Field(
        None, alias="scaling.key-group.partitions.adjust.mode"
    )
    scale_down_interval: FlinkDuration = Field(HOUR, alias="scale-down.interval")
    effectiveness_detection_enabled: bool = Field(
        False, alias="scaling.effectiveness.detection.enabled"
    )
    effectiveness_threshold: NonNegativeFloat = Field(0.1, alias="scaling.effectiveness.threshold")
    history_max_count: PositiveInt = Field(3, alias="history.max.count")
    history_max_age: FlinkDuration = Field(DAY, alias="history.max.age")
    cpu_quota: NonNegativeFloat | None = Field(None, alias="quota.cpu")
    memory_quota: Memory | None = Field(None, alias="quota.memory")

    @property
    def utilization_bounds(self) -> tuple[float, float]:
        target, boundary = self.target_utilization, self.utilization_boundary
        return (
            target - boundary if self.min_utilization is None else self.min_utilization,
            target + boundary if self.max_utilization is None else self.max_utilization,
        )


def find_options(document: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the autoscaler's options in a Flink configuration or a manifest, flat or nested."""
    if isinstance(document, Mapping):
        for key, value in document.items():
            yield from find_options(value, f"{path}.{key}")
    elif OPTION_PREFIX in path:
        yield path.partition(OPTION_PREFIX)[2], document
    else:
        for alias, name in _OPTION_ALIASES.items():
            if name == _LOOP_INTERVAL_OPTION and path.endswith(f".{alias}"):
                yield alias, document


def parse_options(raw_options: Mapping[str, Any], source: str) -> tuple[ApacheOptions, list[str]]:
    """Return the options, and a note for each that is ignored. Keys may have `OPTION_PREFIX`."""
    known_names = [field.alias or name for name, field in ApacheOptions.model_fields.items()]
    values_by_name = {key.rpartition(OPTION_PREFIX)[2]: value for key, value in raw_options.items()}
    tuning_name = values_by_name.pop("tuning", None)
    if tuning_name not in (None, *TUNINGS):
        raise InputError(f"{source}: tuning={tuning_name} is unknown; use {' or '.join(TUNINGS)}")
    accepted_values, notes = dict(TUNINGS.get(str(tuning_name), {})), []
    for key, value in values_by_name.items():
        name, label = _OPTION_ALIASES.get(key, key), f"Apache's option {OPTION_PREFIX}{key}"
        if name == "excluded.periods" and not all(
            map(_DAILY_PERIOD_PATTERN.fullmatch, _parse_list(value))
        ):
            notes.append(f"{label} was ignored: only HH:MM:SS-HH:MM:SS is modelled, not cron.")
        elif name == _ALIGNMENT_OPTION and value not in (modes := get_args(AlignmentMode)):
            # Apache's autoscaler does the same if no plugin has that name, which is case-sensitive.
            accepted_values[name] = "BALANCED"
            notes.append(
                f"{label} was treated as BALANCED: {value} is not one of {', '.join(modes)}."
            )
        elif name in known_names:
            accepted_values[name] = values_by_name.get(name, value)
        elif name in _ENABLE_OPTIONS:
            if str(value).lower() != "true":
                notes.append(f"{label} was treated as true, so that the autoscaler is simulated.")
        elif name.startswith(_UNMODELLED_PREFIXES):
            notes.append(f"{label} is not modelled and was ignored.")
        else:
            matches = difflib.get_close_matches(name, known_names, n=1, cutoff=0.8)
            hint = f"; did you mean {matches[0]}?" if matches else "."
            notes.append(f"{label} is unknown and was ignored{hint}")
    return validate_model(ApacheOptions, accepted_values, source), notes
