"""Static provisioning for a peak rate that is known in advance."""

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.job import Job
from controller.simulation.resources.sizing import size_job
from schemas.messages.snapshot import Snapshot
from schemas.units import HOUR

PEAK_UTILIZATION = 0.8


class FixedScaler:
    """Never rescales, so the simulator must start at `parallelism`."""

    interval = HOUR

    def __init__(self, job: Job, peak_rate: float):
        self.parallelism = size_job(job, peak_rate, PEAK_UTILIZATION)

    def process_snapshot(self, snapshot: Snapshot) -> ParallelismByVertex | None:
        return None
