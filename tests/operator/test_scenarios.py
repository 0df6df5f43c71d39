"""Autopilot changes a job through the operator, and the job's keyed counts stay exact."""

import time

import pytest

from tests.operator.environment import OVERSIZED_MEMORY, UNSCHEDULABLE_MEMORY
from tests.operator.managed_job import (
    AUTOPILOT_POLICY,
    CRASHING_MEMORY,
    JOB_NAME,
    ROLLBACK_CONFIG,
    ROLLBACK_DELAY_SECONDS,
    BlueGreenJob,
    wait_for,
)
from tests.operator.scenarios import (
    count_kubernetes_events,
    rescale_job,
    resize_job,
    run_failing_resize,
    wait_for_kubernetes_event,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
with_and_without_kill = pytest.mark.parametrize(
    "should_kill_actuator", [False, True], ids=["uninterrupted", "killed"]
)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("native", marks=pytest.mark.xdist_group("native")),
        pytest.param("standalone", marks=pytest.mark.xdist_group("standalone")),
    ],
)
def mode(request):
    return request.param


@with_and_without_kill
def test_rescale(deploy_job, mode, should_kill_actuator):
    job, autopilot = deploy_job(mode)
    event_count = count_kubernetes_events(job)
    (old_pod,) = job.list_pods("jobmanager")

    rescale_job(job, autopilot, should_kill_actuator=should_kill_actuator)

    (pod,) = job.list_pods("jobmanager")
    is_in_place = pod["metadata"]["uid"] == old_pod["metadata"]["uid"]
    assert is_in_place == (mode == "native")  # The operator upgrades a standalone cluster.
    wait_for_kubernetes_event(job, event_count)


@with_and_without_kill
def test_resize(deploy_job, mode, should_kill_actuator):
    resize_job(*deploy_job(mode), should_kill_actuator=should_kill_actuator)


def test_resize_beyond_every_node_is_not_started(deploy_job, mode):
    job, autopilot = deploy_job(mode)
    spec = job.read_object()["spec"]

    outcome = autopilot.wait_for_outcome(autopilot.request_change("--tm-memory", OVERSIZED_MEMORY))

    assert outcome["code"] == "unschedulable"
    assert job.read_object()["spec"] == spec
    job.assert_state_intact()


@with_and_without_kill
@pytest.mark.parametrize("is_rollback_enabled", [True, False], ids=["rollback_on", "rollback_off"])
def test_unschedulable_resize_is_rolled_back(
    deploy_job, mode, is_rollback_enabled, should_kill_actuator
):
    job, autopilot = deploy_job(mode)
    # Operator-wide, so neither the resource nor Flink's configuration shows it.
    job.environment.operator.override_config(ROLLBACK_CONFIG if is_rollback_enabled else {})

    def wait_for_failure():
        wait_for(job.has_unschedulable_pod, "an unschedulable TaskManager")
        wait_for(lambda: (job.request_job() or {}).get("state") == "CREATED", "the wait for slots")
        if is_rollback_enabled:
            time.sleep(ROLLBACK_DELAY_SECONDS)
        # A timeout that is set in advance could expire before a slow JobManager has started.
        job.set_policy(change_timeout="10s")

    run_failing_resize(
        job,
        autopilot,
        UNSCHEDULABLE_MEMORY,
        wait_for_failure,
        should_kill_actuator=should_kill_actuator,
    )
    job.set_policy()


@with_and_without_kill
def test_size_that_crashes_on_restore_is_rolled_back(deploy_job, mode, should_kill_actuator):
    job, autopilot = deploy_job(mode)
    run_failing_resize(
        job,
        autopilot,
        CRASHING_MEMORY,
        lambda: wait_for(job.has_run_out_of_memory, "an OutOfMemoryError"),
        should_kill_actuator=should_kill_actuator,
    )


@with_and_without_kill
def test_blue_green_release_keeps_name_policy_history_and_size(
    deploy_job, mode, should_kill_actuator
):
    job, autopilot = deploy_job(mode, BlueGreenJob)
    job.set_policy(**AUTOPILOT_POLICY)
    if should_kill_actuator:
        rescale_job(job, autopilot, should_kill_actuator=True)
    else:
        resize_job(job, autopilot)
    size = job.read_size()
    history, old_state = autopilot.list_history(), job.read_release_state()

    job.start_release()
    wait_for(lambda: job.read_release_state().startswith("TRANSITIONING"), "the transition")
    if should_kill_actuator:
        autopilot.actuator.kill()
        autopilot.restart_actuator()
    job.wait_until_stable()

    assert job.read_release_state() != old_state
    wait_for(lambda: job.read_size() == size, "the size from before the release")
    autopilot.wait_until_idle()
    job.wait_until_stable()
    job.assert_state_intact()
    (status,) = autopilot.agent.get("/api/fleet").json()["jobs"]
    assert (AUTOPILOT_POLICY | {"job": JOB_NAME}).items() <= status.items()
    assert all(event in autopilot.list_history() for event in history)
