"""`TasktimeCallback`: LiteLLM's hooks."""

import asyncio
import os
import weakref
from contextlib import suppress
from typing import Any

from litellm.integrations.custom_logger import CustomLogger
from msgspec.structs import replace

from tasktime import config
from tasktime.client.address import Address
from tasktime.client.fail_open import FailOpenClient, deadline_call
from tasktime.client.stopwatch import Stopwatch, TimedRun, combined, preview
from tasktime.codec.flat import gpu_fields
from tasktime.domain.identity import Gpu
from tasktime.domain.question import Question
from tasktime.integrations.litellm.attempts import Attempts, CallAttempt, Details
from tasktime.integrations.litellm.reporting import SOURCE, Reporting
from tasktime.integrations.litellm.requests import (
    Arguments,
    Server,
    Servers,
    conditions_of,
    model_of,
    own_read_timeout,
    own_timeout,
    workload_of,
)
from tasktime.integrations.litellm.routing import Routing
from tasktime.integrations.warning_log import WarningLog
from tasktime.settings import Settings, task_types_of
from tasktime.sources.defaults import Defaults

_ASYNC_CALLS = ("acompletion", "atext_completion", "aresponses", "anthropic_messages")
_REALLY_STREAMED = ("acompletion", "atext_completion")
_SYNC_CALLS = ("completion", "text_completion", "responses")
_VARIABLES = ("TASKTIME_CONFIG", "TASKTIME_ENDPOINTS", "TASKTIME_TOKEN", "TASKTIME_URL")
"""The others are the service's, and a mistake in one must not stop the proxy."""


