"""Making a verb, which only builds a call, into a client's method, which sends it."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args

from tasktime.client.call import Call

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F")


def blocking(verb: Callable[P, Call[T]]) -> Callable[Concatenate[Any, P], T]:
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        answer: T = self._transport.send(verb(*args, **kwargs))
        return answer

    return _described_as(verb, method)


def awaited(verb: Callable[P, Call[T]]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        answer: T = await self._transport.send(verb(*args, **kwargs))
        return answer

    return _described_as(verb, method)


def _described_as(verb: Callable[..., object], method: F) -> F:
    """Give the method the verb's name, docstring and signature, for `help` and `inspect`."""
    signature = inspect.signature(verb)
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), *signature.parameters.values()]
    (answer,) = get_args(signature.return_annotation)
    described: Any = method
    functools.update_wrapper(described, verb)
    described.__signature__ = signature.replace(parameters=parameters, return_annotation=answer)
    described.__annotations__ = verb.__annotations__ | {"return": answer}
    return method
