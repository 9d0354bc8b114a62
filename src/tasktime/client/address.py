"""Where the service is and which token to show it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import httpx

from tasktime.domain.errors import InvalidInput

DEFAULT_URL = "http://127.0.0.1:8765"
TOKEN_VARIABLES = ("TASKTIME_TOKEN", "TASKTIME_REPORT_TOKEN", "TASKTIME_WORKER_TOKEN", "TASKTIME_READ_TOKEN")
"""The first that is set is used."""


@dataclass(frozen=True)
class Address:
    url: httpx.URL
    token: str | None = field(repr=False)

    @classmethod
    def of(cls, url: str | None, token: str | None) -> Self:
        """What is not given comes from the environment."""
        token = token or _token_from_environment()
        if token and not (isinstance(token, str) and token.isascii() and token.isprintable()):
            raise InvalidInput("token", "must be one line of printable ASCII")
        return cls(_parsed(url or os.environ.get("TASKTIME_URL") or DEFAULT_URL), token)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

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


def _token_from_environment() -> str | None:
    for variable in TOKEN_VARIABLES:
        if token := os.environ.get(variable):
            return token
        if path := os.environ.get(f"{variable}_FILE"):
            return _token_in(Path(path), f"{variable}_FILE")
    return None


def _token_in(path: Path, variable: str) -> str:
    try:
        token = path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise InvalidInput(variable, f"cannot read {path}: {error.strerror}") from None
    if not token:
        raise InvalidInput(variable, f"{path} is empty; it must hold the token")
    return token
