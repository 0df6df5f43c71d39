"""`python -m deploy.local.install` downloads the local servers and builds the demo job."""

from deploy.local.distributions import build_demo_jar, install_kafka, install_redis
from deploy.local.process import exit_cleanly

if __name__ == "__main__":
    with exit_cleanly():
        install_redis()
        install_kafka()
        build_demo_jar()
