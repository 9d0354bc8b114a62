"""Replaying timings through the very code that serves, to see what it would have said."""
