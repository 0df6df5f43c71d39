"""The prefixes of Flink's memory options."""

TASK_MANAGER_MEMORY_PREFIX, JOB_MANAGER_MEMORY_PREFIX = "taskmanager.memory.", "jobmanager.memory."
