import pytest

from schemas.config.policy import Policy
from schemas.errors import InputError, validate_model
from schemas.units import GIB, HOUR


def parse_shape(value):
    return validate_model(Policy, {"shape": value}, "policy").shape


def test_shape_is_enabled_by_default_without_explicit_bounds():
    shape = Policy().shape
    assert (shape.interval, shape.job_manager) == (6 * HOUR, True)
    assert (shape.min_cpu, shape.max_memory, shape.max_slots) == (None, None, None)


@pytest.mark.parametrize("value", ["off", False])
def test_off_disables_shape(value):
    assert parse_shape(value) is None


def test_equal_bounds_are_valid_in_different_units():
    shape = parse_shape({"min_memory": "4GiB", "max_memory": "4096MiB"})
    assert shape.min_memory == shape.max_memory == 4 * GIB


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ({"min_cpu": 2, "max_cpu": 1}, "shape: min_cpu should not exceed max_cpu"),
        ({"min_memory": "8GiB", "max_memory": "4GiB"}, "min_memory should not exceed max_memory"),
        ({"min_slots": 4, "max_slots": 2}, "min_slots should not exceed max_slots"),
        ({"max_cpu": 0}, "shape.max_cpu: should be greater than 0"),
        ({"min_slots": 0}, "shape.min_slots: should be greater than or equal to 1"),
        ({"max_memory": "0GiB"}, "shape.max_memory: should be greater than 0"),
        ({"interval": "0s"}, "shape.interval: should be greater than 0"),
        ({"max_slot": 4}, "shape.max_slot: unknown key; did you mean max_slots?"),
        ("sometimes", "shape: expected a mapping"),
    ],
)
def test_invalid_shape_is_rejected_with_key_and_cause(value, expected_message):
    with pytest.raises(InputError) as error:
        parse_shape(value)
    assert expected_message in str(error.value)
