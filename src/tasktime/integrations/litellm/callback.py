"""`TasktimeCallback`: LiteLLM's hooks."""

import asyncio
import os
import weakref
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
from tasktime.integrations.litellm import timeouts
from tasktime.integrations.litellm.attempts import Attempts, CallAttempt, Details
from tasktime.integrations.litellm.reporting import SOURCE, Reporting
from tasktime.integrations.litellm.requests import (
    ASYNC_CALLS,
    SYNC_CALLS,
    Arguments,
    Job,
    Server,
    Servers,
    conditions_of,
    model_of,
    positional,
)
from tasktime.integrations.litellm.routing import Routing
from tasktime.integrations.warning_log import WarningLog
from tasktime.settings import Settings, task_types_of
from tasktime.sources.defaults import Defaults

_NO_DEADLINE = "A call got no deadline"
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
        self._was_asked_for_a_timeout = False
        self._warnings = WarningLog()
        self._reporting = Reporting(self._attempts, defaults, self._service.reporter, self._routing, self._warnings)

    def timeout_for(self, **call: Any) -> float | None:
        """The timeout for a synchronous call with these arguments: our deadline or its own, whichever is shorter.

        It is the call's own where the service does not answer within a second, or the GPU is unknown. A call
        with no `max_tokens` gets time for the longest likely output, or `max_timeout_seconds` until that is known.
        With `stream=True` it is a limit on each silence.
        """
        timeout: float | None = call.get("timeout")
        self._was_asked_for_a_timeout = True
        with self._warnings.catching(_NO_DEADLINE):
            if server := self._servers.behind(call):
                self._attempts.sweep()
                question = _question(call, server, "completion")
                if server.name:
                    question = replace(
                        question, conditions=combined(question.conditions, preview(server.name, question.model))
                    )
                if deadline := self._service.ask(deadline_call(question)):
                    run = TimedRun(deadline.timeout_seconds, deadline, conditions=question.conditions)
                    timeout = (timeouts.stream_timeout if call.get("stream") else timeouts.whole_timeout)(call, run)
                else:
                    self._warnings.warn(f"{_NO_DEADLINE}: the service gave none in time")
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
            if self._route:
                self._attempts.sweep()
                return await self._routing.narrow(model, healthy_deployments, request_kwargs or {}, messages)
        return healthy_deployments

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> dict[str, Any] | None:
        with self._warnings.catching(_NO_DEADLINE):
            logging_object, name = kwargs["litellm_logging_obj"], getattr(call_type, "value", call_type)
            details = logging_object.model_call_details
            outer = self._attempts.get(details)
            if name not in ASYNC_CALLS or (outer and outer.call_type != name):
                return None  # LiteLLM may serve one kind of call by making another inside it
            unnamed = positional(name)
            arguments = unnamed | kwargs
            server = self._servers.behind(arguments) if "model" in arguments else None
            sent = self._routing.started(arguments, server.worker if server else None)
            if attempt := self._begin(details, arguments, name, server):
                attempt.task, attempt.logging_object = asyncio.current_task(), weakref.ref(logging_object)
                attempt.sent = sent
                if self._set_timeouts and "timeout" in unnamed:  # no hook can change it
                    self._warnings.warn(f"{_NO_DEADLINE}: its own timeout has no name; give timeout= by name")
                elif self._set_timeouts:
                    return kwargs | await self._limits(arguments, attempt)
        return None

    def log_pre_api_call(self, model: str, messages: Any, kwargs: Any) -> None:
        """The request leaves now. No hook's wait up to here, ours or another's, was the server's work."""
        with self._warnings.catching("A call's load was not counted"):
            call_type = kwargs.get("call_type")
            if attempt := self._attempts.get(kwargs):
                attempt.stopwatch.restart()
            elif call_type in SYNC_CALLS or not self._attempts.has_followed(kwargs):
                arguments = (
                    kwargs["litellm_params"] | kwargs["optional_params"] | {"model": model, "messages": messages}
                )
                server = self._servers.behind(arguments)
                if call_type in SYNC_CALLS + ASYNC_CALLS:
                    self._begin(kwargs, arguments, call_type, server)
                if server and self._set_timeouts and (reason := self._why_no_deadline(call_type)):
                    self._warnings.warn(f"{_NO_DEADLINE}: {reason}")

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

    def _begin(
        self, details: Details, arguments: Arguments, call_type: str, server: Server | None
    ) -> CallAttempt | None:
        self._attempts.forget(details)
        self._attempts.sweep()
        if server is None:
            return None
        stopwatch = Stopwatch(_question(arguments, server, call_type), server.name)
        attempt = CallAttempt(stopwatch, call_type, timeouts.own_seconds(arguments), bool(arguments.get("stream")))
        self._attempts.add(details, attempt)
        return attempt

    async def _limits(self, arguments: Arguments, attempt: CallAttempt) -> dict[str, Any]:
        stopwatch = attempt.stopwatch
        deadline = await self._service.ask_async(deadline_call(stopwatch.question))
        if deadline is None:
            stopwatch.restart()
            self._warnings.warn(f"{_NO_DEADLINE}: the service gave none in time")
            return {}
        run = TimedRun(deadline.timeout_seconds, deadline, conditions=stopwatch.question.conditions)
        stopwatch.told(run)
        if attempt.is_stream:
            stopwatch.follow_stream(self._service.max_timeout_seconds)
        limits = timeouts.limits(arguments, attempt.call_type, run)
        attempt.timeout_seconds = timeouts.own_seconds(limits)
        return limits

    def _why_no_deadline(self, call_type: str) -> str | None:
        """For a call that is leaving for a known server, and that no earlier hook has followed."""
        if call_type in SYNC_CALLS:
            return (
                None if self._was_asked_for_a_timeout else "it is synchronous; pass timeout=callback.timeout_for(...)"
            )
        if call_type in ASYNC_CALLS:
            return "its server was not known in time; give api_base="
        return f"the size of a call of the kind {call_type} is not known beforehand; give it a timeout"


def _details(arguments: Arguments) -> Details:
    return getattr(arguments.get("litellm_logging_obj"), "model_call_details", {})


def _question(arguments: Arguments, server: Server, call_type: str) -> Question:
    job = Job.of(arguments, call_type)
    model, workload = model_of(arguments["model"]), job.workload(job.prompt.most_tokens)
    return Question(model, workload, server.gpu, None, server.worker, conditions_of(arguments))
