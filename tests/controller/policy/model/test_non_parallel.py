"""Vertices that must stay at one subtask, and the FORWARD edges around them."""

import pytest

from controller.policy.constraints.safety import validate_allocation
from controller.policy.model.graph import build_graph, find_forward_chains
from controller.policy.model.non_parallel import find_non_parallel_operator
from schemas.config.policy import Policy
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot
from schemas.units import MINUTE
from tests.support.simulation_harness import (
    SimulationHarness,
    build_source,
    build_vertex,
    find_vertex,
)

CHAINED_NAME = "Calc[2] -> StreamingFileWriter -> PartitionCommitter -> end: Writer"
STRATEGIES = ["predictive", "adaptive", "stable"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CHAINED_NAME, "PartitionCommitter"),
        ("[vertex-2]PartitionCommitter -> end: Writer", "PartitionCommitter"),
        ("map -> (print, streaming-writer -> compact-coordinator)", "compact-coordinator"),
        ("map -> (writer -> PartitionCommitter, print)", "PartitionCommitter"),
        ("[1]:Calc(select=[a])<br/>:- w<br/>:  +- PartitionCommitter<br/>", "PartitionCommitter"),
        ("Calc(select=[a]) -&gt; PartitionCommitter -&gt; end: Writer", "PartitionCommitter"),
        ("Calc(select=['[' AS a]) -> PartitionCommitter", "PartitionCommitter"),
        ("lake[3]: Global Committer", "Global Committer"),
        ("Writer : orders -> Global Committer : orders -> end: Writer", "Global Committer"),
        ("files: CompactorCoordinator", "CompactorCoordinator"),
        ("uid-IcebergStreamWriter -> uid-IcebergFilesCommitter", "IcebergFilesCommitter"),
        ("stream_write: orders -> Sink: clean_commits", "clean_commits"),
        ("Source: Socket Stream -> Flat Map", "Socket Stream"),
        ("orders[3]: Writer -> orders[3]: Committer", None),
        ("Source: PartitionCommitter[1] -> Calc[2]", None),
        ("Calc[2] -> clean_commits[3]: Writer", None),
        ("Calc[2] -> Sink: clean_commits[3]", None),
        ("Source: KafkaSource-default_catalog.default_database.compact_commit", None),
        ("[2]:Calc(select=[a, tags[1], PartitionCommitter, b])<br/>", None),
        ("[2]:Calc(select=[&quot;x -&gt; PartitionCommitter -&gt; y&quot; AS a])<br/>", None),
        ("Writer : compact_commit", None),
        ("PartitionCommitterAudit", None),
    ],
)
def test_only_complete_operator_name_matches(text, expected):
    assert find_non_parallel_operator(text) == expected


def build_snapshot(**vertices):
    vertex_fields = [
        {"id": vertex_id, "parallelism": 1, "max_parallelism": 128}
        | fields
        | {
            "inputs": [
                {"from": sender_id, "ship": ship_strategy}
                for sender_id, ship_strategy in fields.get("inputs", {}).items()
            ]
        }
        for vertex_id, fields in vertices.items()
    ]
    header = {"version": 1, "job": "job", "time": "2027-01-04T09:00:00Z", "status": "RUNNING"}
    return Snapshot.model_validate(header | {"operators": vertex_fields})


def validate_change(snapshot, policy=None, **parallelism):
    allocation = JobAllocation(parallelism=snapshot.parallelism | parallelism)
    return validate_allocation(snapshot, Policy.model_validate(policy or {}), allocation, "manual")


@pytest.mark.parametrize(
    "fields", [{"name": CHAINED_NAME}, {"non_parallel_operator": "PartitionCommitter"}]
)
def test_scale_up_of_chained_committer_is_rejected(fields):
    assert "contains PartitionCommitter" in validate_change(build_snapshot(a=fields), a=2).reason


def test_vertex_with_global_input_may_only_scale_down():
    snapshot = build_snapshot(a={}, b={"inputs": {"a": "GLOBAL"}, "parallelism": 4})
    assert "GLOBAL" in validate_change(snapshot, b=5).reason
    assert validate_change(snapshot, b=1) is None


@pytest.mark.parametrize(
    ("committer", "bounds"),
    [
        ({"max_parallelism": 1}, {}),
        ({"name": "PartitionCommitter"}, {}),
        ({}, {"pinned": True}),
        ({}, {"max_parallelism": 1}),
    ],
)
@pytest.mark.parametrize("writer_parallelism", [1, 3])
def test_single_subtask_consumer_does_not_constrain_producer(committer, bounds, writer_parallelism):
    snapshot = build_snapshot(
        read={"parallelism": writer_parallelism},
        write={"inputs": {"read": "FORWARD"}, "parallelism": writer_parallelism},
        commit={"inputs": {"write": "FORWARD"}} | committer,
        end={"inputs": {"commit": "FORWARD"}},
    )
    policy = {"operators": {"commit": bounds}}
    assert validate_change(snapshot, policy, read=4, write=4) is None
    assert "FORWARD" in validate_change(snapshot, policy, write=4).reason
    assert "FORWARD" in validate_change(snapshot, policy, end=2).reason


def test_non_parallel_producer_constrains_consumer_but_not_other_input():
    snapshot = build_snapshot(
        total={"max_parallelism": 1},
        read={},
        join={"inputs": {"total": "FORWARD", "read": "FORWARD"}},
    )
    assert find_forward_chains(build_graph(snapshot, {})) == [["join", "total"]]


def test_rebalanced_forward_edge_does_not_constrain_parallelism():
    snapshot = build_snapshot(
        total={"max_parallelism": 1}, write={"inputs": {"total": "FORWARD"}, "parallelism": 4}
    )
    assert validate_change(snapshot, write=6) is None


def set_chained_name(snapshot):
    find_vertex(snapshot, "write")["name"] = CHAINED_NAME


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategy_does_not_scale_up_chained_committer(strategy):
    harness = SimulationHarness(strategy, [build_source(), build_vertex("write", 1)], 4000)
    harness.run_for(20 * MINUTE, set_chained_name)
    assert harness.parallelism["write"] == 1
    assert (
        "PartitionCommitter, which cannot run in parallel"
        in harness.get_reasons("non_parallel")[-1]
    )


@pytest.mark.parametrize(
    "policy",
    [
        {"min_parallelism": 4},
        {
            "mode": "scheduled",
            "plan": "day",
            "plans": {"day": {"periods": [{"repeat": "daily", "at": "09:00", "parallelism": 4}]}},
        },
    ],
    ids=["min_parallelism", "plan"],
)
def test_limit_or_plan_does_not_scale_up_chained_committer(policy):
    harness = SimulationHarness("adaptive", [build_source(), build_vertex("write", 1)], 100, policy)
    assert len(harness.run_for(10 * MINUTE, set_chained_name)) == 1
    assert harness.parallelism == {"read": 4, "write": 1}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategy_scales_writer_independently_of_committer(strategy):
    committer = build_vertex("commit", 1, "write", "forward", 0.001, max_parallelism=1)
    harness = SimulationHarness(
        strategy, [build_source(), build_vertex("write", 1), committer], 4000
    )
    harness.run_for(30 * MINUTE)
    assert harness.parallelism["write"] >= 4
    assert harness.parallelism["commit"] == 1
