"""The service that `autopilot run` starts, and the client through which other commands reach it."""
