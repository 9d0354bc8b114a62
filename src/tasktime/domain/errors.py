"""The errors that callers are expected to handle."""

import difflib
from collections.abc import Iterable


class InvalidInput(ValueError):
    """A value was refused. `field_name` says which, and `message` says what it must be."""

    def __init__(self, field_name: str, message: str) -> None:
        super().__init__(field_name, message)
        self.field_name = field_name
        self.message = message

    def __str__(self) -> str:
        return f"{self.field_name}: {self.message}" if self.field_name else self.message


class NotFound(LookupError):
    """No task has that id."""


class Conflict(Exception):
    """The task's status forbids the call."""


class Unavailable(Exception):
    """The service or its database cannot be used now. The same call may work later."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name; empty if no known one is near."""
    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(name[:100], list(known), n=1))
