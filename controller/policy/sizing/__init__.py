"""Calculations of parallelism, memory, bounds and cost from the state of a job."""
