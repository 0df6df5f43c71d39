"""Recommended changes to a job's code or SQL, shared by findings and hold reasons."""

from controller.policy.model.graph import Vertex
from controller.policy.model.non_parallel import find_non_parallel_operator

SEPARATE_CHAINS_OPTION = "pipeline.operator-chaining.chain-operators-with-different-max-parallelism"
# Flink rejects a job that sets the first without the other two.
MINI_BATCH_OPTIONS = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1s",
    "table.exec.mini-batch.size": "5000",
}
# Disabling chaining alone leaves a FORWARD edge, whose two ends must scale together.
SHUFFLE_AFTER_SOURCE = (
    "break the operator chain after the source with a shuffle, so that the chained operators "
    "scale independently: `keyBy()`, or `rebalance()` if order does not matter; in SQL, give the "
    "source table a `scan.parallelism` below `parallelism.default`"
)
STATE_WARNING = (
    "This changes the ids of operators without a uid, as in SQL, so a savepoint does not restore "
    "their state."
)
_MINI_BATCH_TEXT = ", ".join(f"`{key}: {value}`" for key, value in MINI_BATCH_OPTIONS.items())


def get_non_parallel_fix(vertex: Vertex) -> str:
    if has_chained_non_parallel_operator(vertex):
        return (
            f"Make {vertex.non_parallel_operator} a separate vertex, so that the operators "
            f"before it can scale: resubmit the job with `{SEPARATE_CHAINS_OPTION}: false`, or "
            f"with their parallelism at 2 or more. {STATE_WARNING} For a file sink, stop the job "
            "with `flink stop --drain`, which commits open files and fires all windows, and "
            "restore it with `--allowNonRestoredState`."
        )
    if vertex.non_parallel_operator:
        return (
            "Reduce the load of that subtask. For a committer or coordinator, write fewer, "
            "larger files: use a longer `execution.checkpointing.interval`, or fewer table "
            "partitions or buckets."
        )
    if not vertex.inputs:
        return f"Use a parallel source, or {SHUFFLE_AFTER_SOURCE}. {STATE_WARNING}"
    return (
        "Give the computation a key (`keyBy()`, GROUP BY or PARTITION BY), and merge only the "
        f"partial results in this vertex.{_get_aggregation_fix(vertex)} {STATE_WARNING}"
    )


def has_chained_non_parallel_operator(vertex: Vertex) -> bool:
    """Whether a non-parallel operator is chained after operators that could otherwise scale."""
    is_chain_head = find_non_parallel_operator(vertex.name.partition(" -> ")[0])
    can_scale = vertex.max_parallelism > 1 and not vertex.has_global_inputs
    return bool(vertex.non_parallel_operator and can_scale and not is_chain_head)


def get_skew_fix(vertex: Vertex) -> str:
    ship_strategies = set(vertex.inputs.values())
    if not vertex.inputs:
        return (
            "Change the producers' key or partitioner to distribute the records evenly. "
            "Each partition has one reader, so a scale-up does not relieve a hot partition. "
            f"Or {SHUFFLE_AFTER_SOURCE}. {STATE_WARNING}"
        )
    if "HASH" in ship_strategies:
        return (
            "Distribute the hot key: filter it out if it is a placeholder such as NULL, or add a "
            f"salt to it and merge the partial results.{_get_aggregation_fix(vertex)} "
            f"{STATE_WARNING} A scale-up does not relieve a hot key."
        )
    if "CUSTOM" in ship_strategies:
        return (
            "Its partitioner sends most records to few subtasks. Change the partitioner, or the "
            "table's bucket key and bucket count; a scale-up does not help."
        )
    if ship_strategies <= {"REBALANCE", "SHUFFLE", "BROADCAST"}:
        return (
            "Its subtasks receive equal shares of the records, so check the TaskManager of the "
            "busiest subtask for GC, CPU throttling or slow I/O."
        )
    return (
        "It inherits the skew of its input. If order does not matter, add a `rebalance()` before "
        f"it. {STATE_WARNING}"
    )


def _get_aggregation_fix(vertex: Vertex) -> str:
    """Mini-batch splits only a GROUP BY aggregation: not a join, a Top-N or a window."""
    if "GlobalGroupAggregate" in vertex.name:
        return (
            " It already aggregates in two phases; for DISTINCT aggregates, also set "
            "`table.optimizer.distinct-agg.split.enabled: true`."
        )
    if "GroupAggregate" in vertex.name:
        return f" SQL aggregates in two phases automatically with {_MINI_BATCH_TEXT}."
    return ""
