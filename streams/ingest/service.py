"""Runs both stages of ingest. Each has its own consumer group, so processes can be added."""

import asyncio

from streams.ingest.assembler import Assembler
from streams.ingest.repartitioner import Repartitioner
from streams.runtime.context import Runtime


async def run_ingest(runtime: Runtime) -> None:
    config, supervisor = runtime.settings.ingest, runtime.supervisor
    targets = {
        name: cluster.target
        for name, cluster in runtime.clusters.items()
        if cluster.metrics == "ingest"
    }
    if not (config and targets):
        supervisor.report_healthy("ingest")
        await asyncio.Future()
        return
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(
            supervisor.run_with_restart("assembler", lambda: Assembler(runtime, targets).run())
        )
        await supervisor.run_with_restart(
            "ingest", lambda: Repartitioner(runtime.kafka_client, config).run(supervisor)
        )
