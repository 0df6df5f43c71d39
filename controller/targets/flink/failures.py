"""Cumulative counts of one job's failures."""

import re

from controller.targets.flink.client import FlinkClient
from controller.targets.flink.responses import JobExceptions
from schemas.messages.snapshot import OomKind

_OOM_REGEX = r"java\.lang\.OutOfMemoryError"
# The first pattern that matches a line classifies it. Flink appends advice that names other pools
# to some messages, so the patterns are anchored at the start of the JVM's message.
_OOM_PATTERNS: dict[OomKind, re.Pattern[str]] = {
    "metaspace": re.compile(rf"{_OOM_REGEX}: (Metaspace|Compressed class space)"),
    "direct": re.compile(
        rf"{_OOM_REGEX}: (Direct buffer memory|Cannot reserve \d+ bytes of direct buffer memory)"
        r"|\.OutOfDirectMemoryError"
    ),
    "native_thread": re.compile(rf"{_OOM_REGEX}: [Uu]nable to create (new )?native thread"),
    "network": re.compile(
        "Insufficient number of network buffers|Timeout triggered when requesting exclusive buffers"
    ),
    "container": re.compile("OOMKilled|running .{0,40}beyond (the 'PHYSICAL'|physical) memory"),
    "heap": re.compile(_OOM_REGEX),
}


def classify_oom(stack_trace: str) -> OomKind | None:
    """Return the memory pool that the innermost out-of-memory error in `stack_trace` names."""
    kinds = [
        next((kind for kind, pattern in _OOM_PATTERNS.items() if pattern.search(line)), None)
        for line in reversed(stack_trace.splitlines())
        if not line.lstrip().startswith("at ")
    ]
    return _select_kind(kinds)


def _select_kind(kinds: list[OomKind | None]) -> OomKind | None:
    """An error without a message is classified as `heap`, so any other kind takes precedence."""
    return min(filter(None, kinds), key=lambda kind: kind == "heap", default=None)


class FailureCounter:
    """Flink retains only the latest failures, so each update counts those that are new."""

    def __init__(self, client: FlinkClient, job_path: str) -> None:
        self.failure_count = 0
        self.oom_count = 0
        self.oom_kind: OomKind | None = None
        self._client = client
        self._path = f"{job_path}/exceptions"
        self._last_timestamp = 0
        self._counted_running_since_ms: int | None = None

    async def update_counts(self, running_since_ms: int | None) -> None:
        if running_since_ms and running_since_ms == self._counted_running_since_ms:
            return
        response = await self._client.get(self._path, JobExceptions, maxExceptions="100")
        failures = response.exception_history.entries
        new_failures = (failure for failure in failures if failure.timestamp > self._last_timestamp)
        for failure in sorted(new_failures, key=lambda failure: failure.timestamp):
            causes = (failure, *failure.concurrent_exceptions)
            if kind := _select_kind([classify_oom(cause.stacktrace) for cause in causes]):
                self.oom_count += 1
                self.oom_kind = kind
            self.failure_count += 1
            self._last_timestamp = failure.timestamp
        self._counted_running_since_ms = running_since_ms
