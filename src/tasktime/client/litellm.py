"""Another name for `tasktime.integrations.litellm`."""

from tasktime.integrations.litellm import TasktimeCallback

__all__ = ["TasktimeCallback"]
