"""The service on real Kafka and Redis, with simulated jobs, for the API's and the console's tests.

Simulated jobs start with data that a real job takes hours to produce, such as a day's history.
"""

from contextlib import contextmanager

import httpx

from deploy.local import wait_until
from deploy.local.simulated_fleet import SimulatedFleet, SimulatedJob
from schemas.config.job_model import JobModel
from tests.support.service import ServiceProcess, build_shared_settings

DAY_NIGHT_PLAN = {
    "periods": [
        {"repeat": "daily", "at": "09:00", "parallelism": 29},
        {"repeat": "daily", "at": "19:00", "parallelism": 9},
    ]
}


def make_simulated_job(
    name, rate=lambda _: 1000, history_seconds=0, vertex_name="count", **snapshot_fields
):
    """Return a job at 50% utilization at the default rate, with a 1-CU TaskManager per subtask."""
    vertices = [
        {"name": "read", "capacity": 4000, "partitions": 32, "parallelism": 1},
        {"name": vertex_name, "capacity": 1000, "inputs": "read", "parallelism": 2},
    ]
    process_resources = {"cpu": 1, "memory": "4GiB"}
    resources = {"task_manager": process_resources, "job_manager": process_resources}
    model = JobModel.model_validate({"name": name, "operators": vertices, "resources": resources})
    return SimulatedJob(model, rate, history_seconds, snapshot_fields)


class ApiClient(httpx.Client):
    def __init__(self, service, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(
            base_url=f"{service.url}/api", headers=headers, timeout=60, trust_env=False
        )

    def get_json(self, path, job=None, **query):
        return self.get(path, params={"job": job, **query}).raise_for_status().json()

    def get_revision(self, job):
        return self.get_json("job/policy", job)["revision"]

    def edit_policy(self, job, revision=None, unset=(), **values):
        revision = self.get_revision(job) if revision is None else revision
        body = {"revision": revision, "set": values, "unset": unset}
        return self.patch("job/policy", params={"job": job}, json=body)

    def save_plan(self, job, name, plan=DAY_NIGHT_PLAN, **query):
        query = {"job": job, "name": name, "revision": self.get_revision(job)} | query
        return self.put("job/plans", params=query, json={"plan": plan})

    def get_history(self, job):
        return self.get_json("job/history", job, limit=500)["events"]


@contextmanager
def run_simulated_service(directory, kafka, redis, fleet, **settings):
    """Yield the service once it has reported a decision for each job."""
    with (
        ServiceProcess(
            directory, **build_shared_settings(kafka, redis, 1), interval="2s", **settings
        ) as service,
        SimulatedFleet(service.directory / "settings.yaml", fleet),
        ApiClient(service, settings.get("api", {}).get("token")) as api,
    ):
        wait_until(lambda: len(api.get_json("fleet")["jobs"]) == len(fleet), "the jobs to appear")
        yield service
