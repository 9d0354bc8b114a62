"""Results as Markdown tables."""

from typing import NamedTuple


class Target(NamedTuple):
    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self):
        return (self.at_most is not None and self.value > self.at_most) or self.value < (self.at_least or 0)

    @property
    def limit(self):
        wanted = f"≤ {self.at_most}" if self.at_most is not None else f"≥ {self.at_least}" if self.at_least else ""
        return wanted + " MISSED" * self.missed


def show(titles, rows):
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else "" if c is None else str(c) for c in row), "|")
    print(flush=True)


def show_targets(targets):
    show(["Score", "Measured", "Target"], [[target.name, target.value, target.limit] for target in targets])
    return targets
