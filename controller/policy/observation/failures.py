"""Detects new failures and out-of-memory errors from a snapshot's cumulative counters."""

from msgspec.structs import replace

from controller.policy.model.jvm import JvmState
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from controller.policy.parameters.observation import MAX_JVM_FAILURE_TIMES
from schemas.messages.snapshot import OomKind, Snapshot

# A smaller heap leaves these pools unchanged, so their errors set no minimum process size.
_HEAP_INDEPENDENT_KINDS = ("metaspace", "direct", "network", "native_thread")


def count_failures(jvm: JvmState, snapshot: Snapshot, time: float, process_bytes: int) -> JvmState:
    """A first count, or one that decreased, may be of old errors, and records none.

    `process_bytes` is the TaskManager memory size at which the job last ran.
    """
    if snapshot.counted_by != jvm.counter_source:
        jvm = replace(jvm, counter_source=snapshot.counted_by, oom_count=None, failure_count=None)
    oom_count, failure_count = snapshot.oom_count, snapshot.failures
    if oom_count is not None and oom_count != jvm.oom_count:
        if jvm.oom_count is not None and oom_count > jvm.oom_count:
            jvm = _record_oom(jvm, snapshot.oom_kind, time, process_bytes)
        elif oom_count and not jvm.oom_at:
            jvm = replace(jvm, oom_kind=snapshot.oom_kind)
        jvm = replace(jvm, oom_count=oom_count)
    if jvm.oom_at and snapshot.options is not None:
        jvm = _expire_oom_on_reconfiguration(jvm, snapshot.options)
    if failure_count is not None and failure_count != jvm.failure_count:
        new_failure_count = 0 if jvm.failure_count is None else failure_count - jvm.failure_count
        new_failure_times = (time,) * int(min(new_failure_count, MAX_JVM_FAILURE_TIMES))
        failure_times = (jvm.failure_times + new_failure_times)[-MAX_JVM_FAILURE_TIMES:]
        jvm = replace(jvm, failure_count=failure_count, failure_times=failure_times)
    return jvm


def _record_oom(jvm: JvmState, kind: OomKind | None, time: float, process_bytes: int) -> JvmState:
    if kind not in _HEAP_INDEPENDENT_KINDS:
        jvm = replace(jvm, max_oom_process_bytes=max(jvm.max_oom_process_bytes, process_bytes))
    return replace(jvm, oom_at=time, oom_kind=kind, oom_options=None, has_observed_oom=True)


def _expire_oom_on_reconfiguration(jvm: JvmState, options: dict[str, str]) -> JvmState:
    """A user may enlarge a memory pool without changing the process size."""
    memory_options = {
        key: value for key, value in options.items() if key.startswith(TASK_MANAGER_MEMORY_PREFIX)
    }
    if jvm.oom_options is None:
        return replace(jvm, oom_options=memory_options)
    return jvm if memory_options == jvm.oom_options else replace(jvm, oom_at=None)
