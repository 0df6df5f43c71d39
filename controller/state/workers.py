"""Worker heartbeats, shared settings, and the expiry of inactive jobs."""

from controller.state.client import StateStore
from controller.state.records import (
    SharedSettings,
    Worker,
    decode_record,
    decode_supported_records,
    encode_record,
)
from schemas.config.settings import Settings
from schemas.errors import validate_model
from schemas.units import DAY

JOB_RETENTION_SECONDS = 30 * DAY
_HEARTBEAT_TIMEOUT_SECONDS = 15.0
_SHARED_SETTINGS_KEYS = {"defaults", "jobs", "fleet"}


async def delete_expired_jobs(store: StateStore) -> None:
    """Delete the data of jobs inactive for JOB_RETENTION_SECONDS, except pauses and overrides."""
    cutoff_time = store.get_timestamp() - JOB_RETENTION_SECONDS
    while await store.run_script("delete_expired_jobs", cutoff_time):
        pass


async def send_heartbeat(store: StateStore, worker: Worker) -> None:
    await store.execute_command("HSET", "workers", worker.name, encode_record(worker))


async def deregister_worker(store: StateStore, name: str) -> None:
    await store.execute_command("HDEL", "workers", name)


async def list_live_workers(store: StateStore) -> list[Worker]:
    """Return the workers with a recent heartbeat, and deregister the others."""
    live_workers = []
    for worker in decode_supported_records(Worker, await store.execute_command("HVALS", "workers")):
        if store.get_timestamp() - worker.time.timestamp() < _HEARTBEAT_TIMEOUT_SECONDS:
            live_workers.append(worker)
        else:
            await deregister_worker(store, worker.name)
    return sorted(live_workers, key=lambda worker: worker.name)


async def save_shared_settings(store: StateStore, settings: Settings) -> None:
    shared_values = settings.model_dump(
        mode="json", include=_SHARED_SETTINGS_KEYS, exclude_unset=True
    )
    encoded_settings = encode_record(SharedSettings(settings=shared_values))
    await store.execute_command("HSET", "meta", "rules", encoded_settings)


async def apply_shared_settings(store: StateStore, settings: Settings) -> Settings:
    """Return `settings` with the policies and fleet limits of the running service.

    A CLI command lacks the service's options, and the file may have changed since it started.
    """
    description = "the service's settings"
    encoded_settings = await store.execute_command("HGET", "meta", "rules")
    record = decode_record(SharedSettings, encoded_settings, description)
    if record is None:
        return settings
    service_settings = validate_model(Settings, record.settings, description)
    shared_values = {key: getattr(service_settings, key) for key in _SHARED_SETTINGS_KEYS}
    return settings.model_copy(update=shared_values)
