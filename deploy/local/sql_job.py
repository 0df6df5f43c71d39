"""Runs Flink SQL on a local cluster.

Statements may use, besides Flink's own functions and connectors (see job/sql/):

- `sleep(value BIGINT, millis DOUBLE)`, which returns `value` and takes `millis` per call without
  using CPU. A subtask then processes 1000 / `millis` records/s.
- `probe(id BIGINT, directory STRING)`, which returns `id` and logs it with the current time.
- `'connector' = 'async-lookup', 'latency' = '200 ms'`: a lookup table of two BIGINT columns.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import httpx

from deploy.local.distributions import JOB_SOURCE_DIRECTORY, build_job_jar
from deploy.local.flink import Flink
from deploy.local.process import Service

_FACTORY_SERVICE = "META-INF/services/org.apache.flink.table.factories.Factory"


def build_sql_jar(flink_version: str) -> Path:
    sources = sorted(JOB_SOURCE_DIRECTORY.glob("sql/*.java"))
    resources = {_FACTORY_SERVICE: "AsyncLookupFactory\n"}
    return build_job_jar("sql", "SqlJob", sources, flink_version, resources)


def format_table(name: str, columns: str, options: Mapping[str, object], clause: str = "") -> str:
    """Return a CREATE TABLE statement. `clause`, such as PARTITIONED BY, precedes the options."""
    option_assignments = (
        f"{quote_literal(key)} = {quote_literal(value)}" for key, value in options.items()
    )
    return f"CREATE TABLE {name} ({columns}) {clause} WITH ({', '.join(option_assignments)})"


def quote_literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


class SqlJob(Service):
    """The last of `statements` is an INSERT. `config` holds Flink options for this job only.

    `sleep` returns immediately while a file exists at `latency_switch`.
    """

    def __init__(
        self,
        flink: Flink,
        name: str,
        statements: Sequence[str],
        config: Mapping[str, str] | None = None,
        latency_switch: Path | None = None,
    ) -> None:
        self.flink = flink
        self.name = name
        self.id = ""
        self._arguments = [name, str(latency_switch or ""), *statements]
        self._config = config

    def start(self) -> None:
        self.submit()
        self.flink.wait_until_running(self.id)

    def submit(self) -> None:
        """Plan and submit the job, without waiting for it to run."""
        jar = build_sql_jar(self.flink.version)
        self.id = self.flink.submit_job(jar, self._arguments, self._config)

    def close(self) -> None:
        with suppress(httpx.TransportError):  # A cluster that is down has no job to cancel.
            self.flink.cancel_job(self.id)
