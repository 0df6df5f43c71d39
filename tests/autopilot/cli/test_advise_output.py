"""What `autopilot advise` prints about CPU, memory and the shape, from composed snapshots."""

import json

import pytest
from typer.testing import CliRunner

from autopilot.cli.commands.advise import app
from controller.targets.flink.target import FlinkTarget
from deploy.local import find_free_port
from tests.support.resource_harness import ResourceHarness


@pytest.fixture
def run_advise(monkeypatch):
    def run_advise(harness, *arguments):
        async def read_snapshots(_):
            harness.run_step()
            return [harness.build_snapshot()]

        monkeypatch.setattr(FlinkTarget, "read_snapshots", read_snapshots)
        address = f"127.0.0.1:{find_free_port()}"
        result = CliRunner().invoke(app, [address, "--watch", "1", *arguments])
        assert result.exit_code == 0, result.exception
        return result.stdout

    return run_advise


def test_cpu_is_named_as_the_bottleneck(run_advise):
    harness = ResourceHarness(step=6)
    harness.cpu_cores = 0.95

    text = run_advise(harness)
    (advice,) = json.loads(run_advise(harness, "--json"))

    assert "In 30 s of observation: CPU at 95% of a 1-core limit" in text
    assert "Bottleneck: CPU" in text
    assert (advice["limiting_resource"], advice["observed_seconds"]) == ("cpu", 30)
    assert advice["gauges"]["resource_usage"]["cpu_utilization"] == pytest.approx(0.95)


@pytest.mark.parametrize("is_lagging", [True, False])
def test_estimated_arrival_rate_is_labelled(run_advise, is_lagging):
    harness = ResourceHarness(step=6)
    if is_lagging:
        harness.subtask_capacity["read"] = harness.rate
        harness.vertex_fields["read"]["event_time_lag_ms"] = [30_000]

    assert ("arrival rate is an estimate" in run_advise(harness)) == is_lagging


def test_cheaper_shape_is_shown_with_its_options_and_saving(run_advise):
    harness = ResourceHarness(cpu=4, memory="16GiB", step=6)
    harness.heap_ratio = 0.05

    text = run_advise(harness)
    (advice,) = json.loads(run_advise(harness, "--json"))

    shape = advice["shape"]
    assert advice["limiting_resource"] is None and "Bottleneck" not in text
    assert shape["cu"] < shape["current_cu"] and shape["observed_seconds"] == 30
    assert f"would cost {shape['saving_ratio']:.0%} less" in text
    assert "observed for 30 s, which does not show" in text
    assert shape["options"]
    assert all(f"`{key}: {value}`" in text for key, value in shape["options"].items())
