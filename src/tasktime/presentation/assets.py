"""The scripts and the style sheet. The dashboard serves them, and the report holds them."""

import hashlib
from functools import cache
from importlib.resources import files

from markupsafe import Markup

_PARTS = {
    "style.css": ("style.css",),
    "live.js": ("vendor/idiomorph.LICENSE.txt", "vendor/idiomorph.min.js", "live.js"),
    "charts.js": ("vendor/chart.LICENSE.txt", "vendor/chart.min.js", "charts.js"),
}
NAMES = _PARTS.keys()


@cache
def text(name: str) -> Markup:
    """The asset's parts in one, with each licence as a comment."""
    folder = files("tasktime.presentation") / "static"
    parts = {part: (folder / part).read_text("utf-8") for part in _PARTS[name]}
    return Markup("\n".join(f"/*\n{body}*/" if part.endswith(".txt") else body for part, body in parts.items()))


@cache
def version() -> str:
    """It changes whenever an asset does."""
    return hashlib.sha256("".join(map(text, NAMES)).encode()).hexdigest()[:12]


def address(name: str) -> str:
    return f"static/{name}?v={version()}"
