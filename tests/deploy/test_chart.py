import json
import re
from contextlib import ExitStack

import httpx
import pytest
from confluent_kafka import Producer
from ruamel.yaml import YAML

from autopilot.doctor import run_checks
from autopilot.settings_loader import load_settings
from deploy.local import Server, wait_until
from deploy.local.programs import find_prometheus_program
from schemas.config.base import merge_layers
from schemas.config.settings import Settings
from tests.deploy.auth_assertions import API_TOKEN, assert_token_is_required
from tests.support.kubernetes import (
    FLINK_API_GROUP,
    ManagedResource,
    build_application_spec,
    create_crd,
    create_namespace,
)
from tests.support.service import ServiceProcess, build_shared_settings

STATE_LOSS_METRIC = "autopilot_state_loss_timestamp_seconds"
MINIMAL_VALUES = {
    "settings": {"kafka": {"bootstrap_servers": "kafka:9092"}, "redis": {"url": "redis://redis"}},
    "secrets": {"api.token": {"name": "autopilot", "key": "token"}},
}


def filter_by_kind(objects, kind):
    return [manifest for manifest in objects if manifest["kind"] == kind]


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"settings": {"kafka": None}}, "embedded broker"),
        ({"settings": {"redis": None}}, "private Redis"),
        ({"settings": {"ingest": {"topics": "metrics"}}}, "set replicas.ingest"),
        ({"secrets": None}, "set api.token"),
        ({"secrets": {"api.token": "hunter2"}}, "must name a Secret"),
        (
            {"settings": {"kafka": {"sasl": {"password": "hunter2"}}}},
            "`password` contains a secret",
        ),
        ({"settings": {"flink": [{"url": "a", "token": "hunter2"}]}}, "`token` contains a secret"),
        ({"settings": {"redis": {"url": "redis://:hunter2@redis"}}}, "`url` contains a secret"),
    ],
)
def test_invalid_values_are_rejected_without_revealing_secrets(
    render_chart, values, expected_message
):
    with pytest.raises(ValueError, match=expected_message) as error:
        render_chart(merge_layers(MINIMAL_VALUES, values))
    assert "hunter2" not in str(error.value)


def test_rest_only_settings_render_no_role_and_mount_no_token(render_chart):
    objects = render_chart(
        merge_layers(MINIMAL_VALUES, {"settings": {"flink": ["http://flink:8081"]}})
    )
    assert not filter_by_kind(objects, "Role")
    pod_specs = [
        deployment["spec"]["template"]["spec"]
        for deployment in filter_by_kind(objects, "Deployment")
    ]
    assert [pod["automountServiceAccountToken"] for pod in pod_specs] == [False] * 3


def test_api_server_accepts_the_chart_and_roles_are_least_privilege(render_chart, kubernetes):
    create_crd(kubernetes, "monitoring.coreos.com", "v1", "ServiceMonitor")
    release_namespace = create_namespace(
        kubernetes, **{"pod-security.kubernetes.io/enforce": "restricted"}
    )
    job_namespace = create_namespace(kubernetes)
    values = {
        "settings": {"kubernetes": {"namespaces": [job_namespace]}},
        "secretFiles": ["kafka.ca"],
        "replicas": {"agent": 3, "ingest": 1},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    }
    stored_objects = [
        kubernetes.apply(manifest, release_namespace)
        for manifest in render_chart(merge_layers(MINIMAL_VALUES, values), release_namespace)
    ]

    assert filter_by_kind(stored_objects, "ServiceMonitor")
    deployments = filter_by_kind(stored_objects, "Deployment")
    assert {
        deployment["metadata"]["name"]: deployment["spec"]["replicas"] for deployment in deployments
    } == {
        "autopilot-actuator": 1,
        "autopilot-agent": 3,
        "autopilot-collector": 1,
        "autopilot-ingest": 1,
    }
    for deployment in deployments:
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": deployment["metadata"]["name"]},
        }
        kubernetes.apply(pod | {"spec": deployment["spec"]["template"]["spec"]}, release_namespace)

    def is_allowed(account, verb, resource="flinkdeployments", namespace=job_namespace):
        group = FLINK_API_GROUP if resource.startswith("flink") else ""
        attributes = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
        user = f"system:serviceaccount:{release_namespace}:autopilot-{account}"
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return kubernetes.request_json(path, "POST", json=review)["status"]["allowed"]

    wait_until(
        lambda: is_allowed("actuator", "patch") and is_allowed("reader", "list", "pods"),
        "the roles to take effect",
        20,
    )
    assert is_allowed("reader", "watch", "pods") and is_allowed("actuator", "create", "events")
    for resource in ("resourcequotas", "limitranges", "configmaps", "flinkbluegreendeployments"):
        assert is_allowed("actuator", "list", resource)
    assert is_allowed("actuator", "list", "nodes", namespace="")
    assert not is_allowed("reader", "list", "nodes", namespace="")
    assert not is_allowed("reader", "patch")
    assert not is_allowed("actuator", "delete")
    assert not is_allowed("actuator", "list", "secrets")
    assert not is_allowed("actuator", "patch", namespace=release_namespace)


