"""The last deployment of each job that was seen to start with its expected allocation.

A later difference is someone's rescale, not the effect of a restart, so no actuator reverts it.
"""

from controller.state.client import StateStore


async def read_checked_deployment(store: StateStore, job: str) -> str:
    deployment_key: bytes | None = await store.execute_command("HGET", "checked", job)
    return (deployment_key or b"").decode()


async def save_checked_deployment(store: StateStore, job: str, deployment_key: str) -> None:
    await store.execute_command("HSET", "checked", job, deployment_key)
