"""Findings about a job's problems, each with its evidence and a fix."""
