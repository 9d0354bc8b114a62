"""The store: one log of samples, a snapshot of what was learned from it, and the tasks."""
