"""The agent role: turns snapshots into decisions, and decisions into commands."""
