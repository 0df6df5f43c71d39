import time

import psutil
import pytest

from deploy.local import Process, wait_until
from deploy.local.cpu_limit import limit_cpu, read_cpu_limit


def test_the_limit_is_read_in_cores():
    assert read_cpu_limit({"resources": {"limits": {"cpu": "750m"}}}) == 0.75
    assert read_cpu_limit({"resources": {"requests": {"cpu": "1"}}}) is None


@pytest.mark.slow
def test_a_busy_process_is_throttled_and_its_limiter_exits_with_it(tmp_path):
    process = Process(["sh", "-c", "while :; do :; done"], tmp_path / "busy.log")
    limiter = limit_cpu(process, 0.1)
    try:
        time.sleep(2)
        assert 2 < psutil.Process(process.pid).cpu_percent(interval=4) < 20
        process.kill()
        wait_until(lambda: not limiter.is_running, "the limiter to exit", 10)
    finally:
        process.kill()
        limiter.kill()
