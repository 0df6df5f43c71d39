"""The actuator role: executes commands, and records their outcomes."""
