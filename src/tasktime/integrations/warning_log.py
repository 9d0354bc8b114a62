"""Warnings from code that runs inside another program, and must not raise into it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tasktime.domain.errors import InvalidInput

_MOST = 100

logger = logging.getLogger("tasktime.client")


class WarningLog:
    """Each message is logged once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._logged and len(self._logged) < _MOST:
            self._logged.add(message)
            logger.warning(message)

    @contextmanager
    def catching(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            self.warn(f"{consequence}: {error}")
        except Exception as error:
            self.warn(f"{consequence}: {type(error).__name__}")  # its text might quote a prompt
