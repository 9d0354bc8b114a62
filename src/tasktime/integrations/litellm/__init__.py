"""A LiteLLM callback that reports each call, and can set its timeout and choose its deployment."""

import importlib.util

if importlib.util.find_spec("litellm") is None:
    raise ImportError("The LiteLLM callback needs the extra 'litellm': pip install '.[litellm]'")

from tasktime.integrations.litellm.callback import TasktimeCallback

__all__ = ["TasktimeCallback"]
