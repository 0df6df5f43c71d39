"""An agent's report on a job: its status, its gauges and its latest snapshot."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from controller.policy.status.gauges import JobGauges
from controller.state.client import RedisArgument, StateStore
from controller.state.records import JobStatus, UnsupportedFormatError, decode_record, encode_record
from schemas.messages.event import Event
from schemas.messages.snapshot import Snapshot


class StatusReport(NamedTuple):
    job: str
    status: JobStatus
    gauges: JobGauges
    encoded_snapshot: bytes
    """The latest snapshot, as received. If it is empty, the stored one is kept."""
    event: Event | None
    control_revision: int | None
    """`cu` is stored only if the job's control state is still at this revision."""
    cu: float | None
    """The job's CU, as counted towards `fleet.max_cu`."""


class _GaugesRecord(msgspec.Struct):
    version: Literal[1]
    gauges: JobGauges


async def write_reports(store: StateStore, reports: Sequence[StatusReport]) -> None:
    arguments: list[RedisArgument] = []
    for report in reports:
        arguments += (
            report.job,
            encode_record(report.status),
            msgspec.json.encode(_GaugesRecord(version=1, gauges=report.gauges)),
            report.encoded_snapshot,
            encode_record(report.event),
            "" if report.control_revision is None else report.control_revision,
            report.cu or "",
        )
    await store.run_script("write_reports", *arguments)


async def delete_job_status(store: StateStore, job: str) -> None:
    """Remove `job` from the listing. Its state is kept, in case it is deployed again."""
    await store.run_script("delete_job_status", job)


async def read_status(store: StateStore, job: str) -> JobStatus | None:
    encoded_status = await store.execute_command("HGET", "status", job)
    return decode_record(JobStatus, encoded_status, f"the status of {job}")


async def read_statuses(store: StateStore) -> dict[str, JobStatus | UnsupportedFormatError]:
    statuses: dict[str, JobStatus | UnsupportedFormatError] = {}
    for job, encoded_status in (await store.execute_command("HGETALL", "status")).items():
        try:
            if status := decode_record(JobStatus, encoded_status, "this job's status"):
                statuses[job.decode()] = status
        except UnsupportedFormatError as error:
            statuses[job.decode()] = error
    return statuses


async def list_reported_jobs(store: StateStore) -> set[str]:
    return {job.decode() for job in await store.execute_command("HKEYS", "status")}


async def read_snapshot(store: StateStore, job: str) -> Snapshot | None:
    encoded_snapshot = await store.execute_command("HGET", "snapshot", job)
    return decode_record(Snapshot, encoded_snapshot, f"a snapshot of {job}")


async def read_gauges(store: StateStore, job: str) -> JobGauges | None:
    encoded_gauges = await store.execute_command("HGET", "gauges", job)
    try:
        return (
            msgspec.json.decode(encoded_gauges, type=_GaugesRecord).gauges
            if encoded_gauges
            else None
        )
    except msgspec.DecodeError:
        raise UnsupportedFormatError(f"the gauges of {job}") from None
