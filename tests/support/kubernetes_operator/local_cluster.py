"""A `deploy.local.Flink` as the cluster of a resource, for tests that start no pods."""

from contextlib import suppress

import httpx

from tests.support.kubernetes_operator import specs
from tests.support.kubernetes_operator.cluster import Cluster
from tests.support.kubernetes_operator.reconciler import LAST_STATE_PATH

_HA_OPTION_PREFIX = "high-availability"


class LocalCluster(Cluster):
    """Runs `job`, a `DemoJob`. Kubernetes HA is simulated, and always enabled.

    Flink is restarted for a change of its options and for a last-state upgrade, so a test that
    causes either must not use the shared one.
    """

    def __init__(self, job):
        self.url = job.flink.url
        self.savepoints = []
        self.unschedulable_memory = None
        self._job, self._flink = job, job.flink
        self._ha_checkpoint_path = None

    def deploy(self, spec, options, job_id, savepoint_path):
        flink = self._flink
        options = {key: value for key, value in options.items() if _HA_OPTION_PREFIX not in key}
        overrides = options.pop(specs.OVERRIDES_OPTION, None)
        if not flink.processes or any(
            str(flink.config.get(key)) != value for key, value in options.items()
        ):
            flink.kill()
            flink.config |= options
            if self._is_schedulable(spec):
                flink.start()
            else:
                flink.start_job_manager()
        self._job.config = {"$internal.pipeline.job-id": job_id}
        if overrides:
            self._job.config[specs.OVERRIDES_OPTION] = overrides
        is_last_state = savepoint_path == LAST_STATE_PATH
        self._job.submit(self._ha_checkpoint_path if is_last_state else savepoint_path, wait=False)

    def delete(self, job_id, *, should_keep_ha_metadata):
        self._ha_checkpoint_path = None
        if should_keep_ha_metadata:
            with suppress(httpx.HTTPError):
                self._ha_checkpoint_path = self.find_latest_checkpoint(job_id)
            self._flink.kill()
        elif self._flink.processes:
            self._flink.cancel_job(job_id)

    def has_ha_metadata(self):
        return True

    def has_ha_checkpoint(self):
        return bool(self._ha_checkpoint_path)

    def take_savepoint(self, job_id, *, should_stop):
        self.savepoints.append(super().take_savepoint(job_id, should_stop=should_stop))
        return self.savepoints[-1]

    def _is_schedulable(self, spec):
        memory = specs.get_resources(spec, "taskManager").get("memory", 0)
        return not self.unschedulable_memory or (
            specs.parse_memory_bytes(memory) != specs.parse_memory_bytes(self.unschedulable_memory)
        )
