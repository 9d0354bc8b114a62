"""Every constant that shapes an estimate, a deadline or a verdict."""

from msgspec import Struct


class Tuning(Struct, frozen=True, kw_only=True):
    short_memory: float = 0.05
    """The weight of the newest task in what must follow a change quickly."""


TUNING = Tuning()
