"""Finds the TaskManager shape at which a job's whole traffic cycle costs least."""
