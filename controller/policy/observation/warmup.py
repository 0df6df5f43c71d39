"""Measures the warm-up after a restart, in which a job runs below its capacity."""

from msgspec.structs import replace

from controller.policy.model.job_state import JobState
from controller.policy.model.window import LoadByVertex
from controller.policy.observation.capacity import CapacityModel
from controller.policy.parameters.observation import WARMUP_SECONDS


def get_warmup_end(state: JobState) -> float:
    """The JIT and caches warm up from the first record, which may arrive long after the start."""
    samples = [window.samples[-1] for window in state.metrics.windows.values() if window.samples]
    if samples and not any(any(sample.records_in) for sample in samples):
        return state.time + WARMUP_SECONDS
    return max(state.estimates.warmup_ends_at, (state.run.running_since or 0) + WARMUP_SECONDS)


def update_warmup_loss(
    state: JobState, loads: LoadByVertex, loss_seconds: float, elapsed_seconds: float
) -> JobState:
    """Add to `loss_seconds`, and average it into the rescale timing once the job is warm."""
    estimates = state.estimates
    if state.run.is_warm(state.time):
        timing = state.changes.timing
        warmup_seconds = (timing.warmup_seconds + max(0.0, loss_seconds)) / 2
        return replace(
            state,
            estimates=replace(estimates, warmup_loss_seconds=None),
            changes=replace(state.changes, timing=replace(timing, warmup_seconds=warmup_seconds)),
        )
    measurements = [
        (load.max_subtask_utilization, load.input_rate, vertex_id)
        for vertex_id, load in loads.items()
        if load and load.max_subtask_utilization and vertex_id in estimates.capacities
    ]
    if estimates.resources.cpu.is_contended:
        # Busy time then shows the wait for a CPU, and not how much slower a cold job is.
        return replace(state, estimates=replace(estimates, warmup_loss_seconds=None))
    if not measurements:
        return state
    utilization, input_rate, vertex_id = max(measurements)
    vertex = state.topology.graph[vertex_id]
    expected_capacity = CapacityModel(vertex, estimates.capacities[vertex_id])(vertex.parallelism)
    loss_seconds += elapsed_seconds * max(-1, 1 - input_rate / utilization / expected_capacity)
    return replace(state, estimates=replace(estimates, warmup_loss_seconds=loss_seconds))
