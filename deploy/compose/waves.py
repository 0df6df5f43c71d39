"""`python -m deploy.compose.waves BROKERS TOPIC` produces sinusoidal load until it is stopped."""

import math
import sys
import time

from deploy.local.load import LoadGenerator

PARTITION_COUNT = 8
MIN_RATE, MAX_RATE = 100, 900
PERIOD_SECONDS = 1800

if __name__ == "__main__":
    load, start_time = LoadGenerator(sys.argv[1], sys.argv[2], PARTITION_COUNT), time.monotonic()
    while True:
        peak_ratio = math.sin(math.pi * (time.monotonic() - start_time) / PERIOD_SECONDS) ** 2
        load.rate = MIN_RATE + (MAX_RATE - MIN_RATE) * peak_ratio
        time.sleep(1)
