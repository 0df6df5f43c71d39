import asyncio

from pytest import approx

from autopilot.simulate import live
from controller.simulation.simulator import Simulator
from schemas.config.flink import FlinkClusterConfig
from schemas.config.job_model import JobModel


class SimulatedTarget:
    """Each read advances the job by 10 s, so that an observation needs no wall-clock time."""

    def __init__(self, vertex_fields, restart_read_count):
        vertex = {"name": "read", "capacity": 1000, **vertex_fields}
        self._simulator = Simulator(JobModel.model_validate({"operators": [vertex]}), lambda _: 500)
        self._simulator.advance(300)
        self._read_count, self._restart_read_count = 0, restart_read_count

    async def read_snapshots(self, metrics):
        return [self._simulator.take_snapshot()]

    async def read_snapshot(self, job_name):
        self._read_count += 1
        if self._read_count == self._restart_read_count:
            self._simulator.inject_failure()
        self._simulator.advance(10)
        return self._simulator.take_snapshot()

    async def aclose(self):
        pass


def measure_job(monkeypatch, vertex_fields, observation_seconds=0.01, restart_read_count=None):
    """Return the model, its last note, and whether an observation was announced."""
    target, announcements = SimulatedTarget(vertex_fields, restart_read_count), []
    monkeypatch.setattr(live, "FlinkTarget", lambda *_, **__: target)
    cluster = FlinkClusterConfig.model_validate({"url": "http://localhost:8081"})
    model, notes = asyncio.run(
        live.measure_job(cluster, None, observation_seconds, lambda: announcements.append(True))
    )
    return model, notes[-1], bool(announcements)


def test_usage_is_measured_unless_observation_is_disabled(monkeypatch):
    model, _, is_observed = measure_job(monkeypatch, {"cpu_per_record": "400us"})
    assert is_observed and 380e-6 < model.operators[0].cpu_per_record < 420e-6
    model, _, is_observed = measure_job(monkeypatch, {"cpu_per_record": "400us"}, 0)
    assert not (is_observed or model.has_resource_usage)


def test_job_without_jvm_metrics_is_not_observed(monkeypatch):
    model, note, is_observed = measure_job(monkeypatch, {})
    assert not (is_observed or model.has_resource_usage)
    assert "does not report" in note


def test_restart_during_observation_keeps_the_capacities(monkeypatch):
    model, note, _ = measure_job(monkeypatch, {"cpu_per_record": "400us"}, restart_read_count=2)
    assert (model.operators[0].capacity, model.has_resource_usage) == (
        approx(1000, rel=0.01),
        False,
    )
    assert "restarted" in note
