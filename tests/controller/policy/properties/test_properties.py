"""Invariants for any graph, traffic and policy.

A controller that always holds would satisfy most of them, so each also requires changes.
"""

import math

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.policy.context import DecisionContext
from controller.policy.model.job_state import JobState
from controller.policy.rules.shape.search import recommend_shape
from schemas.cost import count_slots
from schemas.units import GIB, HOUR, MINUTE
from tests.controller.policy.properties.generators import (
    FAST_POLICY,
    LIMITS,
    RATES,
    RESOURCE_USAGES,
    SHAPE_BOUNDS,
    STRATEGIES,
    add_task_managers,
    build_corruptor,
    build_step_traffic,
    generate_jobs,
)
from tests.support.simulation_harness import SimulationHarness, find_vertex

TRAFFIC = st.lists(RATES, min_size=2, max_size=4).map(build_step_traffic)
OPTIONAL_USAGES = st.none() | RESOURCE_USAGES
SEEDS = st.integers(0, 999)
MIN_CHANGED_EXAMPLE_RATIO = 0.25


def assert_enough_examples_changed(change_counts):
    changed_count = sum(change_count > 0 for change_count in change_counts)
    assert changed_count >= len(change_counts) * MIN_CHANGED_EXAMPLE_RATIO


def count_cores(job, parallelism):
    """One for the JobManager and one per slot, of whole TaskManagers. Each core has 4 GiB."""
    slots_by_group, slots_per_task_manager = {}, job["resources"]["slots_per_task_manager"]
    for vertex in job["operators"]:
        group = vertex["slot_sharing_group"]
        slots_by_group[group] = max(slots_by_group.get(group, 0), parallelism[vertex["name"]])
    task_manager_count = math.ceil(sum(slots_by_group.values()) / slots_per_task_manager)
    return 1 + task_manager_count * slots_per_task_manager


def assert_within_limits(job, policy, previous_parallelism, target_parallelism):
    max_cores = min(policy.max_cpu, policy.max_memory / GIB / 4)
    assert count_cores(job, target_parallelism) <= max(
        max_cores, count_cores(job, previous_parallelism)
    )
    assert_within_vertex_bounds(job, policy, previous_parallelism, target_parallelism)


def assert_within_vertex_bounds(job, policy, previous_parallelism, target_parallelism):
    for vertex in job["operators"]:
        name, bounds = vertex["name"], policy.operators.get(vertex["name"])
        assert 1 <= target_parallelism[name] <= vertex["max_parallelism"]
        assert target_parallelism[name] <= vertex.get("partitions", math.inf)
        if target_parallelism[name] > previous_parallelism[name]:
            assert target_parallelism[name] <= (policy.max_parallelism or math.inf)
            assert target_parallelism[name] <= ((bounds and bounds.max_parallelism) or math.inf)
        if bounds and bounds.pinned:
            assert target_parallelism[name] == previous_parallelism[name]
        for edge in vertex.get("inputs", []):
            assert (
                edge["ship"] != "forward"
                or target_parallelism[name] == target_parallelism[edge["from"]]
            )


def test_changes_respect_limits_and_cooldown():
    change_counts = []

    @given(STRATEGIES, generate_jobs(), LIMITS, TRAFFIC, SEEDS, OPTIONAL_USAGES)
    def check_example(strategy, job, limits, traffic, seed, usage):
        harness = SimulationHarness(strategy, rate=traffic, policy=FAST_POLICY | limits, **job)
        corrupt_snapshot, change_times = build_corruptor(seed, usage), []
        for _ in range(180):
            previous_parallelism = dict(harness.parallelism)
            for change in harness.run_for(10, corrupt_snapshot):
                assert_within_limits(job, harness.policy, previous_parallelism, change.parallelism)
                if change_times and change.origin == "strategy":
                    assert change.time.timestamp() - change_times[-1] >= harness.policy.cooldown
                change_times.append(change.time.timestamp())
        change_counts.append(len(change_times))

    check_example()
    assert_enough_examples_changed(change_counts)


