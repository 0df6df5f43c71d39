"""The Flink metrics that snapshots need, and their names in each reporter's format."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from controller.metrics.connectors import GAUGES, Gauge, Signal
from controller.metrics.jvm import JOB_MANAGER_METRICS_BY_ID, TASK_MANAGER_METRICS_BY_ID

RECORDS_IN = "numRecordsIn"
RECORDS_OUT = "numRecordsOut"
BUSY_TIME = "accumulateBusyTimeMs"
IDLE_TIME = "accumulateIdleTimeMs"
BACKPRESSURED_TIME = "accumulateBackPressuredTimeMs"
SOURCE_RECORDS_IN = "source.numRecordsIn"
SOURCE_RECORDS_OUT = "source.numRecordsOut"
SOURCE_COUNTERS = (SOURCE_RECORDS_IN, SOURCE_RECORDS_OUT)
RESTART_COUNT = "numRestarts"
"""Only its labels are used: they identify the job's JobManager."""

TASK_PREFIX = "taskmanager_job_task_"
OPERATOR_PREFIX = f"{TASK_PREFIX}operator_"
_JOB_MANAGER_OPERATOR_PREFIX = "jobmanager_job_operator_"
_TASK_COUNTERS = (RECORDS_IN, RECORDS_OUT, BUSY_TIME, IDLE_TIME, BACKPRESSURED_TIME)


def _format_reporter_name(gauge: Gauge) -> str:
    is_enumerator = Signal.ENUMERATOR_PENDING_RECORDS in gauge.signals
    name = re.sub(r"[<>]", "", gauge.path).replace("*.*", "*").replace(".", "_")
    return (_JOB_MANAGER_OPERATOR_PREFIX if is_enumerator else OPERATOR_PREFIX) + name


def _format_sample_metric(gauge: Gauge) -> str:
    is_enumerator = Signal.ENUMERATOR_PENDING_RECORDS in gauge.signals
    return ("enumerator." if is_enumerator else "") + gauge.path.rpartition(".")[2]


GAUGES_BY_NAME = {_format_reporter_name(gauge): gauge for gauge in GAUGES}
"""`*` in a name is a wildcard."""
METRICS_BY_SIGNAL = {
    signal: frozenset(_format_sample_metric(gauge) for gauge in GAUGES if signal in gauge.signals)
    for signal in Signal
}
"""The values of `Sample.metric` that carry each signal."""
JOB_METRICS_BY_NAME = {
    **{TASK_PREFIX + name: name for name in _TASK_COUNTERS},
    OPERATOR_PREFIX + RECORDS_IN: SOURCE_RECORDS_IN,
    OPERATOR_PREFIX + RECORDS_OUT: SOURCE_RECORDS_OUT,
    f"jobmanager_job_{RESTART_COUNT}": RESTART_COUNT,
}
JVM_METRICS_BY_NAME = {
    f"{process}_{metric_id.replace('.', '_')}": name
    for process, metrics_by_id in (
        ("taskmanager", TASK_MANAGER_METRICS_BY_ID),
        ("jobmanager", JOB_MANAGER_METRICS_BY_ID),
    )
    for metric_id, name in metrics_by_id.items()
}
_METRICS_BY_NAME: dict[str, tuple[str, Gauge | None]] = {
    **{
        name: (metric, None) for name, metric in (JOB_METRICS_BY_NAME | JVM_METRICS_BY_NAME).items()
    },
    **{name: (_format_sample_metric(gauge), gauge) for name, gauge in GAUGES_BY_NAME.items()},
}


def _build_trie_regex(names: Iterable[str], separator: str, wildcard: str) -> str:
    """Return a regex for `names` that compares each shared prefix only once."""
    suffixes_by_segment = defaultdict(list)
    for name in sorted(names):
        segment, _, suffix = name.partition("_")
        suffixes_by_segment[segment].append(suffix)
    branches = []
    for segment, suffixes in suffixes_by_segment.items():
        branch = wildcard if segment == "*" else segment
        if nonempty_suffixes := [suffix for suffix in suffixes if suffix]:
            branch += f"(?:{separator}{_build_trie_regex(nonempty_suffixes, separator, wildcard)})"
            branch += "?" if "" in suffixes else ""
        branches.append(branch)
    return f"(?:{'|'.join(branches)})"


_NAME_PATTERN = re.compile(
    rf"(?:^|_)({_build_trie_regex(_METRICS_BY_NAME, '_', '.+')})(?:_total)?$"
)
_NAMES_BY_WILDCARD_PATTERN = {
    re.compile(name.replace("*", ".+")): name for name in _METRICS_BY_NAME if "*" in name
}

# A regex with a literal prefix is searched many times faster than one without.
_NAME_SUFFIXES = {"manager" + name.partition("manager")[2] for name in _METRICS_BY_NAME}
# The OpenTelemetry reporter keeps the spaces in the names of collectors and memory pools.
_PREFILTER_REGEX = _build_trie_regex(_NAME_SUFFIXES, "[._ ]", r"[\w.:/=-]{1,600}")
find_metric_name = re.compile(rf"{_PREFILTER_REGEX}(?:_total)?(?![\w.])".encode()).search
"""Finds the name of a needed metric in the raw bytes of a message of any format."""


@lru_cache(4096)
def find_metric(name: str) -> tuple[str, Gauge | None] | None:
    """Return the `Sample.metric` of a reporter's `name`, and its gauge if a connector has it.

    The whole scope has to match: tasks and operators both have a numRecordsIn.
    """
    if not (match := _NAME_PATTERN.search(name.replace(".", "_").replace(" ", "_"))):
        return None
    return _METRICS_BY_NAME.get(match[1]) or next(
        _METRICS_BY_NAME[key]
        for pattern, key in _NAMES_BY_WILDCARD_PATTERN.items()
        if pattern.fullmatch(match[1])
    )


def find_metric_lines(message: bytes) -> Iterator[bytes]:
    """Yield the lines that contain the name of a needed metric, except comments."""
    line_end = 0
    while match := find_metric_name(message, line_end):
        line_start = message.rfind(b"\n", 0, match.start()) + 1
        line_end = message.find(b"\n", match.end()) + 1 or len(message)
        line = message[line_start:line_end].strip()
        if not line.startswith(b"#"):
            yield line


@lru_cache(16384)
def sanitize_label(value: str) -> str:
    """Return a label's `value` as Flink's Prometheus reporter writes it."""
    return re.sub(r"[^a-zA-Z0-9:_]", "_", value)
