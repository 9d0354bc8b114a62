"""Where the service is and which token to show it."""

import os
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import httpx

from tasktime.config import tokens_in_file
from tasktime.domain.errors import InvalidInput

DEFAULT_URL = "http://127.0.0.1:8765"
TOKEN_VARIABLES = ("TASKTIME_TOKEN", "TASKTIME_REPORT_TOKEN", "TASKTIME_WORKER_TOKEN", "TASKTIME_READ_TOKEN")
"""The first that is set is used."""


class Token(httpx.Auth):
    """Of several lines, the first is shown. A token from a file is read again when the service refuses it."""

    def __init__(self, read: Callable[[], object]) -> None:
        self._read, self.text = read, _first_line(read())

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = shown = f"Bearer {self.text}"
        if (yield request).status_code != 401:
            return
        with suppress(InvalidInput):
            self.text = _first_line(self._read())
        if shown != f"Bearer {self.text}":
            request.headers["Authorization"] = f"Bearer {self.text}"
            yield request


@dataclass(frozen=True)
class Address:
    url: httpx.URL
    token: Token | None

    @classmethod
    def of(cls, url: str | None, token: str | None) -> Self:
        """What is not given comes from the environment."""
        parsed = _parsed(url or os.environ.get("TASKTIME_URL") or DEFAULT_URL)
        return cls(parsed, Token(lambda: token) if token else _token_from_environment())

    def __str__(self) -> str:
        return self.url.netloc.decode()


def _parsed(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, TypeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInput("url", f"must start with http:// or https:// and name a host, as in {DEFAULT_URL}")
    return url


def _token_from_environment() -> Token | None:
    for variable in TOKEN_VARIABLES:
        if text := os.environ.get(variable):
            return Token(partial(str, text))
        if path := os.environ.get(f"{variable}_FILE"):
            return Token(partial(_first_in_file, f"{variable}_FILE", Path(path).absolute()))
    return None


def _first_in_file(variable: str, path: Path) -> str:
    return tokens_in_file(variable, path)[0]


def _first_line(text: object) -> str:
    line = text.strip().partition("\n")[0].strip() if isinstance(text, str) else ""
    if not (line and line.isascii() and line.isprintable()):
        raise InvalidInput("token", "must be printable ASCII")
    return line
