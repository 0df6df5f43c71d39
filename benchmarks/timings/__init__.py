"""Latency of every command, endpoint and page, on a small input and on one ten times as large."""
