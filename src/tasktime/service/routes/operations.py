"""Routes for whoever runs the service."""

from litestar import Response, get
from litestar.response import Stream

from tasktime.domain.errors import Unavailable
from tasktime.service import metrics, openapi
from tasktime.service.access import Access
from tasktime.service.replies import AnyRequest, Success
from tasktime.service.requests import runtime_of


@get("/healthz", access=Access.PUBLIC)
async def health() -> Success[None]:
    """The process is alive."""
    return Success(data=None)


@get("/readyz", access=Access.PUBLIC)
async def readiness(request: AnyRequest) -> Success[None]:
    """The log has been learned and the database answers. While it does not, this is 503 and reads go on."""
    if not runtime_of(request).database_up:
        raise Unavailable("the database does not answer; estimates, deadlines and coefficients go on from memory")
    if damage := runtime_of(request).replica.damage:
        raise damage
    return Success(data=None)


@get("/metrics", access=Access.READ, raw_reply=("text/plain",))
async def scrape(request: AnyRequest) -> Stream:
    """Prometheus metrics."""
    return Stream(metrics.render(runtime_of(request)), media_type="text/plain; version=0.0.4")


@get("/openapi.json", access=Access.READ, raw_reply=("application/json",), sync_to_thread=True)
def describe(request: AnyRequest) -> Response[bytes]:
    """This document."""
    return Response(openapi.document(request.app, runtime_of(request).engine.task_types), media_type="application/json")


ROUTES = [health, readiness, scrape, describe]
