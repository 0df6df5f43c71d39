"""The services that deploy/compose.yaml builds and runs in addition to Autopilot."""
