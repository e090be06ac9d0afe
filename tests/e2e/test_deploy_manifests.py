"""The manifests in deploy/: their own tools accept them, and the weir that they describe works."""

import json
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from harness import kubernetes, orders, web
from harness.cluster import Cluster
from harness.gateway import NAMES, REPLICAS, Certificate
from harness.kubernetes import DEPLOY, MANIFESTS, NAMESPACE, ApiServer, Pod, of_kind, render, tool
from harness.paths import ROOT
from harness.ports import HOST, free_port
from harness.raw_messages import METADATA
from harness.raw_scene import Scene
from harness.records import produce
from harness.registry import Registry
from harness.wait import until
from harness.weir import StartWeir, weir_binary

DEPLOYMENTS = ["sidecar-example", "gateway", "gateway-external", "topology"]


@pytest.fixture(scope="module")
def api(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ApiServer]:
    with kubernetes.api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


@pytest.fixture(scope="module")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """A broker of its own, since the manifests fix the names of their topics."""
    with Cluster(tmp_path_factory.mktemp("kafka"), broker_ids=[1]) as cluster:
        cluster.create_topic("orders", 2)
        yield cluster


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> Certificate:
    return Certificate(tmp_path_factory.mktemp("tls"))


def brokers_behind(port: int, name: str, certificate: Certificate) -> list[tuple[str, int]]:
    """The addresses that a client is given, who dials `name` and checks the certificate for it."""
    with certificate.connect(port, name) as connection:
        return [(one["host"], one["port"]) for one in connection.call(METADATA, 12, {})["brokers"]]


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_the_api_server_accepts_it_as_restricted(api: ApiServer, name: str) -> None:
    assert api.objections(render(MANIFESTS / name)) == ""


@pytest.mark.parametrize(
    ("key", "objection"), [("restartPolicy", "startupProbe"), ("securityContext", "restricted")]
)
def test_the_api_server_would_object(api: ApiServer, key: str, objection: str) -> None:
    (workload,) = of_kind(render(MANIFESTS / "sidecar-example"), "Deployment")
    del workload["spec"]["template"]["spec"]["initContainers"][0][key]
    assert objection in api.objections([workload])


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Job"])
def test_the_component_adds_the_sidecar_first_and_only_where_asked(
    api: ApiServer, tmp_path: Path, kind: str
) -> None:
    text = (MANIFESTS / "sidecar-example" / "shop.yaml").read_text()
    labelled, other = yaml.safe_load(text), yaml.safe_load(text)
    other["metadata"] = {"name": "other"}
    labelled["kind"] = kind
    del labelled["spec"]["replicas"]
    pod = labelled["spec"]["template"]["spec"]
    pod["initContainers"] = [pod["containers"][0] | {"name": "migrate"}]
    pod["volumes"] = [{"name": "scratch", "emptyDir": {}}]
    if kind == "Job":
        labelled["apiVersion"], pod["restartPolicy"] = "batch/v1", "Never"
        del labelled["spec"]["selector"]
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump_all([labelled, other]))
    (tmp_path / "weir").symlink_to(MANIFESTS / "sidecar")
    (tmp_path / "kustomization.yaml").write_text("resources: [mine.yaml]\ncomponents: [weir]")

    made = {resource["metadata"]["name"]: resource for resource in render(tmp_path)}

    assert made["other"] == other
    patched = made["shop"]["spec"]["template"]["spec"]
    assert [container["name"] for container in patched["initContainers"]] == ["weir", "migrate"]
    assert patched["containers"] == pod["containers"]
    assert pod["volumes"][0] in patched["volumes"]
    assert (made["shop"]["kind"], api.objections([made["shop"]])) == (kind, "")


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_the_pod_monitor_finds_it(tmp_path: Path, certificate: Certificate, name: str) -> None:
    (monitor,) = of_kind(render(DEPLOY / "monitoring"), "PodMonitor")
    pod = Pod(render(MANIFESTS / name), tmp_path, secrets=certificate.secrets)
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod.labels.items()
    port = {"name": monitor["spec"]["podMetricsEndpoints"][0]["port"], "containerPort": 9190}
    assert port in pod.container["ports"]


