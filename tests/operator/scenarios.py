"""Changes, with the checks that every kind of resource must pass."""

from tests.operator.managed_job import JOB_NAME, wait_for


def run_change(job, autopilot, *options, should_kill_actuator):
    """Apply a change. With `should_kill_actuator`, kill the actuator after its patch."""

    def read_specs():
        return job.read_object()["spec"], job.read_deployment()["spec"]

    old_specs = read_specs()
    command_id = autopilot.request_change(*options)
    if should_kill_actuator:
        autopilot.kill_actuator_when(lambda: read_specs() != old_specs, command_id)
        autopilot.restart_actuator()
    assert autopilot.wait_for_outcome(command_id)["kind"] == "applied"


def rescale_job(job, autopilot, *, should_kill_actuator=False):
    parallelism = 4 if job.read_parallelism() == [3, 3, 3] else 3
    run_change(
        job, autopilot, "--parallelism", str(parallelism), should_kill_actuator=should_kill_actuator
    )
    assert job.read_parallelism() == [parallelism] * 3
    job.wait_until_stable()
    job.assert_state_intact()


def resize_job(job, autopilot, *, should_kill_actuator=False):
    parallelism, memory_mib = job.read_parallelism(), max(job.read_task_manager_mib()) + 128
    run_change(
        job, autopilot, "--tm-memory", f"{memory_mib}m", should_kill_actuator=should_kill_actuator
    )
    assert job.read_size() == ({memory_mib}, parallelism)
    job.wait_until_stable()
    job.assert_state_intact()


def run_failing_resize(job, autopilot, memory, wait_for_failure, *, should_kill_actuator=False):
    """With `should_kill_actuator`, kill it after its patch, and again after its rollback patch.

    It stays down from the first until `wait_for_failure` returns. Return the change's outcome.
    """
    size = job.read_size()
    old_memory, event_count = job.read_spec_memory(), count_kubernetes_events(job)
    command_id = autopilot.request_change("--tm-memory", memory)
    if should_kill_actuator:
        autopilot.kill_actuator_when(lambda: job.read_spec_memory() != old_memory, command_id)
    wait_for_failure()
    if should_kill_actuator:
        autopilot.restart_actuator()
        autopilot.kill_actuator_when(lambda: job.read_spec_memory() == old_memory, command_id)
        autopilot.restart_actuator()

    outcome = autopilot.wait_for_outcome(command_id)
    assert outcome["kind"] == "failed"
    job.wait_until_stable()
    assert job.read_spec_memory() == old_memory
    assert job.read_size() == size
    job.assert_state_intact()
    wait_for_kubernetes_event(job, event_count)
    return outcome


def count_kubernetes_events(job):
    """Return how many Events Autopilot has recorded on the job's resource."""
    return sum(
        event.get("count") or 1
        for event in job.list_events()
        if event["involvedObject"]["name"] == JOB_NAME
        and "autopilot" in (event["reportingComponent"] or event["source"].get("component", ""))
    )


def wait_for_kubernetes_event(job, previous_count):
    wait_for(lambda: count_kubernetes_events(job) > previous_count, "a Kubernetes Event", 30)
