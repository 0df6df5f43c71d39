import re
from contextlib import AsyncExitStack, aclosing

import httpx
import pytest

from controller.targets.flink.target import FlinkTarget
from schemas.config.flink import FlinkClusterConfig


class RecordingTransport(httpx.AsyncHTTPTransport):
    """Records the requests to a real Flink, and rewrites responses to simulate rare states."""

    def __init__(self):
        super().__init__()
        self.requests = []
        self.rewriters = {}
        """By path regex: a function from a GET response's JSON to new JSON or a response."""

    def find_requests(self, method, path_regex=""):
        return [
            request
            for request in self.requests
            if request.method == method and re.search(path_regex, request.url.path)
        ]

    async def handle_async_request(self, request):
        self.requests.append(request)
        response = await super().handle_async_request(request)
        for path_regex, rewrite_body in self.rewriters.items():
            if request.method == "GET" and re.search(path_regex, request.url.path):
                await response.aread()
                body = rewrite_body(response.json())
                return body if isinstance(body, httpx.Response) else httpx.Response(200, json=body)
        return response


@pytest.fixture
def transport():
    return RecordingTransport()


@pytest.fixture
async def create_target():
    async with AsyncExitStack() as stack:

        async def create_target(url, transport=None, qualify=False, **settings):
            target = FlinkTarget(FlinkClusterConfig(url=url, **settings), qualify, transport)
            return await stack.enter_async_context(aclosing(target))

        yield create_target


@pytest.fixture
async def target(flink, create_target, transport):
    return await create_target(flink.url, transport)
