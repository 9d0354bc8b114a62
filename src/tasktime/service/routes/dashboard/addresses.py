"""Where the browser thinks that it is. A proxy may have taken a prefix off the path, so every link is relative."""

import re
from urllib.parse import quote

from tasktime.service.replies import AnyRequest

_PREFIX = re.compile(r"(/[\w.~%@:+-]+)+", re.ASCII)
_KEPT_IN_LINKS = "%/?&=+:@,"


def here(request: AnyRequest) -> str:
    """The page that was asked for, relative to the service's root."""
    path, query = request.scope["raw_path"].partition(b"?")[0], request.scope["query_string"]
    return as_link(path.removeprefix(b"/"), query)


def as_link(path: bytes, query: bytes) -> str:
    return "./" + quote(path + b"?" + query if query else path, safe=_KEPT_IN_LINKS)


def way_to_root(request: AnyRequest) -> str:
    """Empty for every real page. A mistyped address may lie deeper."""
    return "../" * (request.scope["raw_path"].partition(b"?")[0].count(b"/") - 1)


def prefix(request: AnyRequest) -> str:
    """What the proxy says that it took off the path, if anything."""
    stated = request.headers.get("x-forwarded-prefix", "").rstrip("/")
    return stated if _PREFIX.fullmatch(stated) else ""


def is_secure(request: AnyRequest) -> bool:
    return request.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower() == "https"


def host(request: AnyRequest) -> str:
    return request.headers.get("x-forwarded-host") or request.headers.get("host", "127.0.0.1:8765")


def service_url(request: AnyRequest) -> str:
    return f"{'https' if is_secure(request) else 'http'}://{host(request)}{prefix(request)}"
