"""From a task's arguments to its model and workload. Only numbers leave this package."""
