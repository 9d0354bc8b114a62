"""The envelope of every answer, and what each error becomes."""

import logging
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec
from litestar import MediaType, Request, Response
from litestar.exceptions import HTTPException
from msgspec import Struct

from tasktime.domain.errors import Conflict, InvalidInput, NotFound, Unavailable

T = TypeVar("T")
AnyRequest = Request[Any, Any, Any]

RETRY_AFTER_SECONDS = 1
MESSAGES = {
    400: "validation_error",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    408: "request_timeout",
    409: "conflict",
    413: "too_large",
    415: "unsupported_media_type",
    503: "unavailable",
}
_STATUS_OF = {InvalidInput: 400, NotFound: 404, Conflict: 409, Unavailable: 503}

logger = logging.getLogger(__name__)


class Success(Struct, Generic[T], kw_only=True):
    message: str = "success"
    data: T


class Problem(Struct):
    field_name: str
    message: str


class Failure(Struct):
    message: str
    data: Problem


def failure_body(status: int, field_name: str, message: str) -> bytes:
    name = MESSAGES.get(status) or HTTPStatus(status).name.lower()
    field_name, message = (text.encode("utf-8", "replace").decode() for text in (field_name, message))
    return msgspec.json.encode(Failure(name, Problem(field_name, message)))


def on_error(request: AnyRequest, error: Exception) -> Response[bytes]:
    field_name, message, headers = "", str(error), {}
    status = next((status for raised, status in _STATUS_OF.items() if isinstance(error, raised)), 500)
    if isinstance(error, InvalidInput):
        field_name, message = error.field_name, error.message
    elif isinstance(error, HTTPException) and error.status_code < 500:
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    elif status == 500:
        logger.error("A request failed", exc_info=error, extra={"route": request.scope.get("path_template")})
        message = "this is a fault in tasktime; its log has the details"
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if status == 503:
        headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    return Response(
        failure_body(status, field_name, message),
        status_code=status,
        headers=headers,
        media_type=MediaType.JSON,
    )
