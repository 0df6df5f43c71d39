import pytest

from controller.targets.flink.blockers import find_blocker
from controller.targets.flink.options import FlinkOptions
from controller.targets.flink.responses import Job
from schemas.reason_codes import ReasonCode

SCHEDULER_PREFIX = "jobmanager.adaptive-scheduler."
NATIVE_OPTIONS = {"execution.target": "kubernetes-session"}
TASK_MANAGER_CPU = "kubernetes.taskmanager.cpu.amount"


@pytest.mark.parametrize(
    ("option_values", "expected_seconds"),
    [
        ({}, 30),
        ({f"{SCHEDULER_PREFIX}scaling-interval.min": "2 min"}, 120),
        ({f"{SCHEDULER_PREFIX}executing.cooldown-after-rescaling": "1500"}, 1.5),
        ({f"{SCHEDULER_PREFIX}executing.cooldown-after-rescaling": "0s"}, 0),
    ],
)
def test_cooldown_is_parsed_as_in_flink(option_values, expected_seconds):
    assert FlinkOptions(option_values, "2.3.0").cooldown_seconds == expected_seconds


@pytest.mark.parametrize(
    ("option_values", "expected_limits"),
    [
        pytest.param({}, (16, None), id="standalone"),
        pytest.param({"taskmanager.cpu.cores": "2"}, (16, None), id="standalone, not enforced"),
        pytest.param({"execution.target": "yarn-session"}, (16, None), id="YARN"),
        pytest.param(NATIVE_OPTIONS, (4, 1), id="native defaults"),
        pytest.param(NATIVE_OPTIONS | {TASK_MANAGER_CPU: "-1.0"}, (4, 1), id="unset amount"),
        pytest.param({TASK_MANAGER_CPU: "0.5"}, (0.5, None), id="operator, standalone mode"),
        pytest.param({TASK_MANAGER_CPU: "32"}, (16, None), id="above the hardware"),
        pytest.param(
            NATIVE_OPTIONS | {TASK_MANAGER_CPU: "2", "taskmanager.cpu.cores": "3"},
            (3, 1),
            id="taskmanager.cpu.cores",
        ),
        pytest.param(
            {
                TASK_MANAGER_CPU: "0.3",
                "kubernetes.taskmanager.cpu.limit-factor": str(2 / 0.3),
                "kubernetes.jobmanager.cpu": "0.25",
                "kubernetes.jobmanager.cpu.limit-factor": "2.0",
            },
            (2, 0.5),
            id="requests and limits",
        ),
    ],
)
def test_cpu_limit_is_the_pod_limit_or_else_the_hardware(option_values, expected_limits):
    options = FlinkOptions(option_values, "2.3.0")

    task_manager_limit = options.get_task_manager_cpu_limit(slot_count=4, hardware_cores=16)

    assert (task_manager_limit, options.get_job_manager_cpu_limit()) == expected_limits


def test_rescale_waits_for_checkpoint_only_in_flink_2_with_max_delay():
    assert FlinkOptions({}, "2.3.0").rescales_at_checkpoint
    assert not FlinkOptions({}, "1.20.5").rescales_at_checkpoint
    assert not FlinkOptions(
        {f"{SCHEDULER_PREFIX}rescale-trigger.max-delay": "0"}, "2.3.0"
    ).rescales_at_checkpoint


@pytest.mark.parametrize(
    ("cluster_options", "job_parameters", "is_adaptive", "expected_code"),
    [
        ({}, {}, True, None),
        ({}, {}, False, ReasonCode.DEFAULT_SCHEDULER),
        ({"scheduler-mode": "REACTIVE"}, {}, True, ReasonCode.REACTIVE_MODE),
        ({"job.autoscaler.enabled": "True"}, {}, False, ReasonCode.OTHER_AUTOSCALER),
        (
            {"kubernetes.operator.job.autoscaler.enabled": "true"},
            {},
            True,
            ReasonCode.OTHER_AUTOSCALER,
        ),
        ({"job.autoscaler.enabled": "true"}, {"job.autoscaler.enabled": "false"}, True, None),
        (
            {"job.autoscaler.enabled": "true", "job.autoscaler.scaling.enabled": "false"},
            {},
            True,
            None,
        ),
    ],
)
def test_blocker_is_derived_from_options_and_scheduler(
    cluster_options, job_parameters, is_adaptive, expected_code
):
    job = Job("id", "RUNNING", now=0, timestamps={}, vertices=[], start_time=0)

    blocker = find_blocker(job, FlinkOptions(cluster_options, "2.3.0"), job_parameters, is_adaptive)

    assert (blocker and blocker.code) == expected_code