class TasktimeCallback(CustomLogger):
    """Reports each LiteLLM call from a background thread, and never raises into one.

        litellm.callbacks = [TasktimeCallback(gpu=Gpu("RTX 4090", vram=24))]

    `gpu` and `worker` stand behind every server that the `endpoints` setting does not list. With `set_timeouts`, a
    call gets our deadline as its timeout unless its own is shorter, and a stream gets a limit on its silences. With
    `route`, it goes to the deployment that will finish it first. Both act on asynchronous calls, as all through the
    proxy are.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        gpu: Gpu | None = None,
        worker: str | None = None,
        set_timeouts: bool = False,
        route: bool = False,
    ) -> None:
        super().__init__()
        options = config.load({}, {name: os.environ[name] for name in _VARIABLES if name in os.environ}).options
        self._service = FailOpenClient(
            Address.of(url or options.url, token or options.token), Settings().max_timeout_seconds
        )
        given = gpu_fields(gpu) | {"worker": worker, "source": SOURCE}
        defaults = Defaults(given, options.endpoints, task_types_of(Settings()), "gpu=")
        self._servers = Servers(defaults, named_by_address=route)
        self._routing, self._attempts = Routing(self._service, self._servers), Attempts()
        self._set_timeouts, self._route = set_timeouts, route
        self._warnings = WarningLog()
        self._reporting = Reporting(self._attempts, defaults, self._service.reporter, self._routing, self._warnings)

    def timeout_for(self, **call: Any) -> float | None:
        """The timeout for a synchronous call with these arguments: our deadline or its own, whichever is shorter.

        It is the call's own where the service does not answer within a second, or the GPU is unknown. A call
        with no `max_tokens` gets time for the longest likely output, or `max_timeout_seconds` until that is known.
        With `stream=True` it is a limit on each silence.
        """
        timeout: float | None = call.get("timeout")
        with self._warnings.catching("No timeout was set"):
            if server := self._servers.behind(call):
                self._attempts.sweep()
                question = _question(call, server)
                if server.name:
                    question = replace(
                        question, conditions=combined(question.conditions, preview(server.name, question.model))
                    )
                if deadline := self._service.ask(deadline_call(question)):
                    run = TimedRun(deadline.timeout_seconds, deadline, conditions=question.conditions)
                    if call.get("stream"):
                        timeout = _shorter(own_read_timeout(call), run.read_timeout_seconds)
                    else:
                        timeout = _shorter(timeout, run.timeout_seconds)
        return timeout

    def close(self) -> None:
        """Send what is waiting. This also happens when the process exits."""
        self._service.close()

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: Any,
        messages: Any,
        request_kwargs: Any = None,
        parent_otel_span: Any = None,
    ) -> Any:
        with self._warnings.catching("A call was left to LiteLLM's own routing"):
            arguments = {**(request_kwargs or {}), "messages": messages}
            if self._route and not arguments.get("previous_response_id"):  # only one server has that response
                self._attempts.sweep()
                return await self._routing.narrow(healthy_deployments, workload_of(arguments))
        return healthy_deployments

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> dict[str, Any] | None:
        with self._warnings.catching("No timeout was set"):
            self._routing.release()
            logging_object, name = kwargs["litellm_logging_obj"], getattr(call_type, "value", call_type)
            details = logging_object.model_call_details
            outer = self._attempts.get(details)
            if name not in _ASYNC_CALLS or (outer and outer.call_type != name):
                return None  # LiteLLM may serve one kind of call by making another inside it
            if attempt := self._begin(details, kwargs, name):
                attempt.task, attempt.logging_object = asyncio.current_task(), weakref.ref(logging_object)
                return await self._with_deadline(kwargs, attempt) if self._set_timeouts else None
        return None

    def log_pre_api_call(self, model: str, messages: Any, kwargs: Any) -> None:
        """The request leaves now. No hook's wait up to here, ours or another's, was the server's work."""
        with self._warnings.catching("A call's load was not counted"):
            if attempt := self._attempts.get(kwargs):
                attempt.stopwatch.restart()
            elif kwargs.get("call_type") in _SYNC_CALLS:
                arguments = (
                    kwargs["litellm_params"] | kwargs["optional_params"] | {"model": model, "messages": messages}
                )
                self._begin(kwargs, arguments, kwargs["call_type"])

    async def async_post_call_success_deployment_hook(self, request_data: Any, response: Any, call_type: Any) -> None:
        """The log's event comes later, perhaps after the caller's next request."""
        with self._warnings.catching("A call's end was not noted"):
            if attempt := self._attempts.get(_details(request_data)):
                attempt.stopwatch.stop()

    async def async_post_call_failure_deployment_hook(
        self, request_data: Any, exception: Exception, call_type: Any, fallback_depth: int | None = None
    ) -> None:
        """This tells of every failed attempt, where the log tells only of a request's first."""
        self._reporting.attempt_failed(_details(request_data), exception)

    def log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._reporting.logged(kwargs, end_time, None)

    def log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._reporting.logged(kwargs, end_time, kwargs.get("exception"))

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self.log_success_event(kwargs, response_obj, start_time, end_time)

    async def async_log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self.log_failure_event(kwargs, response_obj, start_time, end_time)

    def _begin(self, details: Details, arguments: Arguments, call_type: str) -> CallAttempt | None:
        self._attempts.forget(details)
        self._attempts.sweep()
        server = self._servers.behind(arguments)
        if server is None:
            return None
        stopwatch = Stopwatch(_question(arguments, server), server.name)
        attempt = CallAttempt(stopwatch, server, call_type, own_timeout(arguments), bool(arguments.get("stream")))
        self._attempts.add(details, attempt)
        return attempt

    async def _with_deadline(self, arguments: dict[str, Any], attempt: CallAttempt) -> dict[str, Any] | None:
        deadline = await self._service.ask_async(deadline_call(attempt.stopwatch.question))
        if deadline is None:
            attempt.stopwatch.restart()
            return None
        run = TimedRun(deadline.timeout_seconds, deadline, conditions=attempt.stopwatch.question.conditions)
        attempt.stopwatch.told(run)
        # OpenAI's SDK would try twice more, unseen, and hold the caller for three deadlines.
        limits, seconds = {"max_retries": arguments.get("max_retries") or 0}, run.timeout_seconds
        if attempt.is_stream:
            attempt.stopwatch.follow_stream(self._service.max_timeout_seconds)
            limits["stream_timeout"] = _shorter(own_read_timeout(arguments), run.read_timeout_seconds)
            # LiteLLM 1.108 reads only `timeout` from here on. That also bounds a stream made from a whole answer.
            if attempt.call_type in _REALLY_STREAMED and not arguments.get("fake_stream"):
                seconds = limits["stream_timeout"]
        limits["timeout"] = _shorter(arguments.get("timeout"), seconds)
        attempt.timeout_seconds = own_timeout(limits)
        return arguments | limits


def _details(arguments: Arguments) -> Details:
    return getattr(arguments.get("litellm_logging_obj"), "model_call_details", {})


def _question(arguments: Arguments, server: Server) -> Question:
    model, workload = model_of(arguments["model"]), workload_of(arguments)
    return Question(model, workload, server.gpu, None, server.worker, conditions_of(arguments))


def _shorter(own: Any, seconds: float) -> Any:
    """A timeout that is no number, such as an `httpx.Timeout`, stands."""
    with suppress(TypeError, ValueError):
        return min(seconds, float(own or seconds))
    return own
