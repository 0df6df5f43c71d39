import pytest

from controller.policy.model.messages import (
    MAX_VERTEX_NAME_LENGTH,
    render_message,
    shorten_vertex_name,
)
from schemas.units import GIB, MINUTE
from tests.support.snapshot_harness import SnapshotHarness

LONG_NAME = (
    "GroupAggregate[4] -> Calc[5] -> ConstraintEnforcer[6] -> StreamRecordTimestampInserter[7] -> "
    "orders_by_region[7]: Writer -> sink[7]: Committer"
)


def test_parameters_are_formatted_by_type():
    cause = t"{4 * GIB:bytes} is {0.456:.0%} full"
    template = t"{'work':vertex} for {3 * MINUTE:duration}: {cause}"
    assert render_message(template) == '"work" for 3 min: 4 GiB is 46% full'


def test_braces_in_parameter_are_not_interpreted():
    assert render_message(t"{'{0} {x:rate}':vertex}") == '"{0} {x:rate}"'


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Source: orders[1] -> Calc[2]", "Source: orders[1] -> Calc[2]"),
        (LONG_NAME, "GroupAggregate[4] -> ... -> sink[7]: Committer"),
        ("a" * 60 + "[12]", "a" * 22 + "..." + "a" * 18 + "[12]"),
    ],
)
def test_long_vertex_name_keeps_both_ends(name, expected):
    assert shorten_vertex_name(name) == expected
    assert len(expected) <= MAX_VERTEX_NAME_LENGTH


def test_change_reason_has_change_cause_limit_and_cost():
    harness = SnapshotHarness(max_cpu=4)
    harness.rate, harness.vertex_fields["count"] = 1900, {"name": LONG_NAME}
    name = shorten_vertex_name(LONG_NAME)
    assert harness.run_until_change(10 * MINUTE).reason == (
        f'scale up "{name}" 2 -> 3 (64% utilization at the current rate): utilization of "{name}" '
        "is 95%, above 80% for 6 min; limited: max_cpu is 4; 3 -> 4 CU"
    )
