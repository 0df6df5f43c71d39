import pytest

from controller.simulation.baselines.hpa import HpaScaler, recommend_replicas
from controller.simulation.runner import run_simulation
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel

JOB_MODEL = JobModel.model_validate(
    {
        "operators": [
            {"name": "read", "capacity": 1e6, "parallelism": 8},
            {"name": "work", "capacity": 1000, "parallelism": 8, "inputs": "read"},
        ],
        "resources": {"slots_per_task_manager": 2},
    }
)


@pytest.mark.parametrize(
    ("replicas", "ready_replicas", "utilization", "expected"),
    [(10, 10, 0.54, 10), (10, 10, 0.6, 12), (10, 10, 0.2, 4), (10, 4, 1, 10), (10, 8, 0.1, 6)],
)
def test_recommend_replicas(replicas, ready_replicas, utilization, expected):
    assert (
        recommend_replicas(replicas, ready_replicas, utilization, target_utilization=0.5)
        == expected
    )


def test_scale_up_factor_is_at_most_inverse_of_target_utilization():
    result = run_simulation(Simulator(JOB_MODEL, lambda _: 50_000), HpaScaler(), 120)
    assert result.rescales == [(60 + 10 + 30, {"read": 12, "work": 12})]


def test_scale_down_waits_for_stabilization_window():
    result = run_simulation(
        Simulator(JOB_MODEL, lambda seconds: 5600 if seconds < 600 else 1000), HpaScaler(), 1000
    )
    assert 900 < result.rescales[0].elapsed_seconds < 1000
    assert result.rescales[0].parallelism["work"] < 8
