"""Who may call what. A route that names no `Access` needs the full token."""

import hmac
import ipaddress
from enum import Enum
from typing import Any
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException
from litestar.handlers import BaseRouteHandler

from tasktime.service.tokens import Tokens

COOKIE = "tasktime_dashboard"


class Access(Enum):
    """Each value names the tokens that open the route."""

    PUBLIC = ()
    PAGE = ("token", "read_token")
    READ = ("token", "read_token", "report_token")
    WORK = ("token", "worker_token", "report_token")
    REPORT = ("token", "report_token")
    FULL = ("token",)


def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler, tokens: Tokens) -> None:
    access = handler.opt.get("access", Access.FULL)
    if access is Access.PUBLIC:
        return
    if not tokens.are_set:
        _require_local(connection)
        return
    scheme, _, presented = connection.headers.get("authorization", "").partition(" ")
    held = tokens.name_of(presented.strip()) if scheme.lower() == "bearer" else None
    if held is None and handler.opt.get("page"):
        held = _signed_in_as(connection.cookies.get(COOKIE, ""), tokens)
    if held is None:
        raise NotAuthorizedException("send the header Authorization: Bearer TOKEN")
    if held not in access.value:
        raise PermissionDeniedException(f"the {held.replace('_', ' ')} does not allow this call")


def cookie_for(token: str) -> str:
    """Opens the dashboard and nothing else, and does not give the token away."""
    return hmac.new(token.encode(), b"tasktime dashboard", "sha256").hexdigest()


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _signed_in_as(cookie: str, tokens: Tokens) -> str | None:
    presented = cookie.encode("utf-8", "replace")
    cookies = [cookie_for(token).encode() for token, name in tokens.valid().items() if name in Access.PAGE.value]
    return "read_token" if sum(hmac.compare_digest(presented, cookie) for cookie in cookies) else None


def _require_local(connection: ASGIConnection[Any, Any, Any, Any]) -> None:
    """Without this, any web page that the operator opens could call the service."""
    host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname) and origin in (None, f"http://{host}")
    except ValueError:
        local = False
    if not local:
        raise PermissionDeniedException("with no TASKTIME_TOKEN set, other origins and host names are refused")
