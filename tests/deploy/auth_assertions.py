"""Checks the API's access control as configured in a container, without opening a port."""

import httpx
from starlette.responses import Response

from autopilot.api.access_control import AccessControlMiddleware

API_TOKEN = "test-token"


async def assert_token_is_required(settings, host, *public_paths):
    """For requests to `host`, `public_paths` need no token and the API needs API_TOKEN."""
    transport = httpx.ASGITransport(
        AccessControlMiddleware(Response(), settings.api, loopback=False)
    )
    async with httpx.AsyncClient(transport=transport, base_url=f"http://{host}") as client:
        for path in public_paths:
            assert (await client.get(path)).is_success, path
        assert (await client.get("/api/jobs")).status_code == httpx.codes.UNAUTHORIZED
        headers = {"Authorization": f"Bearer {API_TOKEN}"}
        assert (await client.post("/api/pause", headers=headers)).is_success
