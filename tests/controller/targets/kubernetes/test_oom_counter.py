import pytest

from controller.targets.kubernetes.oom_counter import OomCounter
from schemas.messages.snapshot import Snapshot


def test_oom_count_accumulates_across_deployments_without_duplicates():
    counter = OomCounter()
    for kills, job_id, flink_count, expected_count in (
        (set(), "a", 2, 2),
        ({("pod", "1")}, "a", 3, 3),
        (None, "b", 0, 3),
        ({("pod", "1")}, "b", 1, 4),
    ):
        counter.update_count(kills, Snapshot.model_construct(job_id=job_id, oom_count=flink_count))
        assert counter.total_count == expected_count


def test_oom_kind_is_that_of_the_latest_error():
    counter = OomCounter()
    for kills, flink_count, expected_kind in (
        (set(), 1, "direct"),
        ({("pod", "1")}, 1, "container"),
        ({("pod", "1")}, 1, "container"),
        ({("pod", "1")}, 2, "direct"),
    ):
        counter.update_count(
            kills, Snapshot.model_construct(oom_count=flink_count, oom_kind="direct")
        )
        assert counter.latest_kind == expected_kind


@pytest.mark.parametrize(
    "reports",
    [
        [({("pod", "1")}, 0), (set(), 1), ({("pod", "2")}, 1), (set(), 2)],
        [(set(), 1), ({("pod", "1")}, 1), (set(), 2), ({("pod", "2")}, 2)],
    ],
    ids=["pod first", "Flink first"],
)
def test_kill_that_flink_reports_in_another_snapshot_counts_once(reports):
    counter, total_counts = OomCounter(), []
    for kills, flink_count in reports:
        oom_kind = "container" if flink_count else None
        snapshot = Snapshot.model_construct(oom_count=flink_count, oom_kind=oom_kind)
        counter.update_count(kills, snapshot)
        total_counts.append(counter.total_count)
    assert total_counts == [1, 1, 2, 2]
