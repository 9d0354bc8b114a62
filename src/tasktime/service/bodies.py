"""A request's body as it arrives: a client may stall, hang up, or be answered before it has sent all."""

import asyncio
import time
from typing import Any

from litestar.exceptions import HTTPException

PATIENCE_SECONDS = 10
"""For a request's headers, for the next request on a connection, and for a body before its rate counts."""
SLOWEST_BYTES_A_SECOND = 10_000


class Arrival:
    """Stands in for ASGI's `receive`."""

    def __init__(self, scope: Any, receive: Any) -> None:
        self._receive, self._due = receive, time.monotonic() + PATIENCE_SECONDS
        self.is_unread = any(
            name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
            for name, value in scope["headers"]
        )
        self.client_left = False

    async def __call__(self) -> Any:
        try:
            async with asyncio.timeout(min(self._due - time.monotonic(), PATIENCE_SECONDS) if self.is_unread else None):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException("the body came too slowly; send it again", status_code=408) from None
        self.client_left = message["type"] == "http.disconnect"
        if self.client_left and self.is_unread:
            raise HTTPException("the connection closed before the body was whole", status_code=400)
        self.is_unread = message.get("more_body", False)
        self._due += len(message.get("body", b"")) / SLOWEST_BYTES_A_SECOND
        return message
