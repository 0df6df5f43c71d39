"""Injects faults into the real stack under load, and checks its invariants."""
