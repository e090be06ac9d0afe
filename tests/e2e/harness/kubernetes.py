"""The manifests in deploy/, a real API server to judge them, and a stand-in for the kubelet."""

import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from harness import web
from harness.paths import ROOT, fetched
from harness.ports import HOST, free_listener_port, free_port
from harness.process import Process
from harness.wait import TIMEOUT
from harness.weir import weir_binary

DEPLOY = ROOT / "deploy"
MANIFESTS = DEPLOY / "kubernetes"
CHART = DEPLOY / "helm" / "weir"
NAMESPACE = "shop"
Resource = dict[str, Any]


def tool(name: str) -> Path:
    return fetched("conda-tools", "deploy") / name


def render(folder: Path) -> list[Resource]:
    command: list[str | Path] = [tool("kubectl"), "kustomize", folder]
    return list(yaml.safe_load_all(subprocess.check_output(command, timeout=TIMEOUT)))


def helm(*arguments: str | Path, values: object = None) -> subprocess.CompletedProcess[str]:
    command = [fetched("conda-tools", "release") / "helm", *arguments, "--values=-"]
    given = yaml.safe_dump(values or {})
    return subprocess.run(command, input=given, capture_output=True, text=True, timeout=TIMEOUT)


def render_chart(
    values: object, *flags: str, release: str = "weir", chart: Path = CHART
) -> list[Resource]:
    done = helm("template", release, chart, f"--namespace={NAMESPACE}", *flags, values=values)
    assert done.returncode == 0, done.stderr
    return [resource for resource in yaml.safe_load_all(done.stdout) if resource]


def of_kind(resources: list[Resource], *kinds: str) -> list[Resource]:
    return [resource for resource in resources if resource["kind"] in kinds]


@dataclass(frozen=True)
class ApiServer:
    folder: Path
    port: int

    def kubectl(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [
            str(tool("kubectl")),
            f"--server=https://{HOST}:{self.port}",
            f"--certificate-authority={self.folder}/certs/apiserver.crt",
            f"--cache-dir={self.folder}/cache",
            "--kubeconfig=/dev/null",
            "--token=test",
            f"--namespace={NAMESPACE}",
            *arguments,
        ]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT)

    def install(self, values: object) -> None:
        """Installs the chart as the release `weir`, or upgrades that."""
        flags = (
            f"--kube-apiserver=https://{HOST}:{self.port}",
            f"--kube-ca-file={self.folder}/certs/apiserver.crt",
            "--kubeconfig=/dev/null",
            "--kube-token=test",
            f"--namespace={NAMESPACE}",
        )
        done = helm("upgrade", "--install", "weir", CHART, *flags, values=values)
        assert done.returncode == 0, done.stderr

    def objections(self, resources: list[Resource]) -> str:
        """The server's errors and warnings about creating these; empty if it has none."""
        flags = ("--dry-run=server", "--validate=strict", "--filename=-")
        done = self.kubectl("create", *flags, stdin=yaml.safe_dump_all(resources))
        assert done.returncode == 0 or done.stderr
        return done.stderr


@contextmanager
def api_server(folder: Path) -> Iterator[ApiServer]:
    """Its one namespace warns of any workload that is not within the `restricted` level."""
    server = ApiServer(folder, free_port())
    store, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
    (folder / "tokens.csv").write_text("test,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True)
    with ExitStack() as running:
        etcd_flags = [
            "--data-dir=etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
        ]
        running.callback(Process([tool("etcd"), *etcd_flags], folder / "etcd.log").kill)
        flags = [
            f"--etcd-servers={store}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={server.port}",
            "--cert-dir=certs",
            "--endpoint-reconciler-type=none",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ]
        process = Process([tool("kube-apiserver"), *flags], folder / "api.log")
        running.callback(process.kill)
        process.until(lambda: server.kubectl("get", "--raw=/readyz").returncode == 0, "the API")
        server.kubectl("create", "namespace", NAMESPACE).check_returncode()
        level = "pod-security.kubernetes.io/warn=restricted"
        server.kubectl("label", "namespace", NAMESPACE, level).check_returncode()
        yield server


class Pod:
    """The weir container of a rendered workload or a pod, as a process on loopback.

    It gets the manifest's arguments, variables and files. Only its addresses are replaced.
    """

    def __init__(
        self,
        resources: list[Resource],
        folder: Path,
        name: str = "weir",
        secrets: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        (workload,) = of_kind(resources, "Deployment", "StatefulSet", "Pod")
        template = workload["spec"].get("template", workload)
        containers = template["spec"].get("initContainers", []) + template["spec"]["containers"]
        self.container = next(found for found in containers if found["name"] == "weir")
        self.labels: dict[str, str] = template["metadata"]["labels"]
        self.admin_port = free_port()
        self.port = free_listener_port()
        self.bootstrap = f"{HOST}:{self.port}"
        self._folder = folder
        self._fields = {"metadata.name": name, "metadata.namespace": NAMESPACE}

        maps = {made["metadata"]["name"]: made["data"] for made in of_kind(resources, "ConfigMap")}
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        for mount in self.container["volumeMounts"]:
            target = Path(f"{folder}{mount['mountPath']}")
            target.mkdir(parents=True)
            for source in volumes[mount["name"]].get("projected", {}).get("sources", []):
                ((kind, wanted),) = source.items()
                known = maps if kind == "configMap" else secrets or {}
                if wanted["name"] in known or not wanted.get("optional"):
                    for file, text in known[wanted["name"]].items():
                        (target / file).write_text(text)

    def variables(self, upstream: str, registry_url: str) -> dict[str, str]:
        return {
            variable["name"]: re.sub("^/", f"{self._folder}/", variable.get("value", ""))
            or self._fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            for variable in self.container["env"]
        } | {
            "WEIR_BOOTSTRAP_SERVERS": upstream,
            "WEIR_SCHEMA_REGISTRY_URL": registry_url,
            "WEIR_LISTEN": self.bootstrap,
            "WEIR_ADMIN": f"{HOST}:{self.admin_port}",
            "WEIR_DATA_DIR": f"{self._folder}/var/lib/weir",
        }

    @contextmanager
    def running(self, upstream: str, registry_url: str) -> Iterator[Process]:
        """Yields once the container's startup probe has passed."""
        env = self.variables(upstream, registry_url)
        arguments = [
            given.replace("=/", f"={self._folder}/")
            for given in self.container["args"]
            if not given.startswith("--listen=")
        ]
        process = Process([weir_binary(), *arguments], self._folder / "weir.log", env)
        try:
            process.until(lambda: self.passes("startupProbe"), "the startup probe to pass")
            yield process
        finally:
            process.kill()

    def passes(self, probe: str) -> bool:
        request = self.container[probe]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        assert ports[request["port"]] == 9190
        return web.request(self.admin_port, request["path"])[0] == 200
