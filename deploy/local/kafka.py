"""One Kafka node in KRaft mode."""

from collections.abc import Mapping, Sequence

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from deploy.local.distributions import install_kafka
from deploy.local.process import (
    LOOPBACK,
    LOW_OVERHEAD_JVM_OPTIONS,
    Server,
    find_free_port,
    is_port_open,
    run_command,
    wait_until,
)

_CLUSTER_ID = "YXV0b3BpbG90LWxvY2FsLQ"


class Kafka(Server):
    """Serves PLAINTEXT on `bootstrap_servers`.

    `config` adds to or replaces the broker's properties. `listeners` maps the names of further
    listeners to their protocols, as in `{"SECURE": "SASL_SSL"}`; `addresses` has each address.
    `format_options` are arguments of Kafka's storage tool, such as `--add-scram`.
    """

    def __init__(
        self,
        config: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._format_options = format_options
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._ports = {name: find_free_port() for name in protocols} | {"PLAINTEXT": self.port}
        self.addresses = {name: f"{LOOPBACK}:{port}" for name, port in self._ports.items()}
        self.bootstrap_servers = self.addresses["PLAINTEXT"]
        self.config = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": ",".join(
                f"{name}://{address}" for name, address in self.addresses.items()
            ),
            "listener.security.protocol.map": ",".join(
                f"{name}:{protocol}" for name, protocol in protocols.items()
            ),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "log.dirs": self.directory / "data",
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "num.network.threads": 1,
            "num.io.threads": 2,
            # A killed broker cannot register again until its old session has expired.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            **(config or {}),
        }

    def start(self) -> None:
        config_path = self.write_config_file("server.properties", self.config, "=")
        java_command = ("java", *LOW_OVERHEAD_JVM_OPTIONS, "-Xmx512m", "-cp", install_kafka() / "*")
        if not (self.directory / "data").exists():
            storage_tool = (*java_command, "kafka.tools.StorageTool")
            run_command(
                *storage_tool, "format", "-t", _CLUSTER_ID, "-c", config_path, *self._format_options
            )
        process = self.spawn_process("kafka", [*java_command, "kafka.Kafka", config_path])
        process.wait_until(lambda: all(map(is_port_open, self._ports.values())), "Kafka to start")

    def create_topic(self, name: str, partitions: int = 1) -> None:
        admin_client = AdminClient({"bootstrap.servers": self.bootstrap_servers})
        admin_client.create_topics([NewTopic(name, partitions, 1)])[name].result(timeout=60)
        wait_until(lambda: name in admin_client.list_topics(timeout=30).topics, f"the topic {name}")
