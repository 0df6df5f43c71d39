"""Compares what the jobs have committed to their sinks with what their input implies."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from benchmarks.real.delay import Integers
from benchmarks.real.recording import Completeness, JobCopy
from benchmarks.real.workloads import (
    CATEGORY_COUNT,
    ITEM_COUNT,
    TOP_COUNT,
    WINDOW_SECONDS,
    Workload,
)

_BATCH_SIZE = 10_000


def compute_expected_output(workload: Workload, timestamps_ms: Integers, first_id: int) -> Integers:
    ids = np.arange(first_id, len(timestamps_ms))
    if not workload.is_windowed:
        return ids[ids % workload.output_id_divisor == 0]
    windows = timestamps_ms[ids] // (1000 * WINDOW_SECONDS)
    windows -= windows[0]
    window_totals = np.zeros((windows[-1] + 1, ITEM_COUNT), np.int64)
    has_records = np.zeros_like(window_totals, bool)
    np.add.at(window_totals, (windows, ids % ITEM_COUNT), ids)
    has_records[windows, ids % ITEM_COUNT] = True
    # The axes are the window, the item within its category, and the category.
    by_category = np.where(has_records, window_totals, -1).reshape(
        len(window_totals), -1, CATEGORY_COUNT
    )
    top_totals: Integers = np.sort(by_category, axis=1)[:, -TOP_COUNT:].ravel()
    return top_totals[top_totals >= 0]


def compare_output(expected: Integers, actual: Integers) -> Completeness:
    """Compare as multisets."""
    values, indexes = np.unique(np.concatenate([expected, actual]), return_inverse=True)
    expected_counts = np.bincount(indexes[: len(expected)], minlength=len(values))
    surplus_counts = np.bincount(indexes[len(expected) :], minlength=len(values)) - expected_counts
    return Completeness(
        expected_count=len(expected),
        missing_count=int(-surplus_counts[surplus_counts < 0].sum()),
        duplicate_count=int(surplus_counts[(surplus_counts > 0) & (expected_counts > 0)].sum()),
        unexpected_count=int(surplus_counts[expected_counts == 0].sum()),
    )


class IntegerTopicReader:
    """Reads the committed values of `topics`, which have one partition each."""

    def __init__(self, brokers: str, topics: Iterable[str]) -> None:
        self._values = {topic: array("q") for topic in topics}
        self._consumer = Consumer(
            {
                "bootstrap.servers": brokers,
                "group.id": "benchmark-output",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                "fetch.queue.backoff.ms": 10,
            }
        )
        self._consumer.assign([TopicPartition(topic, 0, 0) for topic in self._values])

    def poll_topics(self) -> None:
        """Read until no record has arrived for a second."""
        while messages := self._consumer.consume(_BATCH_SIZE, 1):
            for message in messages:
                if value := None if message.error() else message.value():
                    self._values[message.topic() or ""].append(int(value))

    def get_values(self, topic: str) -> Integers:
        return np.array(self._values[topic], np.int64)

    def close(self) -> None:
        self._consumer.close()


class OutputReader(IntegerTopicReader):
    """Reads the committed output of `copies`. A Kafka sink's topic has the name of its job."""

    def __init__(self, brokers: str, copies: Sequence[JobCopy]) -> None:
        super().__init__(brokers, (copy.name for copy in copies if copy.workload.sink != "files"))

    def get_output(self, copy: JobCopy) -> Integers:
        if copy.name in self._values:
            return self.get_values(copy.name)
        # The name of an uncommitted file starts with a dot.
        paths = (copy.directory / "output").glob("*/part-*")
        lines = (line for path in paths for line in path.read_bytes().splitlines())
        return np.array([int(line.partition(b",")[0]) for line in lines], np.int64)