@pytest.mark.parametrize(
    ("rbac", "expected_status"),
    [
        ({}, "warning"),
        ({"resourceNames": ["orders"]}, "warning"),
        ({"resourceNames": ["other"]}, "failed"),
        ({"patch": False}, "failed"),
    ],
)
async def test_doctor_as_the_actuator_fails_only_without_patch_permission(
    render_chart, kubernetes, rbac, expected_status
):
    release_namespace = create_namespace(kubernetes)
    for manifest in render_chart(MINIMAL_VALUES | {"rbac": rbac}, release_namespace):
        kubernetes.apply(manifest, release_namespace)
    ManagedResource(kubernetes, release_namespace, "orders", build_application_spec())
    kubeconfig = kubernetes.write_kubeconfig(
        {"token": kubernetes.create_token(release_namespace, "autopilot-actuator")}
    )
    settings = Settings(
        kubernetes={"namespaces": release_namespace, "kubeconfig": kubeconfig},
        defaults={"mode": "autopilot"},
    )
    results = await run_checks(settings)
    (rbac_result,) = [
        result for result in results if result.check == f"kubernetes {release_namespace}"
    ]
    assert rbac_result.status == expected_status
    assert ("grant `patch`" in rbac_result.detail) == (expected_status == "failed")


async def test_token_is_required_for_the_api_but_not_for_probes(
    render_chart, tmp_path, monkeypatch
):
    objects = render_chart(MINIMAL_VALUES)
    (container,) = filter_by_kind(objects, "Deployment")[0]["spec"]["template"]["spec"][
        "containers"
    ]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], API_TOKEN)
    (tmp_path / "settings").write_text(
        filter_by_kind(objects, "ConfigMap")[0]["data"]["settings.yaml"]
    )
    paths = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("liveness", "readiness")]
    await assert_token_is_required(
        load_settings(tmp_path / "settings"), "10.1.2.3:8080", *paths, "/metrics"
    )


