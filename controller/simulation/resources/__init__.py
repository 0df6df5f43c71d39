"""The CPU and the memory that the subtasks of a TaskManager share."""
