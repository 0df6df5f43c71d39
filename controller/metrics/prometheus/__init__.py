"""Prometheus as a source of jobs' metrics and of their traffic history."""
