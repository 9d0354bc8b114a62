"""The pages' scripts and style sheet."""

from litestar import Response, get

from tasktime.domain.errors import NotFound
from tasktime.presentation import assets
from tasktime.service.access import Access

_KEEP = {"Cache-Control": "public, max-age=31536000, immutable", "X-Content-Type-Options": "nosniff"}


@get("/static/{name:str}", access=Access.PUBLIC, page=True, sync_to_thread=True)
def asset(name: str) -> Response[str]:
    """Pages link to each with a digest of its content, so a browser may keep it for good."""
    if name not in assets.NAMES:
        raise NotFound("there is no such file")
    return Response(
        assets.text(name), media_type="text/css" if name.endswith(".css") else "text/javascript", headers=_KEEP
    )


ROUTES = [asset]