def test_recommended_shape_respects_bounds_and_limits():
    change_counts = []

    @given(generate_jobs(), LIMITS, SHAPE_BOUNDS, RESOURCE_USAGES, st.sampled_from([50, 800]))
    def check_example(job, limits, bounds, usage, rate):
        resources = job["resources"] | {
            "task_manager": {"cpu": 2, "memory": "8GiB"},
            "job_manager": {"cpu": 1, "memory": "4GiB"},
        }
        policy = limits | {"mode": "monitor", "shape": bounds}
        harness = SimulationHarness(
            "predictive", rate=rate, policy=policy, **job | {"resources": resources}
        )
        harness.run_for(3 * MINUTE, lambda snapshot: add_task_managers(snapshot, usage))
        policy, state = harness.policy, harness.state
        context = DecisionContext(None, policy, state, state.time, harness.inputs)
        recommendation = recommend_shape(context)
        change_counts.append(int(recommendation is not None))
        if recommendation is None:
            return
        spec, parallelism = recommendation.resource_spec, recommendation.parallelism
        assert_within_vertex_bounds(job, policy, harness.parallelism, parallelism)
        values = {"cpu": spec.task_manager_cpu, "memory": spec.task_manager_memory}
        for name, value in (values | {"slots": spec.slots}).items():
            assert value >= (getattr(policy.shape, f"min_{name}") or 0)
            assert value <= (getattr(policy.shape, f"max_{name}") or math.inf)
        slot_count = count_slots(
            (vertex["slot_sharing_group"], parallelism[vertex["name"]])
            for vertex in job["operators"]
        )
        cost = spec.get_cost(slot_count)
        assert cost.cpu <= policy.max_cpu
        assert cost.memory <= policy.max_memory

    check_example()
    assert_enough_examples_changed(change_counts)


def test_scale_down_is_blocked_only_while_metrics_are_missing():
    change_counts = []

    @given(STRATEGIES, generate_jobs(), TRAFFIC, st.data())
    def check_example(strategy, job, traffic, data_source):
        harness = SimulationHarness(strategy, rate=traffic, policy=FAST_POLICY, **job)
        harness.run_for(data_source.draw(st.sampled_from([0, 2 * MINUTE, 14 * MINUTE])))
        name = data_source.draw(st.sampled_from([vertex["name"] for vertex in job["operators"]]))
        fields = data_source.draw(st.sampled_from([["records_in"], ["records_in", "busy_ms"]]))
        should_drop_all_subtasks = data_source.draw(st.booleans())

        def drop_metrics(snapshot):
            vertex = find_vertex(snapshot, name)
            for field in fields:
                vertex[field] = (
                    None if should_drop_all_subtasks else [None, *(vertex[field] or [])[1:]]
                )

        harness.rate = 1
        for _ in range(150):
            previous_parallelism = dict(harness.parallelism)
            for change in harness.run_for(10, drop_metrics):
                assert all(
                    change.parallelism[id] >= previous_parallelism[id]
                    for id in previous_parallelism
                ), change.reason
        harness.rate = 20
        change_counts.append(len(harness.run_for(10 * MINUTE)))

    check_example()
    assert_enough_examples_changed(change_counts)


def test_steady_load_converges_to_constant_allocation():
    change_counts = []

    @settings(max_examples=settings().max_examples // 2)
    @given(STRATEGIES, generate_jobs(), st.sampled_from([50, 800, 2000]))
    def check_example(strategy, job, rate):
        harness = SimulationHarness(strategy, rate=rate, policy=FAST_POLICY, **job)
        change_counts.append(len(harness.run_for(1.5 * HOUR)))
        assert [change.reason for change in harness.run_for(1.5 * HOUR)] == []

    check_example()
    assert_enough_examples_changed(change_counts)


def test_reloaded_state_gives_identical_decisions():
    change_counts = []

    @given(STRATEGIES, generate_jobs(), TRAFFIC, SEEDS, OPTIONAL_USAGES)
    def check_example(strategy, job, traffic, seed, usage):
        original_harness, reloaded_harness = (
            SimulationHarness(strategy, rate=traffic, policy=FAST_POLICY, **job) for _ in range(2)
        )
        change_counts.append(
            len(original_harness.run_for(25 * MINUTE, build_corruptor(seed, usage)))
        )
        corrupt_snapshot = build_corruptor(seed, usage)
        for _ in range(150):
            reloaded_harness.run_for(10, corrupt_snapshot)
            encoded_state = msgspec.msgpack.encode(reloaded_harness.state)
            reloaded_harness.state = msgspec.msgpack.decode(encoded_state, type=JobState)
        assert reloaded_harness.decisions == original_harness.decisions

    check_example()
    assert_enough_examples_changed(change_counts)
