"""A session cluster, as one of its FlinkSessionJobs uses it."""

from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.kubernetes_operator import specs
from tests.support.kubernetes_operator.cluster import Cluster


class SessionCluster(Cluster):
    """HA metadata belongs to the cluster, so an upgrade of one job cannot use it."""

    def __init__(self, url):
        self.url = url

    def deploy(self, spec, options, job_id, savepoint_path):
        job, jar_path = spec["job"], Path.from_uri(spec["job"]["jarURI"])
        files = {"jar": (jar_path.name, jar_path.read_bytes())}
        jar_id = Path(self.request_json("/jars/upload", "POST", files=files)["filename"]).name
        request = {
            "jobId": job_id,
            "entryClass": job["entryClass"],
            "programArgsList": job["args"],
            "savepointPath": savepoint_path,
            "flinkConfiguration": specs.build_cluster_options(spec, {}),
        }
        self.request_json(f"/jars/{jar_id}/run", "POST", json=request)

    def delete(self, job_id, *, should_keep_ha_metadata):
        with suppress(httpx.HTTPError):  # The job has already ended.
            self.request_json(f"/jobs/{job_id}", "PATCH")

    def has_ha_metadata(self):
        return False

    def has_ha_checkpoint(self):
        return False