class Prometheus(Server):
    """Uses the configuration in `config_directory`, but scrapes `targets`."""

    def __init__(self, config_directory, targets):
        super().__init__()
        self.config = YAML(typ="safe").load(config_directory / "prometheus.yaml")
        self.config["global"] = {"scrape_interval": "1s"}
        self.config["rule_files"] = [
            str(config_directory / name) for name in self.config["rule_files"]
        ]
        self.config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]

    def start(self):
        (self.directory / "config").write_text(json.dumps(self.config))
        command = [
            find_prometheus_program("prometheus"),
            f"--config.file={self.directory / 'config'}",
            f"--storage.tsdb.path={self.directory / 'data'}",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        process = self.spawn_process("server", command)
        process.wait_until(
            lambda: b"Server is ready" in process.log_path.read_bytes(), "Prometheus to start"
        )

    def run_query(self, query):
        url = f"http://127.0.0.1:{self.port}/api/v1/query"
        response = httpx.get(url, params={"query": query}, trust_env=False).raise_for_status()
        return response.json()["data"]["result"]


def build_pod_process(deployment, objects, secret, kubernetes, directory):
    """Return the pod's command as a local process, with its service account's token."""
    pod, metadata = deployment["spec"]["template"]["spec"], deployment["metadata"]
    (container,) = pod["containers"]
    token = kubernetes.create_token(metadata["namespace"], pod["serviceAccountName"])
    env = {
        variable["name"]: secret[variable["valueFrom"]["secretKeyRef"]["key"]]
        for variable in container["env"]
    }
    env["KUBECONFIG"] = str(kubernetes.write_kubeconfig({"token": token}))
    settings = YAML(typ="safe").load(
        filter_by_kind(objects, "ConfigMap")[0]["data"]["settings.yaml"]
    )
    return ServiceProcess(
        directory / metadata["name"], *container["args"][-2:], env=env, **settings
    )


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_chart_roles_rescale_a_job_and_export_all_dashboard_and_alert_metrics(
    render_chart, kubernetes, flink, kafka, redis, demo_job, tmp_path, pytestconfig
):
    release_namespace, shared_settings = (
        create_namespace(kubernetes),
        build_shared_settings(kafka, redis),
    )
    secret = {"token": API_TOKEN, "redis": shared_settings["redis"].pop("url")}
    values = {
        "settings": shared_settings
        | {"interval": "1s", "kubernetes": {"rest": {"url": flink.url}}},
        "secrets": MINIMAL_VALUES["secrets"] | {"redis.url": {"name": "autopilot", "key": "redis"}},
    }
    objects = [
        kubernetes.apply(manifest, release_namespace)
        for manifest in render_chart(values, release_namespace)
    ]
    job = demo_job(rate=50, checkpoint_seconds=1)
    orders = ManagedResource(kubernetes, release_namespace, "orders", build_application_spec(), job)
    services = [
        build_pod_process(deployment, objects, secret, kubernetes, tmp_path)
        for deployment in filter_by_kind(objects, "Deployment")
    ]
    deploy_directory = pytestconfig.rootpath / "deploy"
    panels = json.loads((deploy_directory / "grafana/dashboard.json").read_text())["panels"]
    (alert_group,) = YAML(typ="safe").load(deploy_directory / "prometheus/alerts.yaml")["groups"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries = [
        query.replace("$job", "orders").replace("$__rate_interval", "1m") for query in queries
    ]
    expressions = queries + [rule["expr"] for rule in alert_group["rules"]]
    metric_names = set(re.findall(r"autopilot_\w+", " ".join(expressions)))
    assert len(metric_names) > 10

    with ExitStack() as exit_stack:
        targets = [service.address for service in services]
        prometheus = exit_stack.enter_context(Prometheus(deploy_directory / "prometheus", targets))
        for service in services:
            exit_stack.enter_context(service.start(ready=False))
        wait_until(lambda: prometheus.run_query('autopilot_job_cu{job="orders"}'), "the job's cost")
        producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
        producer.produce(f"{shared_settings['kafka']['prefix']}.metrics", b"no snapshot")
        producer.flush(30)
        with orders.run_operator():
            services[0].run_cli(
                "resources", "apply", "orders", "--parallelism", "2", "--wait", "100"
            )

        assert set(job.get_parallelism().values()) == {2}
        # This metric has a series only after a loss of state.
        metric_names.remove(STATE_LOSS_METRIC)
        assert f"# TYPE {STATE_LOSS_METRIC} gauge" in services[0].get("/metrics").text
        for query in (*metric_names, *queries):
            wait_until(lambda query=query: prometheus.run_query(query), query, 60)
        assert len(prometheus.run_query('up{job="flink-autopilot"} == 1')) == len(services)
        assert all(service.get("/readyz").is_success for service in services)
        assert not any("Kubernetes rejected" in service.log for service in services)
