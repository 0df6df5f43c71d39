"""Jobs in the last-state upgrade mode, whose checkpoints can be deleted during a change."""

import pytest

from tests.operator.environment import UNSCHEDULABLE_MEMORY
from tests.operator.managed_job import (
    CRASHING_MEMORY,
    INITIAL_MEMORY,
    LastStateJob,
    LastStateJobWithoutHa,
    wait_for,
)
from tests.operator.scenarios import rescale_job, run_failing_resize

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def read_restored_checkpoint(job):
    return job.request_job("/checkpoints")["latest"]["restored"]


def test_unschedulable_resize_is_rolled_back_with_default_timeouts(deploy_job):
    """Flink fails the job after 5 min without slots, and deletes its HA metadata."""
    job, autopilot = deploy_job(job_class=LastStateJob)
    job.environment.operator.override_config(
        {"kubernetes.operator.deployment.rollback.enabled": "true"}
    )

    def wait_for_failure():
        wait_for(job.has_unschedulable_pod, "an unschedulable TaskManager")
        wait_for(lambda: job.read_spec_memory() == INITIAL_MEMORY, "the rollback", 600)

    outcome = run_failing_resize(job, autopilot, UNSCHEDULABLE_MEMORY, wait_for_failure)

    assert outcome["code"] == "refused", "the job's failure must end the change, not a timeout"
    assert read_restored_checkpoint(job)["is_savepoint"]
    assert job.read_object()["spec"]["job"]["upgradeMode"] == "last-state"


def test_state_is_restored_if_the_resource_is_replaced_while_no_actuator_runs(deploy_job):
    job, autopilot = deploy_job(job_class=LastStateJob)
    spec = job.read_object()["spec"]
    command_id = autopilot.request_change("--tm-memory", UNSCHEDULABLE_MEMORY)
    autopilot.kill_actuator_when(job.has_unschedulable_pod, command_id)
    job.workload.load.rate = 0

    job.replace_resource(spec)
    wait_for(job.read_parallelism, "the job to run")
    assert read_restored_checkpoint(job) is None
    autopilot.restart_actuator()

    assert autopilot.wait_for_outcome(command_id)["code"] == "not_restored"
    job.wait_until_stable()
    assert read_restored_checkpoint(job)["is_savepoint"]
    job.wait_for_initial_state()


def test_rescale_that_redeploys_takes_a_savepoint(deploy_job):
    job, autopilot = deploy_job("standalone", LastStateJobWithoutHa)

    rescale_job(job, autopilot, should_kill_actuator=True)

    assert list((job.directory / "checkpoints" / "savepoints").iterdir())
    assert job.read_object()["spec"]["job"]["upgradeMode"] == "last-state"


def test_restarting_job_without_ha_is_cancelled_and_restored(deploy_job):
    job, autopilot = deploy_job("standalone", LastStateJobWithoutHa)

    def wait_for_failure():
        wait_for(job.has_run_out_of_memory, "an OutOfMemoryError")
        wait_for(lambda: job.read_object()["spec"]["job"].get("state") == "suspended", "suspension")

    run_failing_resize(job, autopilot, CRASHING_MEMORY, wait_for_failure)
