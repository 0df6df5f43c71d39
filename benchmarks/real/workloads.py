"""The seven SQL jobs, and the load on each.

Input records are `{"id", "item", "payload"}`, with consecutive ids. Queries log ids with `probe`:
in `$work` after the slow operator, and in `$read_<table>` at a source that does not wait for it.
"""

from dataclasses import dataclass
from typing import Literal

from schemas.units import MINUTE

MAX_DELAY_SECONDS = MINUTE
STEP_FACTOR = 4
INITIAL_UTILIZATION = 2 / 3
MAX_PARALLELISM = 32
ITEM_COUNT = 100
CATEGORY_COUNT = 4
TOP_COUNT = 3
WINDOW_SECONDS = 10


@dataclass(frozen=True)
class Workload:
    name: str
    query: str
    base_rate: float
    """Records per second and input topic before the step."""
    parallelism: int = 1
    partition_count: int = 12
    inputs: tuple[str, ...] = ("orders",)
    """Table names. Each has its own topic, and all topics get the same records."""
    sink: Literal["kafka", "transactional-kafka", "files"] = "kafka"
    state_backend: str = "hashmap"
    output_id_divisor: int = 1
    """The query outputs the ids that are multiples of this."""
    is_windowed: bool = False
    """The query outputs sums of ids per window, not ids."""
    history_seconds: float = 0
    """Input that is already in the topic when the job starts, from the earliest offsets."""
    hot_partition_ratio: float | None = None

    @property
    def is_exactly_once(self) -> bool:
        return self.sink != "kafka"

    @property
    def millis_per_record(self) -> float:
        return 1000 * self.parallelism * INITIAL_UTILIZATION / self.base_rate

    @property
    def partition_ratios(self) -> list[float]:
        first_ratio = self.hot_partition_ratio or 1 / self.partition_count
        other_count = self.partition_count - 1
        return [first_ratio, *[(1 - first_ratio) / other_count] * other_count]


_COPY = "SELECT probe(sleep(id, $millis), $work) FROM orders"
_FILTER = "SELECT id FROM orders WHERE MOD(probe(sleep(id, $millis), $work), 10) = 0"
_TOP_N = f"""
WITH priced AS (
  SELECT probe(sleep(id, $millis), $work) AS id, item, ts FROM orders WHERE id >= 0
), totals AS (
  SELECT window_start, window_end, item, MOD(item, {CATEGORY_COUNT}) AS category, SUM(id) AS total
  FROM TABLE(TUMBLE(TABLE priced, DESCRIPTOR(ts), INTERVAL '{WINDOW_SECONDS}' SECOND))
  GROUP BY window_start, window_end, item
)
SELECT total FROM (
  SELECT total, ROW_NUMBER() OVER (
    PARTITION BY window_start, window_end, category ORDER BY total DESC) AS row_index
  FROM totals
) WHERE row_index <= {TOP_COUNT}"""
# The payloads are equal. Using both after the join makes them cross the shuffle.
_JOIN = """
SELECT probe(sleep(o.id + CHAR_LENGTH(o.payload) - CHAR_LENGTH(p.payload), $millis), $work)
FROM (SELECT probe(id, $read_orders) AS id, payload, ts FROM orders) o
JOIN (SELECT probe(id, $read_payments) AS id, payload, ts FROM payments) p
ON o.id = p.id AND p.ts BETWEEN o.ts - INTERVAL '10' SECOND AND o.ts + INTERVAL '10' SECOND"""
_LOOKUP = """
SELECT probe(c.account, $work)
FROM (SELECT probe(id, $read_orders) AS id, PROCTIME() AS proc_time FROM orders) o
JOIN customers FOR SYSTEM_TIME AS OF o.proc_time AS c ON o.id = c.id"""
_DEDUPLICATE = """
SELECT probe(sleep(id, $millis), $work), payload, DATE_FORMAT(ts, 'yyyyMMdd-HHmm') FROM (
  SELECT id, payload, ts, ROW_NUMBER() OVER (PARTITION BY id ORDER BY proc_time) AS row_index
  FROM (SELECT probe(id, $read_orders) AS id, payload, ts, PROCTIME() AS proc_time FROM orders)
) WHERE row_index = 1"""

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("chained", _FILTER, 500, parallelism=2, partition_count=16, output_id_divisor=10),
        Workload(
            "top-n",
            _TOP_N,
            50,
            sink="transactional-kafka",
            state_backend="rocksdb",
            is_windowed=True,
        ),
        Workload("join", _JOIN, 50, inputs=("orders", "payments")),
        Workload("lookup", _LOOKUP, 100),
        # At parallelism 1, Flink would chain the partition committer to the writer.
        Workload("files", _DEDUPLICATE, 100, parallelism=2, sink="files"),
        Workload("hot-partition", _COPY, 20, partition_count=16, hot_partition_ratio=0.25),
        Workload("backfill", _COPY, 50, partition_count=16, history_seconds=10 * MINUTE),
    )
}
