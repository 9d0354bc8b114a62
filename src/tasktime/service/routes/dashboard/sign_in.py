"""Signing in and out."""

from typing import Any

from litestar import Response, get, post
from litestar.concurrency import sync_to_thread
from litestar.response import Redirect

from tasktime.service.access import Access
from tasktime.service.replies import AnyRequest
from tasktime.service.requests import read_query
from tasktime.service.routes.dashboard import addresses
from tasktime.service.routes.dashboard.pages import page
from tasktime.service.sessions import LIFETIME_SECONDS, Session, Sessions

_SIGN_IN_BYTES = 32_768
_PAGES = ("record", "workers", "queue", "task", "calculator")


@post("/sign-in", access=Access.PUBLIC, page=True, request_max_body_size=_SIGN_IN_BYTES)
async def sign_in(request: AnyRequest) -> Response[Any]:
    form = read_query(await request.body())
    wanted = _own_page(form.get("next", ""))
    session = _sessions(request).open(form.get("token", "").strip())
    if session is None:
        return page(request, "sign_in", 401, next=wanted, refused=True)
    cookie = _cookie(request, session, session.cookie_value(), LIFETIME_SECONDS)
    return Redirect(wanted, status_code=303, headers={"Set-Cookie": cookie})


@post("/sign-out", access=Access.PUBLIC, page=True)
async def sign_out(request: AnyRequest) -> Response[Any]:
    ended = await sync_to_thread(_sessions(request).end, request.cookies)
    return Redirect("./", status_code=303, headers={"Set-Cookie": _cookie(request, ended[0], "", 0)} if ended else {})


@get(["/sign-in", "/sign-out"], access=Access.PUBLIC, page=True)
async def bookmarked() -> Response[Any]:
    """These addresses end up in a browser's history, and only a form may act through them."""
    return Redirect("./", status_code=303)


def _sessions(request: AnyRequest) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


def _own_page(wanted: str) -> str:
    """Whatever the form says, the browser is sent to one of this service's pages."""
    path, _, query = wanted.partition("?")
    name = path.rstrip("/").rpartition("/")[2]
    return addresses.as_link(name.encode() if name in _PAGES else b"", query.encode())


def _cookie(request: AnyRequest, session: Session, value: str, seconds: int) -> str:
    """With no `Path`, a browser takes the folder that it posted to, which is the prefix even if nobody stated one."""
    parts = [
        f"{session.cookie_name(addresses.host(request))}={value}",
        f"Max-Age={seconds}",
        "HttpOnly",
        "SameSite=Lax",
    ]
    if prefix := addresses.prefix(request):
        parts.append(f"Path={prefix}")
    if addresses.is_secure(request):
        parts.append("Secure")
    return "; ".join(parts)


ROUTES = [sign_in, sign_out, bookmarked]
