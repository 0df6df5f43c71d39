import asyncio

from schemas.errors import AutopilotError
from streams.runtime.supervisor import Supervisor


async def test_role_is_restarted_when_its_task_group_fails():
    start_events = asyncio.Queue()

    async def raise_error():
        await asyncio.sleep(0)
        raise AutopilotError("a child task failed")

    async def run_role():
        start_events.put_nowait(True)
        async with asyncio.TaskGroup() as task_group:
            task_group.create_task(raise_error())

    supervisor = Supervisor()
    role_task = asyncio.create_task(supervisor.run_with_restart("role", run_role))
    for _ in range(2):
        await asyncio.wait_for(start_events.get(), 30)
    role_task.cancel()

    assert supervisor.errors == {"role": "a child task failed"}
