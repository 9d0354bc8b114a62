"""The life of a task, as pure transitions. The caller supplies the time and stores the result."""
