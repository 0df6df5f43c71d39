"""The observe stage: applies a snapshot and the latest command's outcome to a job's state."""

from msgspec.structs import replace

from controller.policy.model.changes import ChangeState, ResolvedAllocation, is_outcome_of
from controller.policy.model.graph import Graph, build_graph, get_parallelism, has_same_topology
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState, Topology
from controller.policy.model.jvm import JvmState
from controller.policy.model.run import RunState
from controller.policy.observation.change_tracking import (
    expire_pending_change,
    record_failures,
    record_observed,
)
from controller.policy.observation.estimates import update_estimates
from controller.policy.observation.failures import count_failures
from controller.policy.observation.history import append_sample, update_history
from controller.policy.observation.jvm import update_jvm_state
from controller.policy.observation.metrics import update_metrics
from controller.policy.observation.resource_usage import clear_run_usage, update_resource_usage
from controller.policy.observation.run_tracking import update_run_state
from controller.policy.observation.topology import update_topology
from controller.policy.parameters.observation import MAX_SAMPLE_GAP_SECONDS
from schemas.config.policy import Policy
from schemas.cost import ResourceSpec
from schemas.messages.event import Event
from schemas.messages.snapshot import Snapshot


def observe_job(
    snapshot: Snapshot | None, policy: Policy, state: JobState, now: float, inputs: DecisionInputs
) -> JobState:
    """`snapshot` must be newer than `state`, or None if the job's metrics have stopped."""
    if snapshot:
        state = observe_snapshot(snapshot, policy, state, now, inputs)
    elif not inputs.pending_command:
        state = observe_outcome(inputs.outcome, state)
    changes = expire_pending_change(state.changes, state.run, inputs, policy.change_timeout, now)
    return state if changes is state.changes else replace(state, changes=changes)


def observe_snapshot(
    snapshot: Snapshot, policy: Policy, state: JobState, now: float, inputs: DecisionInputs
) -> JobState:
    time, previous_graph = snapshot.time.timestamp(), state.topology.graph
    graph = build_graph(snapshot, previous_graph, policy)
    is_rescaled = graph is not previous_graph and (
        get_parallelism(graph) != get_parallelism(previous_graph)
    )
    run = update_run_state(snapshot, time, state.run, is_rescaled)
    process_bytes = state.topology.resource_spec.task_manager_memory
    jvm = count_failures(state.metrics.jvm, snapshot, time, process_bytes)
    if failure_count := jvm.failure_times.count(time):
        state = replace(state, changes=record_failures(state.changes, failure_count, now))
    if run.running_since is None:
        return _observe_stopped_job(snapshot, state, graph, run, jvm)

    if not has_same_topology(graph, previous_graph):
        state = _reset_for_new_graph(state, now)
        jvm = count_failures(state.metrics.jvm, snapshot, time, 0)
    topology = update_topology(state.topology, graph, snapshot)
    if snapshot.job_id and snapshot.job_id != topology.job_id:
        is_resubmitted = topology.job_id and not _is_restart_commanded(state, inputs)
        deployed_at = now if is_resubmitted else topology.deployed_at
        topology = replace(topology, job_id=snapshot.job_id, deployed_at=deployed_at)
    changes = _update_changes(snapshot, state, topology, run, jvm, now)

    # Discard the measurements that a resize, a restart or an external change has invalidated.
    previous_spec, resource_spec = state.topology.resource_spec, topology.resource_spec
    if resource_spec != previous_spec and state.changes.current_allocation:
        has_memory_changed = resource_spec.task_manager_memory != previous_spec.task_manager_memory
        jvm = jvm.reset_after_resize(has_memory_changed)
    if run.running_since != state.run.running_since or is_rescaled:
        state = _start_warmup(_clear_run_metrics(state))
    if changes.external_change_at != state.changes.external_change_at:
        estimates = replace(state.estimates, scale_up_evaluations={}, throughput_limits={})
        state = replace(state, estimates=estimates)

    jvm = update_jvm_state(jvm, snapshot, policy, time, run.is_warm(time))
    metrics = update_metrics(state.metrics, topology, jvm, snapshot, time, policy.max_delay)
    previous_backlogs = state.metrics.backlogs
    elapsed_seconds = min(time - state.time, MAX_SAMPLE_GAP_SECONDS)
    previous_topology = state.topology
    state = replace(state, time=time, run=run, topology=topology, metrics=metrics, changes=changes)
    resources = update_resource_usage(state, previous_topology, snapshot, elapsed_seconds)
    if resources is not state.estimates.resources:
        state = replace(state, estimates=replace(state.estimates, resources=resources))
    state = update_estimates(state, previous_backlogs, elapsed_seconds, policy.max_delay)
    return replace(state, history=update_history(state, previous_backlogs, elapsed_seconds))


