import pytest
from pytest import approx

from autopilot.simulate import files
from autopilot.simulate.job_models import build_measured_job_model, build_typical_job_model
from controller.policy.advise import evaluate_snapshots
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.errors import InputError
from schemas.units import GIB


def measure_job_model(model):
    simulator = Simulator(model, lambda _: 10_000)
    assert build_measured_job_model(simulator.take_snapshot()) is None
    simulator.advance(600)
    return build_measured_job_model(simulator.take_snapshot())[0]


def observe_job_model(start_seconds=600, **work_fields):
    vertices = [
        {"name": "read", "capacity": 20_000, "cpu_per_record": "10us", "parallelism": 4},
        {
            "name": "work",
            "capacity": 1000,
            "cpu_per_record": "200us",
            "parallelism": 4,
            "inputs": {"from": "read", "ratio": 0.5},
            **work_fields,
        },
    ]
    model = JobModel.model_validate(
        {
            "operators": vertices,
            "resources": {"slots_per_task_manager": 2},
            "options": {"taskmanager.memory.managed.fraction": 0.3},
        }
    )
    simulator, snapshots = Simulator(model, lambda _: 5000), []
    simulator.advance(start_seconds)
    for _ in range(10):
        simulator.advance(10)
        snapshots.append(simulator.take_snapshot())
    state = evaluate_snapshots(snapshots, Policy()).state
    return build_measured_job_model(snapshots[-1], state)


def test_measured_model_matches_cpu_and_heap_of_simulated_job(tmp_path):
    model, _ = observe_job_model(heap={"state": "4GiB"})
    read_vertex, work_vertex = model.operators
    assert read_vertex.cpu_per_record == approx(10e-6, rel=0.1)
    assert work_vertex.cpu_per_record == approx(200e-6, rel=0.1)
    assert read_vertex.heap is None and 4 * GIB <= work_vertex.heap.state <= 6 * GIB
    assert model.options == {"taskmanager.memory.managed.fraction": "0.3"}
    files.write_text_file(path := tmp_path / "job.yaml", files.format_job_model(model))
    assert files.read_job_model(path).model_dump() == model.model_dump()


def test_measured_rocksdb_working_set_fits_current_cache():
    model, _ = observe_job_model(rocksdb={"state": "20GiB", "working_set": "5%"})
    rocksdb = model.operators[1].rocksdb
    assert (rocksdb.state, model.operators[1].heap) == (20 * GIB, None)
    assert rocksdb.state * rocksdb.working_set == approx(2.08 * GIB, rel=0.02)


def test_usage_is_not_measured_during_warmup():
    model, notes = observe_job_model(start_seconds=0)
    assert not model.has_resource_usage
    assert "not warmed up" in notes[-1]


def test_measured_model_matches_capacities_and_ratios_of_simulated_job():
    expected_model = build_typical_job_model(10_000)
    actual_model = measure_job_model(expected_model)
    for actual_vertex, expected_vertex in zip(
        actual_model.operators, expected_model.operators, strict=True
    ):
        assert actual_vertex.capacity == approx(expected_vertex.capacity, rel=0.15)
        assert actual_vertex.inputs == expected_vertex.inputs
    assert 0.1 < actual_model.operators[1].unevenness < 0.35


def test_hot_key_is_distinguished_from_uneven_key_groups():
    keyed_vertex = {"name": "b", "capacity": 9000, "inputs": "a", "hot_key": 0.4, "parallelism": 4}
    model = JobModel.model_validate({"operators": [{"name": "a", "capacity": 1e5}, keyed_vertex]})
    assert measure_job_model(model).operators[1].hot_key == approx(0.4)


def test_job_model_round_trips_through_yaml(tmp_path):
    model, path = measure_job_model(build_typical_job_model(10_000)), tmp_path / "job.yaml"
    files.write_text_file(path, files.format_job_model(model))
    assert files.read_job_model(path).model_dump() == model.model_dump()


@pytest.mark.parametrize("text", ["150us", "150 \u00b5s", "0,15 ms", "1.5e5ns", "0.00015 S"])
def test_cpu_per_record_keeps_its_precision_in_any_unit(text):
    model = JobModel.model_validate(
        {"operators": [{"name": "a", "capacity": 1, "cpu_per_record": text}]}
    )
    assert model.operators[0].cpu_per_record == 150e-6
    assert model.dump_set_fields()["operators"][0]["cpu_per_record"] == "150us"


@pytest.mark.parametrize(
    ("vertices_yaml", "expected_error"),
    [
        ("[{name: a, capacity: 1, inputs: b}]", "refers to the unknown vertex 'b'"),
        ("[{name: a, capacity: 1, inputs: a}]", "cycle"),
        ("[{name: a, capacity: 1}, {name: a, capacity: 1}]", "two vertices are named"),
        ("[{name: a, capacty: 1}]", "did you mean capacity"),
        ("[{name: a, capacity: 1, hot_key: 10%}]", "need partitions"),
        ("[{name: a, capacity: 1, cpu_per_record: 0.2}]", "add a unit, as in 150us"),
        ("[{name: a, capacity: 1, cpu_per_record: 0us}]", "should be from 1ns"),
        ("[{name: a, capacity: 1}]\noptions: {taskmanager.memory.managed.size: 1g}", "no effect"),
        ("[{name: a, capacity: 1}]\njvm:\noptions: {state.backend: rocksdb}", "not simulated"),
        (
            "[{name: a, capacity: 1}]\njvm:\nresources: {task_manager: {memory: 600m}}",
            r"job\.yaml: .* leave no heap",
        ),
    ],
)
def test_invalid_job_model_reports_cause(tmp_path, vertices_yaml, expected_error):
    (path := tmp_path / "job.yaml").write_text(f"operators: {vertices_yaml}")
    with pytest.raises(InputError, match=expected_error):
        files.read_job_model(path)
