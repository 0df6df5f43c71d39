import pytest

from controller.state.control_state import (
    RevisionConflictError,
    read_control_state,
    save_annotations,
    save_runtime_override,
)
from controller.state.records import UnsupportedFormatError


async def test_records_of_unknown_version_are_neither_used_nor_overwritten(runtime, store):
    future_record = b'{"version": 2, "policy": {"mode": "autopilot"}}'
    await store.execute_command("HSET", "edit", "orders", future_record)
    await store.execute_command("HSET", "annotation", "orders", future_record)

    policy, blocker = (await read_control_state(store, "orders")).resolve_policy(runtime.settings)
    assert (policy.mode, blocker.code) == ("monitor", "unreadable")
    with pytest.raises(UnsupportedFormatError):
        await save_runtime_override(store, "orders", {}, 0, "test")
    await save_annotations(store, ["orders"], {})
    assert await store.execute_command("HGET", "edit", "orders") == future_record
    assert await store.execute_command("HGET", "annotation", "orders") == future_record


async def test_override_takes_precedence_over_annotation_and_detects_conflicts(runtime, store):
    annotation = {"mode": "autopilot", "max_parallelism": 8}
    await save_annotations(store, ["orders"], {"orders": annotation})
    await save_runtime_override(store, "orders", {"mode": "off"}, 0, "first")
    with pytest.raises(RevisionConflictError, match=r"orders \(expected 0, found 1\)"):
        await save_runtime_override(store, "orders", {"mode": "monitor"}, 0, "second")

    policy, blocker = (await read_control_state(store, "orders")).resolve_policy(runtime.settings)
    assert (policy.mode, policy.max_parallelism, blocker) == ("off", 8, None)
