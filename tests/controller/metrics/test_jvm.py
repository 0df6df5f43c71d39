import pytest

from controller.metrics.jvm import HEAP_MAX, build_jvm
from schemas.messages.snapshot import JvmMetrics

PROCESS = JvmMetrics(id="tm")


@pytest.mark.parametrize(
    ("collector_times", "expected_gc_ms"),
    [
        ({"All": 5400, "ZGC_Major_Cycles": 5397, "ZGC_Major_Pauses": 1, "ZGC_Minor_Pauses": 2}, 3),
        ({"All": 2000, "ZGC_Cycles": 2000, "ZGC_Pauses": 0}, 0),
        ({"All": 900, "Shenandoah_Cycles": 880, "Shenandoah_Pauses": 20}, 20),
        ({"All": 448}, 448),
        ({"All": 448, "G1_Young_Generation": 396}, 448),
        ({"G1_Young_Generation": 396, "G1_Old_Generation": 0, "G1_Concurrent_GC": 52}, 448),
        ({}, None),
    ],
)
def test_gc_time_counts_only_pauses(collector_times, expected_gc_ms):
    values_by_metric = {
        f"GarbageCollector.{name}.Time": time_ms for name, time_ms in collector_times.items()
    }
    assert build_jvm(PROCESS, values_by_metric).gc_ms == expected_gc_ms


@pytest.mark.parametrize(
    ("collector", "expected"),
    [
        ("Copy", True),
        ("PS_MarkSweep", True),
        ("G1_Young_Generation", False),
        ("ZGC_Minor_Pauses", False),
        ("Shenandoah_Pauses", False),
        ("All", None),
    ],
)
def test_collector_name_shows_whether_generations_are_fixed(collector, expected):
    values_by_metric = {f"GarbageCollector.{collector}.Time": 0}
    assert build_jvm(PROCESS, values_by_metric).has_fixed_generations is expected


def build_g1_pools(old_collection_used_bytes, old_used_bytes):
    return {
        "G1_Old_Gen.CollectionUsed": old_collection_used_bytes,
        "G1_Old_Gen.Used": old_used_bytes,
        "G1_Survivor_Space.CollectionUsed": 20,
    }


@pytest.mark.parametrize(
    ("pools", "expected_ratio"),
    [
        pytest.param(build_g1_pools(300, 330), 0.32, id="recent old collection"),
        pytest.param(build_g1_pools(0, 30), None, id="no old collection"),
        pytest.param(build_g1_pools(30, 400), None, id="promotions since the old collection"),
        pytest.param({"G1_Old_Gen.CollectionUsed": 300}, None, id="incomplete metrics"),
        pytest.param({"Shenandoah.CollectionUsed": 250}, 0.25, id="one pool"),
        pytest.param({"Shenandoah.CollectionUsed": 0}, None, id="one pool, no collection"),
        pytest.param({}, None, id="before Flink 2.4"),
    ],
)
def test_live_heap_is_known_only_while_last_collection_is_current(pools, expected_ratio):
    values_by_metric = {f"Memory.Pool.{name}": size_bytes for name, size_bytes in pools.items()} | {
        HEAP_MAX: 1000
    }
    assert build_jvm(PROCESS, values_by_metric).live_memory_used == expected_ratio


@pytest.mark.parametrize(
    ("sizes_bytes", "expected_ratio"),
    [
        ({"Used": 512, "Total": 1024}, 0.5),
        ({"Used": 1, "Total": 2**30}, 2**-30),
        ({"Used": 0, "Total": 0}, 0),
        ({"Used": 512}, None),
    ],
)
def test_managed_memory_usage_is_a_ratio_of_the_pool(sizes_bytes, expected_ratio):
    values_by_metric = {f"Flink.Memory.Managed.{name}": size for name, size in sizes_bytes.items()}
    assert build_jvm(PROCESS, values_by_metric).managed_memory_used == expected_ratio
