"""Deployment files, and local servers for the demo, the tests and the benchmarks."""
