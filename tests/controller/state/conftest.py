import pytest

from tests.support.fixtures import build_redis_only_settings, open_runtime


@pytest.fixture
async def runtime(redis):
    async with open_runtime(build_redis_only_settings(redis)) as runtime:
        yield runtime


@pytest.fixture
def store(runtime):
    return runtime.store
