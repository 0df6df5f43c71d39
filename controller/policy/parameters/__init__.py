"""Tuned constants, each named with its unit."""
