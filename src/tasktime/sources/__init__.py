"""Timings from outside: one reader per format, and the probe."""
