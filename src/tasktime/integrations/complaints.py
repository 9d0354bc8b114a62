"""Warnings from code that runs inside another program, and must not raise into it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tasktime.domain.errors import InvalidInput

_MOST = 100

logger = logging.getLogger("tasktime.client")


class Complaints:
    """Each is logged once."""

    def __init__(self) -> None:
        self._made: set[str] = set()

    def make(self, message: str) -> None:
        if message not in self._made and len(self._made) < _MOST:
            self._made.add(message)
            logger.warning(message)

    @contextmanager
    def forgiving(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            self.make(f"{consequence}: {error}")
        except Exception as error:
            self.make(f"{consequence}: {type(error).__name__}")  # its text might quote a prompt
