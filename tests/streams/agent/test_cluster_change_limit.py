from controller.state.pending_commands import read_pending_commands
from controller.state.records import encode_record
from deploy.local import find_free_port
from tests.support.fixtures import (
    FAST_POLICY,
    build_redis_only_settings,
    make_overload_snapshots,
    open_runtime,
    start_reconciler,
)


async def test_stalled_commands_of_one_cluster_do_not_exhaust_fleet_change_limit(redis):
    unreachable_address = f"127.0.0.1:{find_free_port()}"
    settings = build_redis_only_settings(redis) | {
        "defaults": FAST_POLICY,
        "flink": [{"name": name, "url": unreachable_address} for name in ("stalled", "live")],
    }
    stalled_jobs = [f"stalled/job-{index}" for index in range(6)]
    async with open_runtime(settings) as runtime:
        reconciler = await start_reconciler(runtime)
        for job in [*stalled_jobs, "live/orders", "live/clicks"]:
            for snapshot in make_overload_snapshots(job, runtime.store.get_timestamp(), 20):
                await reconciler.process_snapshot(snapshot, encode_record(snapshot), 0)

        pending_jobs = {
            pending.command.job for pending in await read_pending_commands(runtime.store)
        }
        assert pending_jobs == {*stalled_jobs[:4], "live/orders"}
