"""A limit on the effort that is spent on the useless parts of a file."""


class Tolerance:
    """It starts at `free`, and each useful row adds to it, so that a large file may have its share of faults."""

    _PER_ROW = 100

    def __init__(self, free: int) -> None:
        self._left = free

    def earn(self) -> None:
        self._left += self._PER_ROW

    def spend(self) -> bool:
        """Whether anything was left."""
        self._left -= 1
        return self._left >= 0
