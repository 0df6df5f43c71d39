import pytest

from controller.targets.kubernetes.spec import SLOTS_KEY, Spec
from schemas.messages.allocation import Resources
from schemas.units import GIB, MIB


@pytest.mark.parametrize(
    ("process_spec", "expected_cpu", "expected_memory"),
    [
        ({"resource": {"cpu": 0.5, "memory": "2048m"}}, 0.5, 2 * GIB),
        ({"resource": {"cpu": 1, "memory": "2 G"}}, 1, 2 * GIB),
        ({"resource": {"memory": "1.5Gi"}}, None, 1.5 * GIB),
        ({"resources": {"requests": {"cpu": "500m", "memory": "2G"}}}, 0.5, 2 * GIB),
        ({"resources": {"requests": {"memory": "1100M"}}}, None, 1100 * MIB),
        ({"resources": {"requests": {"memory": "2048m"}}}, None, 2 * GIB),
        ({"resources": {"requests": {"memory": "2g"}}}, None, 2 * GIB),
        ({"resources": {"requests": {"memory": 2 * GIB}}}, None, 2 * GIB),
        ({"resource": {"memory": "1.5g"}}, None, 1.5e9),
        ({"resources": {"limits": {"cpu": 2, "memory": "2Gi"}}}, 2, 2 * GIB),
    ],
)
def test_amounts_are_parsed_as_the_operator_parses_them(
    process_spec, expected_cpu, expected_memory
):
    resources = Spec({"taskManager": process_spec}).parse_resources().task_manager
    assert (resources.cpu, resources.memory) == (expected_cpu, expected_memory)


def test_limits_keep_their_ratio_to_requests():
    requirements = {"requests": {"cpu": "500m", "memory": "2Gi"}, "limits": {"memory": "3Gi"}}
    spec = Spec({"taskManager": {"resources": requirements}})
    desired_resources = Resources(task_manager={"cpu": 0.75, "memory": "4GiB"})
    assert spec.build_merge_patch(
        spec.build_resize_values(spec.parse_resources(), desired_resources)
    )["taskManager"] == {
        "resources": {
            "requests": {"cpu": "750m", "memory": "4096Mi"},
            "limits": {"memory": "6144Mi"},
        }
    }


def test_merge_patch_leaves_one_path_for_a_duplicated_key():
    config = {"taskmanager": {"numberOfTaskSlots": 2}, "taskmanager.numberOfTaskSlots": 2}
    assert Spec({"flinkConfiguration": config}).build_merge_patch({SLOTS_KEY: "4"})[
        "flinkConfiguration"
    ] == {
        "taskmanager": {"numberOfTaskSlots": "4"},
        "taskmanager.numberOfTaskSlots": None,
    }
