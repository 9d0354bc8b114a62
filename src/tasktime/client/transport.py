"""One call over HTTP, with its timeout and retries."""

import os
import random
import time
from collections.abc import Mapping
from typing import Any

import httpx
import msgspec

from tasktime.domain.errors import Conflict, InvalidInput, NotFound, Unavailable

DEFAULT_URL = "http://127.0.0.1:8765"
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 5.0


class Transport:
    def __init__(self, url: str | None, token: str | None, timeout_seconds: float, retries: int) -> None:
        url = url or os.environ.get("TASKTIME_URL") or DEFAULT_URL
        if not url.startswith(("http://", "https://")):
            raise InvalidInput("url", f"must start with http:// or https://, as in {DEFAULT_URL}")
        held = (os.environ.get(f"TASKTIME_{name}") for name in ("TOKEN", "WORKER_TOKEN", "READ_TOKEN"))
        token = token or next(filter(None, held), None)
        self._url, self._headers = url, {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout_seconds, self._retries = timeout_seconds, retries
        self._http, self._process = self._connect(), os.getpid()

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        path: str,
        shape: Any,
        *,
        body: object = None,
        query: Mapping[str, Any] | None = None,
        at_once_within: float | None = None,
    ) -> Any:
        """The answer's `data` in that shape. Every call is safe to repeat, so all are retried.

        `at_once_within` makes a single attempt with that timeout.
        """
        if self._process != os.getpid():  # a forked worker must not share its parent's connections
            self._http, self._process = self._connect(), os.getpid()
        content = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        headers = {"Content-Type": "application/octet-stream" if content is body else "application/json"}
        params = {name: value for name, value in (query or {}).items() if value is not None}
        retries_left, wait = 0 if at_once_within else self._retries, _FIRST_WAIT_SECONDS
        while True:
            try:
                timeout = at_once_within or self._timeout_seconds
                response = self._http.request(
                    method, path, content=content, params=params, headers=headers, timeout=timeout
                )
                return _data(response, shape)
            except (httpx.RequestError, Unavailable) as error:
                if not retries_left:
                    raise Unavailable(f"tasktime at {self._http.base_url.netloc.decode()}: {error}") from error
            time.sleep(wait * random.uniform(1, 1.5))
            retries_left, wait = retries_left - 1, min(2 * wait, _LONGEST_WAIT_SECONDS)

    def _connect(self) -> httpx.Client:
        return httpx.Client(base_url=self._url, headers=self._headers)


def _data(response: httpx.Response, shape: Any) -> Any:
    status = response.status_code
    try:
        data = msgspec.json.decode(response.content)["data"]
        if response.is_success:
            return msgspec.convert(data, shape, strict=False)
        field_name, message = data["field_name"], data["message"]
    except (msgspec.DecodeError, LookupError, TypeError):
        raise Unavailable(f"it answered {status}, and not in tasktime's form") from None
    if status >= 500 or status == 429:
        raise Unavailable(message)
    if status in (401, 403):
        raise PermissionError(message)
    raise {404: NotFound(message), 409: Conflict(message)}.get(status) or InvalidInput(field_name, message)
