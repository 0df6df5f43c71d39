"""Tests on pods. They use the real operator if OPERATOR_CLASSPATH is set, or else the stand-in."""

from contextlib import ExitStack

import pytest

from tests.operator.autopilot_processes import AutopilotProcesses
from tests.operator.environment import start_environment
from tests.operator.managed_job import JOB_NAME, ManagedJob


class DeployedJob(ExitStack):
    """Holds the running job, which consecutive tests share because a start takes a minute."""

    key = job = autopilot = None


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    print(f"The logs of the operator and the pods are in {directory}")
    with start_environment(directory) as environment:
        yield environment


@pytest.fixture(scope="module")
def deployed_job(environment):
    with DeployedJob() as deployed_job:
        yield deployed_job


@pytest.fixture
def deploy_job(request, environment, deployed_job, kafka, redis, tmp_path_factory):
    """Return a running job and its Autopilot. After a failed test, the next gets new ones."""

    def deploy_job(mode="native", job_class=ManagedJob, *, with_autopilot=True):
        key = (mode, job_class, with_autopilot)
        if deployed_job.key != key:
            deployed_job.close()
            job = job_class(environment, kafka, tmp_path_factory.mktemp(mode), mode)
            deployed_job.callback(job.close)
            job.create()
            autopilot = None
            if with_autopilot:
                autopilot = deployed_job.enter_context(AutopilotProcesses(job, kafka, redis))
                autopilot.start()
            job.wait_for_initial_state()
            if autopilot:
                autopilot.agent.wait_for_job(JOB_NAME)
            deployed_job.key, deployed_job.job, deployed_job.autopilot = key, job, autopilot
        return deployed_job.job, deployed_job.autopilot

    failure_count = request.session.testsfailed
    yield deploy_job
    environment.operator.override_config({})
    if request.session.testsfailed > failure_count:
        deployed_job.key = None
        deployed_job.close()
