"""Starts the shared test servers: in containers if Docker is available, otherwise locally."""

import os
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from deploy.local import Kafka, Redis


@cache
def is_docker_available():
    """Only a local engine qualifies, since a remote engine's loopback ports are unreachable."""
    docker_host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not Path(docker_host.removeprefix("unix://")).is_socket():
        return False
    import docker

    try:
        with closing(docker.DockerClient(docker_host, timeout=5)) as client:
            return client.ping()
    except docker.errors.DockerException, OSError:
        return False


def create_kafka_container():
    from testcontainers.community.kafka import KafkaContainer

    return KafkaContainer().with_kraft()


def create_redis_container():
    from testcontainers.community.redis import RedisContainer

    return RedisContainer("redis:7")


# Flink has no entry: it must reach Kafka at the same loopback address as the tests do.
CONTAINER_FACTORIES = {Kafka: create_kafka_container, Redis: create_redis_container}


@contextmanager
def start_server(server):
    """Start `server`, or a container that listens on its address instead."""
    if type(server) not in CONTAINER_FACTORIES or not is_docker_available():
        with server:
            yield server
        return
    from testcontainers.core.config import testcontainers_config

    # The Ryuk cleanup container would publish its port on every interface.
    testcontainers_config.ryuk_disabled = True
    container = CONTAINER_FACTORIES[type(server)]()
    # with_bind_ports takes no address, but `ports` is passed to Docker unchanged.
    container.ports = {str(container.port): ("127.0.0.1", server.port)}
    with closing(server), container:
        yield server
