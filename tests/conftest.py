"""Real servers, each started on first use and shared by all tests of a pytest process.

A test that stops or reconfigures a server starts its own from `deploy.local`.
"""

from contextlib import ExitStack, closing

import hypothesis
import pytest

from deploy.local import DemoJob, Flink, JobOptions, Kafka, Redis
from tests.support.kubernetes import start_api_server
from tests.support.servers import start_server

# For a wider search: pytest --hypothesis-profile thorough
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.register_profile(
    "thorough",
    hypothesis.settings.get_profile("seeded"),
    derandomize=False,
    max_examples=400,
    phases=list(hypothesis.Phase),
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign each file to an xdist group, and start the two longest groups first.

    The files that need Flink share two groups, since a third cluster would starve two cores.
    """
    flink_paths = {item.path for item in items if "flink" in item.fixturenames}
    for item in items:
        is_service_test = item.path.parent.name in ("tests", "service")
        if item.path in flink_paths:
            group = "flink-service" if is_service_test else "flink-other"
        else:
            group = item.path.relative_to(item.config.rootpath).as_posix()
        item.add_marker(pytest.mark.xdist_group(group))
    # `advise` measures throughput over 10 s, so it runs after the browser tests free the CPU.
    items.sort(key=lambda item: (item.path not in flink_paths, item.path.name == "test_advise.py"))


@pytest.fixture(scope="session")
def flink():
    with start_server(Flink()) as server:
        yield server


@pytest.fixture(scope="session")
def kafka():
    with start_server(Kafka()) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with start_server(Redis()) as server:
        yield server


@pytest.fixture(scope="session")
def kubernetes():
    with start_api_server() as server:
        yield server


@pytest.fixture
def demo_job(flink, kafka):
    """A factory, as in `demo_job(rate=100, sleep_ms=5)`, whose jobs are cancelled after the test.

    It takes the fields of `JobOptions` and the keywords of `DemoJob`. Each job has a unique name
    and topic. With `wait=False` the job is returned before its tasks run.
    """
    with ExitStack() as exit_stack:

        def start_job(*, rate=0, hot_key_ratio=0, partitions=8, config=None, wait=True, **options):
            load_options = {"rate": rate, "hot_key_ratio": hot_key_ratio, "partitions": partitions}
            job = DemoJob(flink, kafka, JobOptions(**options), config=config, **load_options)
            exit_stack.enter_context(closing(job)).submit(wait=wait)
            return job

        yield start_job
