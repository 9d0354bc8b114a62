"""The `adaptive` policy. docs/method.md explains it on one page."""
