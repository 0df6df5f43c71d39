from contextlib import AsyncExitStack, aclosing

import pytest

from controller.targets.kubernetes.target import KubernetesTarget
from deploy.local import DemoJob, JobOptions
from schemas.config.settings import Settings
from tests.controller.targets.kubernetes.helpers import wait_for_checkpoint
from tests.support.kubernetes import ManagedResource, build_application_spec, create_namespace


@pytest.fixture
def namespace(kubernetes):
    return create_namespace(kubernetes)


@pytest.fixture(scope="module")
def idle_job(flink, kafka):
    """For tests that change only the resource's status, never the job."""
    with DemoJob(flink, kafka, JobOptions(checkpoint_seconds=2)) as job:
        wait_for_checkpoint(job)
        yield job


@pytest.fixture
def create_resource(kubernetes, namespace, idle_job):
    def create_resource(spec=None, name="orders", job=idle_job, **keywords):
        spec = spec or build_application_spec()
        return ManagedResource(kubernetes, namespace, name, spec, job, **keywords)

    return create_resource


@pytest.fixture
async def create_target(kubernetes, namespace, flink):
    async with AsyncExitStack() as exit_stack:

        async def create_target(flink_url=flink.url, **overrides):
            config = {
                "namespaces": namespace,
                "kubeconfig": kubernetes.write_kubeconfig(),
                "rest": {"url": flink_url},
            }
            target = KubernetesTarget(Settings(kubernetes=config | overrides), namespace)
            return await exit_stack.enter_async_context(aclosing(target))

        yield create_target


@pytest.fixture
async def target(create_target):
    return await create_target()
