"""What the stand-in operator needs of the cluster that runs a job."""

from abc import ABC, abstractmethod

import httpx

from deploy.local import LocalError, wait_until

_HTTP_CLIENT = httpx.Client(timeout=60, trust_env=False)


class Cluster(ABC):
    url: str

    @abstractmethod
    def deploy(self, spec, options, job_id, savepoint_path):
        """Start the job. HA metadata takes precedence over `savepoint_path`, which may be None."""

    @abstractmethod
    def delete(self, job_id, *, should_keep_ha_metadata): ...

    @abstractmethod
    def has_ha_metadata(self):
        """Return whether HA knows the job, as it does from submission until a terminal state."""

    @abstractmethod
    def has_ha_checkpoint(self):
        """A savepoint that the job was started from counts only once its tasks have slots."""

    def request_json(self, path, method="GET", **request_options):
        """Raise `httpx.HTTPError` if Flink is unreachable or rejects the request."""
        response = _HTTP_CLIENT.request(method, self.url + path, **request_options)
        return response.raise_for_status().json()

    def is_reachable(self):
        try:
            return bool(self.request_json("/config"))
        except httpx.HTTPError:
            return False

    def take_savepoint(self, job_id, *, should_stop):
        path = f"/jobs/{job_id}/{'stop' if should_stop else 'savepoints'}"
        request_id = self.request_json(path, "POST", json={})["request-id"]
        operation = wait_until(
            lambda: self.request_json(f"/jobs/{job_id}/savepoints/{request_id}").get("operation"),
            "the savepoint",
        )
        if "location" not in operation:
            raise LocalError(f"The savepoint failed: {operation['failure-cause']['class']}")
        return operation["location"]

    def find_latest_checkpoint(self, job_id):
        """Return the path of the job's newest checkpoint or savepoint, or else the restored one."""
        latest_by_kind = self.request_json(f"/jobs/{job_id}/checkpoints")["latest"]
        checkpoints = filter(None, map(latest_by_kind.get, ("completed", "savepoint", "restored")))
        checkpoint = max(checkpoints, key=lambda checkpoint: checkpoint["id"], default={})
        return checkpoint.get("external_path")
