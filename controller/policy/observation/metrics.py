"""Applies a running job's counters and gauges to its windows, backlogs and buffer queues."""

from controller.policy.model.job_state import Metrics, Topology
from controller.policy.model.jvm import JvmState
from controller.policy.model.lag import Backlog
from controller.policy.model.window import SlidingWindow
from controller.policy.observation.lag.buffers import get_path_delay, update_queues
from controller.policy.observation.lag.estimator import update_backlog
from controller.policy.observation.sliding_window import update_window
from schemas.messages.snapshot import Snapshot

_EMPTY_WINDOW, _EMPTY_BACKLOG = SlidingWindow(), Backlog()


def update_metrics(
    previous_metrics: Metrics,
    topology: Topology,
    jvm: JvmState,
    snapshot: Snapshot,
    time: float,
    max_delay: float,
) -> Metrics:
    windows, sources, is_any_saturated = {}, [], False
    for vertex in snapshot.operators:
        window = update_window(previous_metrics.windows.get(vertex.id, _EMPTY_WINDOW), vertex, time)
        windows[vertex.id] = window
        if window.load and window.load.is_saturated:
            is_any_saturated = True
        if not vertex.inputs:
            sources.append(vertex)
    backlogs = {}
    for source in sources:
        backlog = previous_metrics.backlogs.get(source.id, _EMPTY_BACKLOG)
        if backlog.deployed_at != topology.deployed_at:
            # A new deployment may start from any offsets.
            backlog = Backlog(
                time=backlog.time,
                deployed_at=topology.deployed_at,
                baseline_rate=backlog.baseline_rate,
            )
        backlogs[source.id], windows[source.id] = update_backlog(
            backlog,
            time,
            windows[source.id],
            source,
            max_delay,
            is_downstream_saturated=is_any_saturated,
        )
    queues = update_queues(
        previous_metrics.buffer_queues, topology.exclusive_receivers, windows, time
    )
    return Metrics(
        windows=windows,
        backlogs=backlogs,
        jvm=jvm,
        buffer_queues=queues,
        buffer_delay_seconds=get_path_delay(queues, topology.graph),
    )
