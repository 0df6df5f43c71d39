"""Issuing commands, and the allocations that they refer to."""
