"""The arguments that make LiteLLM keep a deadline. A limit that it would have kept without us is never lengthened."""

from typing import Any

from litellm.litellm_core_utils.request_timeout_resolver import get_configured_request_timeout

from tasktime.client.stopwatch import TimedRun
from tasktime.integrations.litellm.requests import Arguments, provider_of


def own_timeout(arguments: Arguments) -> Any:
    """The limit that LiteLLM would put on a whole answer, if somebody has set one."""
    return arguments.get("timeout") or arguments.get("request_timeout") or get_configured_request_timeout()


def own_seconds(arguments: Arguments) -> float | None:
    timeout = own_timeout(arguments)
    return timeout if isinstance(timeout, int | float) and timeout > 0 else None


def whole_timeout(arguments: Arguments, run: TimedRun) -> Any:
    return _shorter(own_timeout(arguments), run.timeout_seconds)


def stream_timeout(arguments: Arguments, run: TimedRun) -> Any:
    return _shorter(arguments.get("stream_timeout") or own_timeout(arguments), run.read_timeout_seconds)


def limits(arguments: Arguments, call_type: str, run: TimedRun) -> dict[str, Any]:
    found = _without_inner_retries(arguments, call_type) | {"timeout": whole_timeout(arguments, run)}
    if arguments.get("stream"):
        silence = found["stream_timeout"] = stream_timeout(arguments, run)
        if arguments.get("fake_stream"):  # it is made from a whole answer, and gets the longest of its limits
            found["stream_timeout"] = _shorter(silence, run.timeout_seconds)
        elif _is_really_streamed(arguments, call_type):  # some routes and versions read only `timeout`
            found["timeout"] = silence
    if own := arguments.get("request_timeout"):
        found["request_timeout"] = _shorter(own, run.timeout_seconds)
    return found


def _is_really_streamed(arguments: Arguments, call_type: str) -> bool:
    """LiteLLM may make the others from a whole answer, and does not say so beforehand."""
    is_native = call_type == "anthropic_messages" and provider_of(arguments) == "anthropic"
    return is_native or call_type in ("acompletion", "atext_completion")


def _without_inner_retries(arguments: Arguments, call_type: str) -> dict[str, Any]:
    """OpenAI's SDK would try twice more, unseen, and hold the caller for three deadlines.

    Outside a router, LiteLLM gives `num_retries` to that SDK and also retries that often itself. A `retry_policy`
    asks for its own retries alone.
    """
    found: dict[str, Any] = {"max_retries": arguments.get("max_retries") or 0}
    is_routed = any("model_group" in (arguments.get(name) or ()) for name in ("metadata", "litellm_metadata"))
    if call_type == "acompletion" and arguments.get("num_retries") and not is_routed:
        own = {name: count for name, count in dict(arguments.get("retry_policy") or {}).items() if count is not None}
        found |= {"num_retries": 0, "retry_policy": {"DefaultRetries": arguments["num_retries"]} | own}
    return found


def _shorter(own: Any, seconds: float) -> Any:
    if hasattr(own, "as_dict"):  # an `httpx.Timeout`, of which only the limit on reading is ours to set
        return type(own)(**own.as_dict() | {"read": _shorter(own.read, seconds)})
    return min(seconds, float(own or seconds))
