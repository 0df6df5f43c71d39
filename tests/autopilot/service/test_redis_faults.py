"""The log and /readyz name a Redis that is slow or out of memory."""

from redis import Redis as RedisClient

from deploy.local import Redis, find_free_port, wait_until
from tests.support.service import ServiceProcess
from tests.support.tcp_forwarder import TcpForwarder


def test_slow_redis_is_a_warning_and_a_full_redis_fails_readiness(tmp_path):
    with Redis() as redis, TcpForwarder(redis.port) as endpoint:
        flink = {"url": f"127.0.0.1:{find_free_port()}", "metrics": "external"}
        with ServiceProcess(tmp_path, flink=flink, redis={"url": endpoint.address}) as service:

            def wait_for_probe(field, text):
                wait_until(lambda: text in str(service.get("/readyz").json()[field]), text, 60)

            endpoint.delay_seconds = 0.3
            wait_for_probe("warnings", "is slow")
            assert service.get("/readyz").status_code == 200
            assert len(service.find_log_entries("is slow")) == 1

            endpoint.delay_seconds = 0
            with RedisClient.from_url(redis.url) as admin_client:
                admin_client.config_set("maxmemory", 1)
                wait_for_probe("problems", "is out of memory")
                assert service.get("/readyz").status_code == 503
                admin_client.config_set("maxmemory", 0)
            service.wait_until_ok("/readyz")
            assert len(service.find_log_entries("is out of memory")) == 1
            assert service.get("/readyz").json()["warnings"] == []
