"""The errors that callers are expected to handle."""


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
