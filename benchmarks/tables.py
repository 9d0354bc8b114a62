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


def show(titles, rows):
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else "" if c is None else str(c) for c in row), "|")
    print(flush=True)


def show_targets(targets):
    def limit(target):
        return f"≤ {target.at_most}" if target.at_most else f"≥ {target.at_least}" if target.at_least else ""

    show(["Score", "Measured", "Target"], [[t.name, t.value, limit(t) + " MISSED" * t.missed] for t in targets])
    return targets
