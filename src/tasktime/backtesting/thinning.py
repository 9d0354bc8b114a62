"""Which of a replay's tasks are kept for its charts."""

from tasktime.estimation.scorecard import Point

POINTS_KEPT = 600

Numbered = tuple[int, Point]


class Thinning:
    """Keeps every miss. Loads are sampled apart from the other tasks, so that a rare one is kept too."""

    def __init__(self) -> None:
        self._misses: list[Numbered] = []
        self._loads, self._others = _EvenSample(), _EvenSample()

    def add(self, number: int, point: Point) -> None:
        if point.missed:
            self._misses.append((number, point))
        else:
            (self._loads if point.loaded else self._others).add((number, point))

    def kept(self) -> list[Numbered]:
        return sorted([*self._misses, *self._loads.kept, *self._others.kept])


class _EvenSample:
    """Every nth of what it is given, where n doubles each time that too many are kept."""

    def __init__(self) -> None:
        self.kept: list[Numbered] = []
        self._seen, self._stride = 0, 1

    def add(self, point: Numbered) -> None:
        self._seen += 1
        if self._seen % self._stride == 0:
            self.kept.append(point)
            if len(self.kept) > POINTS_KEPT:
                self.kept, self._stride = self.kept[1::2], self._stride * 2
