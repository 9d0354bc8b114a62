"""The yardstick for the service: a route that returns a constant, on the same framework and server."""

from litestar import Litestar, get


@get("/readyz")
async def constant() -> dict[str, str]:
    return {"message": "success"}


app = Litestar([constant], openapi_config=None)
