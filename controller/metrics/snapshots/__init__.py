"""Joins samples with job graphs into snapshots. The entry point is `builder.SnapshotBuilder`."""
