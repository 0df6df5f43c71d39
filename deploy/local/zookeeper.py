"""The ZooKeeper server that is bundled with Flink."""

from deploy.local.distributions import install_flink
from deploy.local.process import LOOPBACK, LOW_OVERHEAD_JVM_OPTIONS, Server, is_port_open

_MAIN_CLASS = "org.apache.flink.shaded.zookeeper3.org.apache.zookeeper.server.ZooKeeperServerMain"


class ZooKeeper(Server):
    """With `Flink(zookeeper.high_availability_config)`, jobs outlive their JobManager."""

    @property
    def high_availability_config(self) -> dict[str, object]:
        return {
            "high-availability.type": "zookeeper",
            "high-availability.storageDir": (self.directory / "flink").as_uri(),
            "high-availability.zookeeper.quorum": f"{LOOPBACK}:{self.port}",
            # A killed JobManager stays the leader until this timeout.
            "high-availability.zookeeper.client.session-timeout": "15s",
            "high-availability.zookeeper.client.tolerate-suspended-connections": True,
        }

    def start(self) -> None:
        config = {
            "dataDir": self.directory / "data",
            "clientPortAddress": LOOPBACK,
            "clientPort": self.port,
            "tickTime": 1000,
            "admin.enableServer": "false",
        }
        config_path = self.write_config_file("zoo.cfg", config, "=")
        java_command = (
            "java",
            *LOW_OVERHEAD_JVM_OPTIONS,
            "-Xmx128m",
            "-cp",
            install_flink() / "lib" / "*",
        )
        process = self.spawn_process("zookeeper", [*java_command, _MAIN_CLASS, config_path])
        process.wait_until(lambda: is_port_open(self.port), "ZooKeeper to start")
