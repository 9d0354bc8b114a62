"""The engine and its two policies. State is a deterministic function of the samples, in order."""

ALGORITHM_VERSION = 3
"""Raise this with any change to what is learned or kept. Snapshots of another version are rebuilt."""
