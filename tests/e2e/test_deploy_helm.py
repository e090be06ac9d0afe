"""The Helm chart: a real API server installs it and injects its sidecar, which then works."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml

from harness import kubernetes, orders, web
from harness.cluster import Cluster
from harness.gateway import NAMES, REPLICAS, Certificate
from harness.kubernetes import (
    CHART,
    DEPLOY,
    MANIFESTS,
    NAMESPACE,
    ApiServer,
    Pod,
    Resource,
    helm,
    of_kind,
    render,
    render_chart,
)
from harness.paths import ROOT
from harness.ports import HOST, free_port
from harness.raw_messages import METADATA
from harness.records import produce
from harness.registry import Registry
from harness.wait import until
from harness.weir import Metrics, run_in

LABEL = {"weir-sidecar": "true"}
BOOTSTRAP = {"name": "KAFKA_BOOTSTRAP_SERVERS", "value": "127.0.0.1:19092"}
ODD_TEXT = 'a "quote", a \\, <é>,\nand a second line'
TOPOLOGY = {"enabled": True, "config": (MANIFESTS / "topology/proxy.toml").read_text()}
APPLICATION = yaml.safe_load((MANIFESTS / "sidecar-example/shop.yaml").read_text())
CONTAINER = APPLICATION["spec"]["template"]["spec"]["containers"][0]


def policy(topic: str) -> dict[str, str]:
    return {"cards.toml": orders.pipeline(topic, steps=[orders.MASK], name="cards")}


@pytest.fixture(scope="module")
def api(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ApiServer]:
    """A server that has the chart, and a labelled namespace `fleet` beside the plain one."""
    with kubernetes.api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        server.kubectl("create", "namespace", "fleet").check_returncode()
        server.kubectl("label", "namespace", "fleet", "weir-sidecar=true").check_returncode()
        for namespace in (NAMESPACE, "fleet"):
            account = ("serviceaccount", "default", f"--namespace={namespace}")
            server.kubectl("create", *account).check_returncode()
        server.install(values("orders"))
        until(lambda: "weir" in names(admit(server, LABEL)), "the policy to be in force")
        yield server


def values(topic: str) -> dict[str, Any]:
    injection = {
        "enabled": True,
        "policy": policy(topic),
        "namespaces": [NAMESPACE, "fleet"],
        "env": [{"name": "ODD", "value": ODD_TEXT}],
    }
    return {"topology": TOPOLOGY, "injection": injection}


def admit(
    api: ApiServer, labels: dict[str, str], namespace: str = NAMESPACE, **spec: object
) -> Resource:
    """The pod as the server would store it. The server must have no warning about it."""
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "shop", "labels": labels},
        "spec": {"containers": [CONTAINER | {"env": []}]} | spec,
    }
    flags = (f"--namespace={namespace}", "--dry-run=server", "--output=json", "--filename=-")
    done = api.kubectl("create", *flags, stdin=json.dumps(pod))
    assert (done.returncode, done.stderr) == (0, "")
    admitted: Resource = json.loads(done.stdout)
    return admitted


def names(pod: Resource) -> list[str]:
    return [
        one["name"] for one in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    ]


def test_it_passes_the_linter_and_is_of_this_version() -> None:
    done = helm("lint", "--strict", CHART, values=values("t") | {"monitoring": {"enabled": True}})
    assert done.returncode == 0, done.stdout
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"gateway": {"replica": 3}}, "replica"),
        ({"gateway": {"replicas": "two"}}, "/gateway/replicas"),
        ({"gateway": {"config": "\n"}}, "/gateway/config"),
        ({"gateway": {"policy": {"cards.tml": "#"}}}, "/gateway/policy"),
        ({"topology": {"enabled": True}}, "/topology/config"),
        ({"injection": {"enabled": True, "policy": policy("t")}}, "/injection/namespaces"),
    ],
)
def test_the_schema_refuses_a_mistake(given: object, named: str) -> None:
    done = helm("template", CHART, values=given)
    assert done.returncode != 0
    assert named in done.stderr


def test_every_option_gives_workloads_that_are_restricted(api: ApiServer) -> None:
    options = {
        "policy": policy("t"),
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}],
        "serviceAccountName": "weir",
        "podLabels": {"team": "7"},
        "podAnnotations": {"note": ODD_TEXT},
        "nodeSelector": {"pool": "kafka"},
        "tolerations": [{"key": "kafka", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    }
    external = {"external": {"enabled": True, "annotations": {"scheme": "internal"}}}
    given = {
        "imagePullSecrets": [{"name": "pull"}],
        "gateway": options | external | {"replicas": 3},
        "topology": options | TOPOLOGY,
    }
    resources = render_chart(given, release="x" * 53)
    assert api.objections(resources) == ""
    assert len(of_kind(resources, "Service")) == 2 + 3
    for workload in of_kind(resources, "StatefulSet", "Deployment"):
        template = workload["spec"]["template"]
        assert template["metadata"]["annotations"]["note"] == ODD_TEXT
        assert template["spec"]["tolerations"] == options["tolerations"]


def test_its_monitoring_is_that_of_the_manifests() -> None:
    def contents(resources: list[Resource]) -> dict[str, object]:
        return {one["kind"]: one.get("spec") or one["data"] for one in resources}

    given = {"gateway": {"enabled": False}, "monitoring": {"enabled": True}}
    assert contents(render_chart(given)) == contents(render(DEPLOY / "monitoring"))


def test_it_takes_the_stable_api_where_the_cluster_has_that() -> None:
    stable = "admissionregistration.k8s.io/v1"
    resources = render_chart(values("t"), f"--api-versions={stable}/MutatingAdmissionPolicy")
    assert {one["apiVersion"] for one in resources if "Admission" in one["kind"]} == {stable}


def test_its_gateway_names_itself_and_its_members_start(
    tmp_path: Path, cluster: Cluster, registry: Registry
) -> None:
    certificate = Certificate(tmp_path)
    pod = Pod(render_chart({}), tmp_path / "gateway", REPLICAS[0], certificate.secrets)
    with pod.running(cluster.bootstrap, registry.url), certificate.connect(pod.port, NAMES[0]) as c:
        hosts = {broker["host"] for broker in c.call(METADATA, 12, {})["brokers"]}
    assert hosts == {f"{REPLICAS[0]}.weir-gateway-replicas.{NAMESPACE}.svc"}

    resources = render_chart({"gateway": {"enabled": False}, "topology": TOPOLOGY})
    member = Pod(resources, tmp_path / "member", "first")
    with member.running(f"{HOST}:{free_port()}", registry.url):
        assert json.loads(web.request(member.admin_port, "/status")[1])["member"] == "first"


@pytest.mark.parametrize(
    ("namespace", "labels", "expected"),
    [
        (NAMESPACE, {}, ["shop"]),
        (NAMESPACE, LABEL, ["weir", "shop"]),
        ("fleet", {}, ["weir", "shop"]),
        ("fleet", LABEL, ["weir", "shop"]),
        ("fleet", {"weir-sidecar": "false"}, ["shop"]),
    ],
)
def test_one_label_injects_the_sidecar(
    api: ApiServer, namespace: str, labels: dict[str, str], expected: list[str]
) -> None:
    pod = admit(api, labels, namespace, automountServiceAccountToken=False)
    is_injected = "weir" in expected
    assert names(pod) == expected
    assert pod["spec"]["containers"][0].get("env") == ([BOOTSTRAP] if is_injected else None)
    assert ("weir-metrics" in pod["metadata"].get("labels", {})) == is_injected


def test_injection_keeps_what_the_pod_has_but_its_bootstrap_address(api: ApiServer) -> None:
    secret = {"valueFrom": {"secretKeyRef": {"name": "kafka", "key": "servers"}}}
    others = [{"name": "BROKERS", "value": "$(KAFKA_BOOTSTRAP_SERVERS)"}, {"name": "KEY"} | secret]
    first = CONTAINER | {"env": [*others, {"name": BOOTSTRAP["name"]} | secret]}
    scratch = {"name": "scratch", "emptyDir": {}}
    pod = admit(
        api,
        LABEL,
        containers=[first, CONTAINER | {"name": "second"}],
        initContainers=[first | {"name": "migrate"}],
        volumes=[scratch],
    )
    assert names(pod) == ["weir", "migrate", "shop", "second"]
    sidecar, *own = pod["spec"]["initContainers"] + pod["spec"]["containers"]
    assert [one["env"] for one in own] == [[BOOTSTRAP, *others], [BOOTSTRAP, *others], [BOOTSTRAP]]
    assert scratch in pod["spec"]["volumes"]
    assert {"name": "ODD", "value": ODD_TEXT} in sidecar["env"]
    assert f"--listen={BOOTSTRAP['value']}" in sidecar["args"]

    (patched,) = of_kind(render(MANIFESTS / "sidecar-example"), "Deployment")
    spec = patched["spec"]["template"]["spec"]
    by_kustomize = admit(api, LABEL, **spec)
    assert names(by_kustomize) == ["weir", "shop"]
    for key in ("restartPolicy", "resources", "securityContext", "ports", "startupProbe"):
        assert sidecar[key] == by_kustomize["spec"]["initContainers"][0][key]


@pytest.mark.parametrize(("user", "expected"), [(0, 65532), (1000, None), (None, None)])
def test_the_sidecar_has_the_pods_user_unless_that_is_root(
    api: ApiServer, user: int | None, expected: int | None
) -> None:
    pod = admit(api, {}, "fleet", securityContext={"runAsUser": user})
    assert pod["spec"]["initContainers"][0]["securityContext"].get("runAsUser") == expected


def test_an_injected_sidecar_runs_the_policy_and_reloads_it(
    api: ApiServer, tmp_path: Path, cluster: Cluster, registry: Registry, schema_id: int
) -> None:
    def policy_map() -> Resource:
        done = api.kubectl("get", "configmap", "weir-sidecar-policy", "--output=json")
        found: Resource = json.loads(done.stdout)
        return found

    topic = cluster.create_topic()
    own = orders.pipeline(topic, steps=[orders.FILTER], name="own")
    own_map = {"kind": "ConfigMap", "metadata": {"name": "weir"}, "data": {"proxy.toml": own}}
    admitted = admit(api, LABEL, automountServiceAccountToken=False)
    pod = Pod([admitted, own_map, policy_map()], tmp_path)

    def hashes() -> dict[str, str]:
        samples = Metrics(web.request(pod.admin_port, "/metrics")[1]).samples
        (labels,) = (labels for name, labels, _ in samples if name == "weir_config_info")
        return labels

    with pod.running(cluster.bootstrap, registry.url):
        before = hashes()
        api.install(values(topic))
        (tmp_path / "new").write_text(policy_map()["data"]["cards.toml"])
        (tmp_path / "new").rename(tmp_path / "etc/weir-policy/cards.toml")
        until(lambda: hashes()["policy"] != before["policy"], "the new policy to be in force")

        placed = orders.generate(200)
        produce(pod.bootstrap, topic, orders.records(placed, schema_id))
        assert cluster.read(topic) == orders.expected(placed, schema_id)

        # As with `kubectl exec`, which gives a command the container's variables alone.
        variables = pod.variables(cluster.bootstrap, registry.url)
        _, report = run_in(tmp_path / "etc/weir", "check", env=variables)
        assert re.findall(r"\b[0-9a-f]{12}\b", report) == [hashes()["policy"], hashes()["hash"]]
