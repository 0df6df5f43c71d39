"""Generates jobs, policies, traffic and corrupted snapshots."""

import math
import random

from hypothesis import strategies as st

from schemas.cost import count_slots
from tests.support.simulation_harness import COUNTERS

STRATEGIES = st.sampled_from(["predictive", "adaptive", "stable"])
# Every rule can fire within half an hour.
FAST_POLICY = {
    "cooldown": "1m",
    "scale_up": {"delay": {"for": "30s"}, "busy": {"for": "1m"}},
    "scale_down": {"busy": {"for": "2m"}},
    "advanced": {"slot-usage-detector.scale-up.sample-interval": "1m"},
}


@st.composite
def generate_jobs(draw):
    """Return the fields of a `JobModel` with an arbitrary graph and parallelism."""
    vertices = []
    for index in range(draw(st.integers(1, 5))):
        vertex = {
            "name": f"op{index}",
            "capacity": draw(st.sampled_from([400, 1000, 3000, 20_000])),
            "parallelism": draw(st.integers(1, 24)),
            "max_parallelism": draw(st.sampled_from([24, 128, 720])),
            "slot_sharing_group": draw(st.sampled_from(["default", "default", "side"])),
            "contention": draw(st.sampled_from([0, 0.005])),
        }
        if not vertices or draw(st.integers(0, 4)) == 0:
            vertex["partitions"] = draw(st.integers(vertex["parallelism"], 48))
        elif draw(st.integers(0, 4)) == 0:
            sender = draw(st.sampled_from(vertices))
            vertex["parallelism"] = sender["parallelism"]
            vertex["inputs"] = [{"from": sender["name"], "ship": "forward"}]
        else:
            sender_names = st.sampled_from([upstream["name"] for upstream in vertices])
            vertex["inputs"] = [
                {
                    "from": name,
                    "ship": draw(st.sampled_from(["hash", "rebalance"])),
                    "ratio": draw(st.sampled_from([0.05, 1, 2])),
                }
                for name in draw(st.lists(sender_names, min_size=1, max_size=2, unique=True))
            ]
        vertices.append(vertex)
    return {
        "operators": vertices,
        "resources": {"slots_per_task_manager": draw(st.sampled_from([1, 2, 4]))},
        "noise": draw(st.sampled_from([0, 0.03])),
        "seed": draw(st.integers(0, 99)),
    }


LIMITS = st.fixed_dictionaries(
    {"max_cpu": st.integers(10, 80), "max_memory": st.integers(40, 320).map("{}GiB".format)},
    optional={
        "min_parallelism": st.integers(1, 3),
        "max_parallelism": st.integers(3, 30),
        "cooldown": st.sampled_from(["1m", "5m"]),
        "operators": st.sampled_from([{"op0": {"pinned": True}}, {"op1": {"max_parallelism": 5}}]),
    },
)
RATES = st.sampled_from([0, 50, 800, 4000, 15_000, 60_000])
RESOURCE_USAGES = st.fixed_dictionaries(
    {
        "cpu_ms_per_record": st.sampled_from([0.01, 0.3, 2]),
        "cpu_limit": st.sampled_from([None, 1, 4]),
        "fixed_heap_ratio": st.sampled_from([0.02, 0.3]),
        "state_heap_ratio": st.sampled_from([0, 0.5]),
        "managed_memory_used": st.sampled_from([None, 0, 1]),
        "network_memory_used": st.sampled_from([None, 0.01, 0.9]),
    }
)
SHAPE_BOUNDS = st.fixed_dictionaries(
    {},
    optional={
        "min_cpu": st.sampled_from([0.25, 1.5]),
        "max_cpu": st.sampled_from([1.5, 8]),
        "min_memory": st.just("3GiB"),
        "max_memory": st.sampled_from(["3GiB", "32GiB"]),
        "min_slots": st.just(3),
        "max_slots": st.sampled_from([3, 64]),
    },
)
_TASK_MANAGER_METRICS = (
    "cpu_ms",
    "cpu_limit",
    "live_memory_used",
    "managed_memory_used",
    "network_memory_used",
)


def build_step_traffic(rates, step_seconds=400):
    return lambda elapsed_seconds: rates[int(elapsed_seconds // step_seconds) % len(rates)]


def add_task_managers(snapshot, usage):
    """Report one of RESOURCE_USAGES. It does not limit the simulated job's throughput."""
    vertices = snapshot["operators"]
    slot_count = count_slots(
        (vertex["slot_sharing_group"], vertex["parallelism"]) for vertex in vertices
    )
    count = math.ceil(slot_count / snapshot["resources"]["slots_per_task_manager"])
    record_count = sum(
        sum(vertex["records_in"] or []) for vertex in vertices if not vertex["inputs"]
    )
    metrics = {name: usage.get(name) for name in _TASK_MANAGER_METRICS} | {
        "cpu_ms": record_count * usage["cpu_ms_per_record"] / count,
        "live_memory_used": usage["fixed_heap_ratio"] + usage["state_heap_ratio"] / count,
    }
    snapshot["task_managers"] = [metrics | {"id": f"tm-{index}"} for index in range(count)]


def build_corruptor(seed, usage=None):
    """Return a function that corrupts one snapshot in five, deterministically by `seed`.

    Given `usage`, it first adds TaskManagers, and corrupts their metrics too.
    """
    generator = random.Random(seed)

    def corrupt_snapshot(snapshot):
        if usage:
            add_task_managers(snapshot, usage)
        if generator.random() > 0.2:
            return
        vertex = generator.choice(snapshot["operators"])
        field = generator.choice([*COUNTERS, "pending_records"])
        invalid_value = generator.choice([None, float("nan"), -1, 0, 1e18])
        if usage and generator.random() < 0.5:
            task_manager = generator.choice(snapshot["task_managers"])
            task_manager[generator.choice(_TASK_MANAGER_METRICS)] = invalid_value
        elif isinstance(vertex[field], list) and generator.random() < 0.7:
            vertex[field][generator.randrange(len(vertex[field]))] = invalid_value
        else:
            vertex[field] = invalid_value if field == "pending_records" else None

    return corrupt_snapshot
