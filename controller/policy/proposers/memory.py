"""The rules that increase and decrease memory. They apply under every strategy."""

from controller.policy.context import DecisionContext
from controller.policy.model.condition_timers import ConditionTimer
from controller.policy.model.flink_memory import (
    InvalidMemoryConfigError,
    compute_memory_layout,
    pin_non_heap_pools,
    recompute_fixed_sizes,
)
from controller.policy.model.proposal import Hold, Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from controller.policy.parameters.memory import (
    MAX_PEAK_HEAP_RATIO,
    MEMORY_DECREASE_STEP_BYTES,
    MIN_MEMORY_DECREASE_RATIO,
    MIN_PROCESS_BYTES,
    MIN_TASK_HEAP_BYTES,
    OOM_RELEVANCE_SECONDS,
)
from controller.policy.rules.catch_up import check_lag_blocks_scale_down
from controller.policy.rules.memory import (
    MEMORY_FIELDS,
    compute_memory_increase,
    has_memory_change_failed,
)
from controller.policy.rules.shape.search import is_shape_optimized
from controller.policy.sizing.memory_pools import (
    NATIVE_THREAD_FIX,
    OOM_DESCRIPTIONS,
    POOLS_BY_OOM_KIND,
    MemoryConfig,
    get_next_process_size,
)
from schemas.reason_codes import ReasonCode


def propose_memory_change(context: DecisionContext) -> Proposal | Hold | None:
    """A proposal keeps the parallelism, and is within the job's limits."""
    if triggers := _find_triggers(context):
        return _propose_increase(context, triggers)
    return _propose_decrease(context)


def _find_triggers(context: DecisionContext) -> dict[str, Reason]:
    """Return the rule that has fired for each process.

    The reasons contain no measurement, so that a recommendation stays the same while it lasts.
    """
    state, rules, triggers = context.state, context.policy.scale_up, {}
    jvm, time = state.metrics.jvm, state.time
    is_running = state.run.running_since is not None
    gc_rule, heap_rule = (rules.gc, rules.memory) if is_running else (None, None)
    if (
        gc_rule
        and (since_by_task_manager := jvm.usage.high_gc_since)
        and time - min(since_by_task_manager.values()) >= gc_rule.duration
    ):
        triggers[TASK_MANAGER_MEMORY_PREFIX] = _describe_gc(
            "a TaskManager", gc_rule.above, gc_rule.duration
        )
    elif (
        heap_rule
        and (since_by_task_manager := jvm.high_heap_since)
        and time - min(since_by_task_manager.values()) >= heap_rule.duration
    ):
        triggers[TASK_MANAGER_MEMORY_PREFIX] = Reason(
            ReasonCode.MEMORY,
            t"a TaskManager's heap has been over {heap_rule.above:.0%} full for "
            t"{heap_rule.duration:duration}",
        )
    has_oom = rules.oom and jvm.oom_at and time - jvm.oom_at < OOM_RELEVANCE_SECONDS
    # More memory does not provide native threads, so any other trigger comes before that error.
    if has_oom and not (triggers and jvm.oom_kind == "native_thread"):
        description = OOM_DESCRIPTIONS[jvm.oom_kind or "heap"]
        triggers[TASK_MANAGER_MEMORY_PREFIX] = Reason(ReasonCode.OOM, t"the job {description}")
    job_manager_since = jvm.usage.job_manager_high_gc_since
    if gc_rule and job_manager_since and time - job_manager_since >= gc_rule.duration:
        triggers[JOB_MANAGER_MEMORY_PREFIX] = _describe_gc(
            "the JobManager", gc_rule.above, gc_rule.duration
        )
    return triggers


def _describe_gc(process_name: str, threshold: float, duration_seconds: float) -> Reason:
    return Reason(
        ReasonCode.GC,
        t"{process_name} has spent over {threshold:.0%} of its time on GC for "
        t"{duration_seconds:duration}",
    )


