import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException

from deploy.local import Kafka
from schemas.config.kafka import KafkaConfig
from streams.kafka.acl import find_read_acl_errors


@pytest.mark.slow
def test_acl_check_returns_when_broker_is_killed_during_request():
    stop_event, results = threading.Event(), []
    with Kafka() as broker, ThreadPoolExecutor(8) as executor:
        broker.create_topic("orders")
        settings = KafkaConfig(bootstrap_servers=broker.bootstrap_servers)
        assert find_read_acl_errors(settings, "readers", ["orders"], 60) == []

        def check_acls_until_stopped():
            while not stop_event.is_set():
                with suppress(KafkaException):
                    results.append(find_read_acl_errors(settings, "readers", ["orders"], 3))

        futures = [executor.submit(check_acls_until_stopped) for _ in range(8)]
        time.sleep(3)
        broker.processes[-1].send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        broker.kill()
        stop_event.set()
        for future in futures:
            future.result(60)
    assert results and not any(results)
