"""The positions of a job's Kafka sources, as `Target.read_positions` returns them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class SourceTopic(NamedTuple):
    scope: str
    """The metric scope: the source operator, and a DynamicKafkaSource's cluster."""
    name: str
    """The topic name as in a metric name, where Flink has replaced each dot with an underscore."""


type SourcePartition = tuple[SourceTopic, int]


@dataclass
class SourcePositions:
    """One source vertex. A position is the offset of the next record to emit."""

    partitions: frozenset[SourcePartition]
    positions: dict[SourcePartition, int] = field(default_factory=dict)
    """Omits partitions that this attempt has neither read from nor committed."""
    age_seconds: float = math.inf
    """The time since Flink sampled the gauges."""
    has_clock: bool = True
    """If false, `age_seconds` is the time since any of the source's metrics changed."""
    idle_ratio: float | None = None
    """The minimum idle ratio over subtasks and over the last two sampling intervals."""
    records_read: float | None = None


class JobPositions(NamedTuple):
    sources: dict[str, SourcePositions]
    """The positions of each source, by vertex id."""
    triggered_checkpoint_id: int = 0
    restored_checkpoint_id: int | None = None
