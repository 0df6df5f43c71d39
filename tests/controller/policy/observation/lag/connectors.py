"""Mutations that make a simulated job's snapshots resemble those of real connectors."""

import itertools

from controller.policy.status.lag_status import assess_lag_status
from tests.support.simulation_harness import (
    SimulationHarness,
    build_source,
    build_vertex,
    find_vertex,
)


def create_harness(parallelism, rate, strategy="predictive", policy=None, **model_fields):
    return SimulationHarness(
        strategy, [build_source(), build_vertex("work", parallelism)], rate, policy, **model_fields
    )


def mutate_source(mutate_source_fields):
    """Return a snapshot mutation that applies `mutate_source_fields` to a running source."""

    def mutate_snapshot(snapshot):
        if snapshot["status"] == "RUNNING":
            mutate_source_fields(find_vertex(snapshot, "read"), snapshot)

    return mutate_snapshot


def set_gauges(**gauges):
    """Each gauge is a value, or a function of no arguments."""

    def set_gauge_values(source, _):
        for name, gauge in gauges.items():
            source[name] = gauge() if callable(gauge) else gauge

    return mutate_source(set_gauge_values)


def emulate_kafka(harness, lateness_seconds=0):
    """`pendingRecords` is stale, and event-time lag varies with the partition being read."""
    lag_factors = itertools.cycle([1, 0.7, 0.9, 0.5])

    def set_kafka_gauges(source, _):
        lags_seconds = [
            harness.simulator.result.lag_seconds * next(lag_factors)
            for _ in range(source["parallelism"])
        ]
        source["event_time_lag_ms"] = [
            (lag_seconds + lateness_seconds) * 1000 for lag_seconds in lags_seconds
        ]
        source["pending_records"] = min(source["pending_records"], 300)

    return mutate_source(set_kafka_gauges)


def emulate_broker(harness, offsets_per_record=1):
    end_offset_sum = produced_seconds = 0.0

    def set_broker_lag(source, snapshot):
        nonlocal end_offset_sum, produced_seconds
        while produced_seconds < harness.simulator.elapsed_seconds:
            end_offset_sum += harness._get_rate(produced_seconds + 0.5) * offsets_per_record
            produced_seconds += 1
        source["pending_records"] = 0
        source["broker_lag"] = {
            "time": snapshot["time"],
            "end_offset_sum": end_offset_sum,
            "partition_count": 64,
            "pending_records": harness.simulator.backlog * offsets_per_record,
            "delay_ms": harness.simulator.result.lag_seconds * 1000,
        }

    return mutate_source(set_broker_lag)


def get_lag_status(harness):
    return assess_lag_status(harness.state, harness.policy).status
