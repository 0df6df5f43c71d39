"""Classification of out-of-memory errors by memory pool."""

import pytest

from controller.targets.flink.failures import FailureCounter, classify_oom
from controller.targets.flink.responses import Failure, FailureHistory, JobExceptions

OOM_ERROR = "java.lang.OutOfMemoryError"


@pytest.mark.parametrize(
    ("stack_trace", "expected"),
    [
        (f"{OOM_ERROR}: Java heap space\n\tat Job.run(Job.java:1)", "heap"),
        (f"{OOM_ERROR}: GC overhead limit exceeded", "heap"),
        (OOM_ERROR, "heap"),
        (f"{OOM_ERROR}: Java heap space. Unlike Metaspace or Direct buffer memory, ...", "heap"),
        (f"{OOM_ERROR}: Metaspace. The metaspace out-of-memory error has occurred.", "metaspace"),
        (f"{OOM_ERROR}: Compressed class space", "metaspace"),
        (f"{OOM_ERROR}: Direct buffer memory", "direct"),
        (
            f"{OOM_ERROR}: Cannot reserve 1048576 bytes of direct buffer memory (allocated: 9)",
            "direct",
        ),
        ("io.netty.util.internal.OutOfDirectMemoryError: failed to allocate 16 byte(s)", "direct"),
        (f"{OOM_ERROR}: unable to create native thread: possibly out of memory", "native_thread"),
        (f"{OOM_ERROR}: unable to create new native thread", "native_thread"),
        ("java.io.IOException: Insufficient number of network buffers: required 46", "network"),
        ("FlinkException: Pod terminated, (exitCode=137, reason=OOMKilled)", "container"),
        ("Container is running 12B beyond the 'PHYSICAL' memory limit", "container"),
        (
            f"java.lang.RuntimeException: fetch\n\tat A.b(A)\nCaused by: {OOM_ERROR}: Metaspace",
            "metaspace",
        ),
        (f"{OOM_ERROR}: Direct buffer memory\n\tSuppressed: {OOM_ERROR}", "direct"),
        ("java.lang.IllegalStateException: Metaspace is a topic name", None),
        (f"java.io.IOException: closed\n\tat {OOM_ERROR}Handler.run(Handler.java:1)", None),
    ],
)
def test_oom_is_classified_by_memory_pool(stack_trace, expected):
    assert classify_oom(stack_trace) == expected


async def test_counter_reports_kind_of_latest_oom():
    failures = [
        Failure(3, "java.io.IOException: closed"),
        Failure(2, "java.io.IOException: closed", [Failure(2, f"{OOM_ERROR}: Metaspace")]),
        Failure(1, f"{OOM_ERROR}: Direct buffer memory"),
    ]

    class StubClient:
        async def get(self, *_, **__):
            return JobExceptions(FailureHistory(failures))

    counter = FailureCounter(StubClient(), "/jobs/1")
    for _ in range(2):
        await counter.update_counts(None)
        assert (counter.failure_count, counter.oom_count, counter.oom_kind) == (3, 2, "metaspace")