def observe_outcome(outcome: Event | None, state: JobState) -> JobState:
    """Take the allocation from the actuator's report, if that is newer than the last snapshot."""
    if not (outcome and outcome.command and outcome.size and outcome.kind == "applied"):
        return state
    topology, metrics, changes = state.topology, state.metrics, state.changes
    parallelism, resources = outcome.size.parallelism, outcome.size.resources
    if outcome.time.timestamp() <= state.time or parallelism.keys() != topology.graph.keys():
        return state
    pending_change = changes.pending
    is_own_change = pending_change and is_outcome_of(
        outcome, pending_change.command_id, pending_change.issued_at
    )
    if (
        pending_change
        and not is_own_change
        and outcome.command.issued_at.timestamp() < pending_change.issued_at
    ):
        return state  # The pending change supersedes that command.
    resource_spec = ResourceSpec.from_resources(resources) if resources else topology.resource_spec
    allocation = ResolvedAllocation(parallelism, resource_spec)
    if allocation == changes.current_allocation and not pending_change:
        return state
    if not is_own_change:
        changes = replace(changes, external_change_at=outcome.time.timestamp())
    graph = {
        vertex_id: replace(vertex, parallelism=parallelism[vertex_id])
        for vertex_id, vertex in topology.graph.items()
    }
    jvm, estimates = metrics.jvm, state.estimates
    if resource_spec != topology.resource_spec:
        jvm = jvm.reset_after_resize(has_memory_changed=True)
        estimates = replace(estimates, resources=replace(estimates.resources, since=None))
    return replace(
        state,
        topology=replace(topology, graph=graph, resource_spec=resource_spec),
        metrics=replace(metrics, windows={}, jvm=jvm),
        estimates=estimates,
        changes=replace(changes, current_allocation=allocation, latest=None),
    )


def _observe_stopped_job(
    snapshot: Snapshot, state: JobState, graph: Graph, run: RunState, jvm: JvmState
) -> JobState:
    topology = state.topology
    # A job that waits for slots reports an allocation at which it may never run.
    if state.changes.current_allocation is None:
        topology = update_topology(topology, graph or topology.graph, snapshot)
    time, metrics = snapshot.time.timestamp(), replace(state.metrics, jvm=jvm)
    state = replace(state, time=time, run=run, topology=topology, metrics=metrics)
    state = _clear_run_metrics(state)
    return replace(state, history=append_sample(state.history, state))


def _reset_for_new_graph(state: JobState, now: float) -> JobState:
    """Only the traffic history applies to a job with other vertices or edges."""
    return JobState(
        job=state.job,
        time=state.time,
        topology=Topology(deployed_at=now if state.topology.graph else 0),
        history=replace(state.history, catch_up=None),
    )


def _clear_run_metrics(state: JobState) -> JobState:
    return replace(
        state,
        metrics=replace(state.metrics, windows={}),
        estimates=replace(state.estimates, resources=clear_run_usage(state.estimates.resources)),
        strategy_state=replace(state.strategy_state, condition_timers={}),
    )


def _start_warmup(state: JobState) -> JobState:
    """The loss is measured against earlier capacity estimates, so it needs some."""
    loss_seconds = 0.0 if state.estimates.capacities else None
    return replace(state, estimates=replace(state.estimates, warmup_loss_seconds=loss_seconds))


def _update_changes(
    snapshot: Snapshot,
    state: JobState,
    topology: Topology,
    run: RunState,
    jvm: JvmState,
    now: float,
) -> ChangeState:
    """`state` is that before `snapshot`; `topology`, `run` and `jvm` include it."""
    changes = state.changes
    allocation = ResolvedAllocation(get_parallelism(topology.graph), topology.resource_spec)
    if allocation == changes.current_allocation:
        if not run.has_restarted_since(state.run):
            return changes
        if snapshot.failures is None and not changes.pending:
            # Without a failure counter, a restart that no change explains counts as a failure.
            changes = record_failures(changes, 1, now)
    is_failover = _is_failover(snapshot, state, jvm)
    return record_observed(changes, allocation, state.run, run, now, is_failover=is_failover)


def _is_failover(snapshot: Snapshot, state: JobState, jvm: JvmState) -> bool:
    """Whether Flink itself may have moved or scaled down the job since it last ran."""
    topology = state.topology
    if snapshot.job_id and topology.job_id and snapshot.job_id != topology.job_id:
        return False
    if jvm.failure_times and jvm.failure_times[-1] >= (state.run.last_running_at or 0):
        return True
    if snapshot.parallelism == get_parallelism(topology.graph):
        # A session cluster's TaskManagers are not part of the job's allocation.
        return topology.is_shared_cluster
    # A requested scale-down would have freed slots.
    return snapshot.failures is None and snapshot.free_slots == 0


def _is_restart_commanded(state: JobState, inputs: DecisionInputs) -> bool:
    """Whether a command, or its rollback, explains a restart since the job last ran."""
    outcome, last_running_at = inputs.outcome, state.run.last_running_at or 0
    has_executed_command = (
        outcome and outcome.kind != "dropped" and outcome.time.timestamp() > last_running_at
    )
    return bool(state.changes.pending or inputs.pending_command or has_executed_command)
