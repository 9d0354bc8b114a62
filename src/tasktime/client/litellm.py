"""A LiteLLM callback that reports each call, and can set each call's timeout from our deadline.

    litellm.callbacks = [TasktimeCallback(gpu=Gpu("RTX 4090", vram=24))]

It needs the extra `litellm`. It never raises into a call, and reports from a background thread.
"""

import asyncio
import logging
import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tasktime import config
from tasktime.client.timed import Timer
from tasktime.client.transport import Transport
from tasktime.codec.flat import gpu_fields, read_gpu, read_model
from tasktime.domain.identity import Gpu
from tasktime.domain.sample import Sample
from tasktime.domain.workload import LlmWorkload, output_of
from tasktime.measuring.messages import measure_messages
from tasktime.settings import Settings, task_types_of
from tasktime.sources.defaults import Defaults
from tasktime.sources.formats import litellm as payloads
from tasktime.sources.rows import Row

try:
    from litellm import provider_list
    from litellm.integrations.custom_logger import CustomLogger
except ImportError as error:
    raise ImportError("The LiteLLM callback needs the extra 'litellm': pip install '.[litellm]'") from error

__all__ = ["TasktimeCallback"]

# Samples carry real token counts, which are unknown before the call. Prose has about 4 bytes a token, and
# code or other scripts fewer, so this errs toward a longer deadline.
_FEWEST_BYTES_PER_TOKEN = 2
_TOKENS_PER_IMAGE = 2000

logger = logging.getLogger("tasktime.client")


class TasktimeCallback(CustomLogger):
    """`gpu` and `worker` stand behind every server that the `endpoints` setting does not list.

    With `set_timeouts`, each asynchronous call, as all through the proxy are, gets our deadline as its timeout
    unless its own is shorter. LiteLLM has no such hook for synchronous calls: use `timeout_for` there.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        gpu: Gpu | None = None,
        worker: str | None = None,
        set_timeouts: bool = False,
    ) -> None:
        super().__init__()
        options = config.load({}, os.environ).options
        transport = Transport(url or options.url, token or options.token, timeout_seconds=10, retries=0)
        self._timer = Timer(transport, Settings().max_timeout_seconds)
        given = gpu_fields(gpu) | {"worker": worker, "source": "litellm"}
        self._defaults = Defaults(given, options.endpoints, task_types_of(Settings()), "gpu=")
        self._set_timeouts = set_timeouts
        self._complaints: set[str] = set()

    def timeout_for(self, **call: Any) -> float | None:
        """The timeout for a call with these arguments: our deadline or its own, whichever is shorter.

        It is the call's own where the service does not answer within a second, or the GPU is unknown. A call
        with no `max_tokens` gets time for the longest likely output, or `max_timeout_seconds` until that is known.
        """
        own = call.get("timeout")
        try:
            fields = self._defaults.behind(
                call.get("api_base") or call.get("base_url"), (call.get("model_info") or {}).get("id")
            )
            gpu, (provider, _, name) = read_gpu(fields), str(call["model"]).partition("/")
            model = read_model({"model": name if name and provider in provider_list else call["model"]})
            deadline = gpu and self._timer.ask(
                model, _job(call, payloads.output_budget(call)), gpu, fields.get("worker")
            )
        except Exception as error:
            self._complain(f"No timeout was set: {type(error).__name__}")
            return own
        if not deadline or not isinstance(own, int | float | None):
            return own
        return min(deadline.timeout_seconds, own or deadline.timeout_seconds)

    def close(self) -> None:
        """Send what is waiting. This also happens when the process exits."""
        self._timer.reporter.close()

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> dict[str, Any] | None:
        if not self._set_timeouts or "messages" not in kwargs:
            return None
        timeout = await asyncio.to_thread(self.timeout_for, **kwargs)
        return None if timeout is None else kwargs | {"timeout": timeout}

    def log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._report(kwargs)

    def log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._report(kwargs)

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._report(kwargs)

    async def async_log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._report(kwargs)

    def _report(self, call: Any) -> None:
        try:
            for item in payloads.read([(0, call["standard_logging_object"])]):
                result = self._defaults.sample(item) if isinstance(item, Row) else item
                if isinstance(result, Sample):
                    if result.timed_out:  # LiteLLM counts no tokens for a call that failed
                        result = replace(result, workload=_job(call, output_of(result.workload)[1]))
                    self._timer.reporter.add(result)
                elif result.bad:
                    self._complain(f"A call was not reported: {result.reason}")
        except Exception as error:
            self._complain(f"A call was not reported: {type(error).__name__}")

    def _complain(self, message: str) -> None:
        if message not in self._complaints and len(self._complaints) < 100:
            self._complaints.add(message)
            logger.warning(message)


def _job(call: Mapping[str, Any], budget: int | None) -> LlmWorkload:
    """Samples count an image among their input tokens, so the job does too."""
    messages = [_plain(message) for message in call.get("messages") or ()]
    measured = measure_messages({"messages": messages, "tools": call.get("tools")})
    tokens = measured["text_input_bytes"] // _FEWEST_BYTES_PER_TOKEN + _TOKENS_PER_IMAGE * measured["image_count"]
    return LlmWorkload(input_tokens=tokens, max_new_tokens=budget)


def _plain(message: Any) -> Any:
    """An earlier answer may be passed back as LiteLLM's own object."""
    return message.model_dump(mode="json", exclude_none=True) if hasattr(message, "model_dump") else message