@pytest.mark.parametrize(
    "config", sorted(DEPLOY.rglob("proxy.toml")), ids=lambda path: path.parent.name
)
def test_weir_check_passes(tmp_path: Path, certificate: Certificate, config: Path) -> None:
    (tmp_path / "proxy.toml").write_text(config.read_text())
    for files in certificate.secrets.values():
        for name, text in files.items():
            (tmp_path / name).write_text(text)
    env = {"POD_NAME": REPLICAS[0], "POD_NAMESPACE": NAMESPACE}
    done = subprocess.run([weir_binary(), "check"], cwd=tmp_path, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_every_image_is_of_this_version() -> None:
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    lines = (line for file in DEPLOY.rglob("*.yaml") for line in file.read_text().splitlines())
    assert {line.strip() for line in lines if "image: weir" in line} == {f"image: weir:{version}"}


def test_compose_accepts_its_file_and_publishes_every_brokers_port() -> None:
    command = [str(tool("docker-compose")), "--profile=monitoring", "config", "--format=json"]
    services = json.loads(subprocess.check_output(command, cwd=DEPLOY / "compose"))["services"]
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")

    listener = tomllib.loads((DEPLOY / "compose/weir/proxy.toml").read_text())["listener"][0]
    first, last = map(int, listener["broker_ports"].split("-"))
    needed = {int(listener["bind"].split(":")[1]), *range(first, last + 1)}
    ports = services["weir"]["ports"]
    assert needed <= {port["target"] for port in ports if port["target"] == int(port["published"])}


def test_a_sidecar_starts_without_kafka_but_is_not_ready(
    tmp_path: Path, registry: Registry
) -> None:
    pod = Pod(render(MANIFESTS / "sidecar-example"), tmp_path)
    with pod.running(f"{HOST}:{free_port()}", registry.url):
        assert pod.passes("livenessProbe")
        assert not pod.passes("readinessProbe")


def test_orders_pass_the_sidecar_and_the_members_add_them_up(
    tmp_path: Path, kafka: Cluster, registry: Registry, schema_id: int
) -> None:
    sidecar = Pod(render(MANIFESTS / "sidecar-example"), tmp_path / "shop")
    members = {name: Pod(render(MANIFESTS / "topology"), tmp_path / name, name) for name in "ab"}
    placed = orders.generate(500)
    with ExitStack() as running:
        pods = [sidecar, *members.values()]
        processes = [running.enter_context(p.running(kafka.bootstrap, registry.url)) for p in pods]
        until(lambda: all(pod.passes("readinessProbe") for pod in pods), "the pods to be ready")
        produce(sidecar.bootstrap, "orders", orders.records(placed, schema_id, 2))
        assert kafka.read("orders") == orders.expected(placed, schema_id, 2)

        def owners() -> set[str]:
            status = json.loads(web.request(members["a"].admin_port, "/status")[1])
            return {slot["owner"] for slot in status["topologies"][0]["slots"]}

        def revenue() -> float:
            latest = {one.key: json.loads(one.value or b"") for one in kafka.read("revenue")}
            return float(sum(row["total"] for row in latest.values()))

        until(lambda: owners() == set(members), "each member to own a slot, under its pod's name")
        paid = sum(order["amount"] for order in placed if order["status"] == "PAID")
        until(lambda: revenue() == pytest.approx(paid), "the revenue to be right")
        for process in processes:
            process.terminate()
        assert [process.wait() for process in processes] == [0, 0, 0]


@pytest.mark.parametrize("replica", REPLICAS)
def test_a_gateway_replica_names_only_itself(
    tmp_path: Path, kafka: Cluster, registry: Registry, certificate: Certificate, replica: str
) -> None:
    resources = render(MANIFESTS / "gateway")
    (workload,) = of_kind(resources, "StatefulSet")
    pod = Pod(resources, tmp_path, replica, certificate.secrets)
    with pod.running(kafka.bootstrap, registry.url):
        ((host, port),) = brokers_behind(pod.port, NAMES[0], certificate)
        assert host == f"{replica}.{workload['spec']['serviceName']}.{NAMESPACE}.svc"
        assert brokers_behind(port, host, certificate) == [(host, port)]


@pytest.mark.parametrize("replica", REPLICAS)
def test_an_external_replica_needs_only_the_port_of_its_load_balancer(
    tmp_path: Path, kafka: Cluster, registry: Registry, certificate: Certificate, replica: str
) -> None:
    resources = render(MANIFESTS / "gateway-external")
    services = {service["metadata"]["name"]: service for service in of_kind(resources, "Service")}
    (balanced,) = services[replica]["spec"]["ports"]
    pod = Pod(resources, tmp_path, replica, certificate.secrets)
    expected = [(f"b1.{replica}.kafka.example.com", balanced["port"])]
    with pod.running(kafka.bootstrap, registry.url):
        for name in ("bootstrap", "b1"):
            dialled = f"{name}.{replica}.kafka.example.com"
            assert brokers_behind(pod.port, dialled, certificate) == expected


def test_a_producer_that_changes_replica_and_comes_back_loses_nothing(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition = scene.partition()
    first, second = (start_weir(orders.pipeline(partition.topic)) for _ in REPLICAS)
    producer, sent = scene.producer(first, partition), []
    for replica in (first, second, first, second):
        producer.move_to(replica.port)
        sent += [producer.batch(scene.orders(verdicts)) for verdicts in ("kdk", "dd", "dk")]
        producer.deliver(*sent[-3:])
    assert scene.stored(partition) == scene.cleaned(*sent)
