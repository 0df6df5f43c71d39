"""Turns snapshots into a job's state, and makes no decisions. `update.py` is the entry point."""