def _propose_increase(context: DecisionContext, triggers: dict[str, Reason]) -> Proposal | Hold:
    resource_spec = context.state.topology.resource_spec
    options: dict[str, str] = {}
    reasons, binding_limits, holds = [], [], []
    for process, trigger in triggers.items():
        oom_kind = context.state.metrics.jvm.oom_kind if trigger.code is ReasonCode.OOM else None
        pool = POOLS_BY_OOM_KIND.get(oom_kind)
        result = (
            Reason(trigger.code, t"more memory does not help; {NATIVE_THREAD_FIX}")
            if oom_kind == "native_thread"
            else compute_memory_increase(context, resource_spec, process, pool, trigger.code)
        )
        if isinstance(result, Reason):
            holds.append(Hold(result, (trigger,)))
            continue
        changed_field = {MEMORY_FIELDS[process]: result.config.process_size}
        resource_spec = resource_spec._replace(**changed_field)
        options |= result.config.options
        reasons.append(trigger)
        if result.binding_limit:
            binding_limits.append(result.binding_limit)
    if not reasons:
        return holds[0]
    return Proposal(
        ProposalKind.MEMORY_INCREASE,
        tuple(reasons),
        context.current_parallelism,
        resource_spec,
        options,
        tuple(binding_limits),
    )


def _propose_decrease(context: DecisionContext) -> Proposal | None:
    state, policy = context.state, context.policy
    rule, timer = policy.scale_down.memory, state.metrics.jvm.low_heap_timer
    if not (rule and timer) or is_shape_optimized(context):
        return None
    duration_seconds = (
        policy.advanced.memory_cut_interval if policy.strategy == "stable" else rule.duration
    )
    # A resize restarts the timer, so `duration_seconds` also separates two decreases.
    if timer.observed_at - timer.since < duration_seconds or timer.observed_at < state.time:
        return None
    if (
        MEMORY_FIELDS[TASK_MANAGER_MEMORY_PREFIX] in state.topology.unreported_resources
        or context.scale_down_blocker
        or check_lag_blocks_scale_down(context)
        or has_memory_change_failed(context, TASK_MANAGER_MEMORY_PREFIX, direction=-1)
    ):
        return None
    try:
        config = _compute_decrease(context, timer, rule.below)
    except InvalidMemoryConfigError:
        return None
    if config is None:
        return None
    reason = Reason(
        ReasonCode.MEMORY_IDLE,
        t"live data has been under {rule.below:.0%} of every heap for {duration_seconds:duration}",
    )
    return Proposal(
        ProposalKind.MEMORY_DECREASE,
        (reason,),
        context.current_parallelism,
        state.topology.resource_spec._replace(task_manager_memory=config.process_size),
        config.options,
    )


def _compute_decrease(
    context: DecisionContext, timer: ConditionTimer, low_threshold: float
) -> MemoryConfig | None:
    """Size the heap so that its peak lies midway between the two thresholds."""
    topology, high_rule = context.state.topology, context.policy.scale_up.memory
    high_threshold = high_rule.above if high_rule else 1
    current_bytes = topology.resource_spec.task_manager_memory
    layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, current_bytes, topology.options)
    # The peak exceeds `low_threshold` only briefly, and may then include garbage.
    required_bytes = layout.total_heap * max(
        min(timer.peak_value, low_threshold) / ((low_threshold + high_threshold) / 2),
        timer.peak_value / (high_threshold * MAX_PEAK_HEAP_RATIO),
    )
    unused_bytes = layout.heap - max(required_bytes - layout.framework_heap, MIN_TASK_HEAP_BYTES)
    target_bytes = max(
        current_bytes
        - int(unused_bytes // MEMORY_DECREASE_STEP_BYTES) * MEMORY_DECREASE_STEP_BYTES,
        get_next_process_size(context.state.metrics.jvm.max_oom_process_bytes),
        MIN_PROCESS_BYTES,
        (context.policy.shape and context.policy.shape.min_memory) or 0,
    )
    if target_bytes > current_bytes * (1 - MIN_MEMORY_DECREASE_RATIO):
        return None
    options = pin_non_heap_pools(layout)
    options |= recompute_fixed_sizes(
        TASK_MANAGER_MEMORY_PREFIX, target_bytes, topology.options | options
    )
    return MemoryConfig(target_bytes, options)
