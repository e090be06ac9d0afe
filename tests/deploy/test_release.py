"""Builds a release around the binary under test, and runs its image with buildah."""

import json
import os
import shutil
import subprocess
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import orders, web
from harness.cluster import Cluster
from harness.kubernetes import of_kind, render_chart
from harness.paths import ROOT
from harness.ports import HOST, free_listener_port, free_port
from harness.process import Process
from harness.records import produce
from harness.registry import Registry
from harness.weir import weir_binary

USER = 65532
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
NAME = f"weir-{VERSION}-linux-{os.uname().machine}"

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("dpkg-query"),
    reason="needs root and Debian's tools",
)


@dataclass(frozen=True)
class Container:
    storage: Path

    def buildah(self, *arguments: str | Path) -> list[str | Path]:
        places = (f"--root={self.storage}/root", f"--runroot={self.storage}/run")
        return ["buildah", "--storage-driver=vfs", *places, *arguments]

    def output(self, *arguments: str | Path) -> str:
        return subprocess.check_output(self.buildah(*arguments), text=True).strip()

    def weir(self, *arguments: str, options: tuple[str, ...] = ()) -> list[str | Path]:
        return self.buildah("run", "--isolation=chroot", *options, "weir", "weir", *arguments)


@pytest.fixture(scope="module")
def dist(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("dist")
    env = os.environ | {"WEIR_BIN": str(weir_binary())}
    subprocess.run([ROOT / "scripts/release", folder], env=env, check=True)
    return folder


@pytest.fixture(scope="module")
def container(tmp_path_factory: pytest.TempPathFactory, dist: Path) -> Iterator[Container]:
    made = Container(tmp_path_factory.mktemp("storage"))
    made.output("from", "--quiet", "--name=weir", f"docker-archive:{dist}/{NAME}-image.tar")
    yield made
    made.output("rm", "--all")
    made.output("rmi", "--all")


def test_each_file_has_a_checksum(dist: Path) -> None:
    report = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=dist, text=True)
    files = {f"{NAME}.tar.gz", f"{NAME}-image.tar", f"{NAME}.cdx.json", f"weir-{VERSION}.tgz"}
    assert set(report.splitlines()) == {f"{file}: OK" for file in files}
    assert {file.name for file in dist.iterdir()} == files | {"SHA256SUMS"}


def test_the_packed_chart_is_whole_and_names_the_image(dist: Path, container: Container) -> None:
    values = {"monitoring": {"enabled": True}}
    resources = render_chart(values, chart=dist / f"weir-{VERSION}.tgz")
    assert resources == render_chart(values)
    (gateway,) = of_kind(resources, "StatefulSet")
    image = gateway["spec"]["template"]["spec"]["containers"][0]["image"]
    assert container.output("images", "--format={{.Name}}:{{.Tag}}").endswith(f"/{image}")


def test_the_bill_of_materials_has_what_is_shipped(dist: Path) -> None:
    bill = json.loads((dist / f"{NAME}.cdx.json").read_text())
    assert bill["metadata"]["component"]["purl"] == f"pkg:cargo/weir-proxy@{VERSION}"
    names = {component["name"] for component in bill["components"]}
    assert {"rdkafka-sys", "weir-sql", "libc6"} <= names
    assert any(name.startswith("libssl") for name in names)
    assert not {"cpu-time", "windows-sys", "serde_derive"} & names


def test_the_archive_and_the_image_have_the_licences_of_all_that_is_linked(
    dist: Path, container: Container
) -> None:
    unpack = ["tar", "-xzOf", f"{NAME}.tar.gz", f"{NAME}/THIRD-PARTY-LICENSES"]
    text = subprocess.check_output(unpack, cwd=dist, encoding="utf-8")
    in_image = Path(container.output("mount", "weir")) / "usr/share/doc/weir/THIRD-PARTY-LICENSES"
    assert in_image.read_text(encoding="utf-8") == text

    bill = json.loads((dist / f"{NAME}.cdx.json").read_text())
    crates = [part for part in bill["components"] if part["purl"].startswith("pkg:cargo/")]
    unnamed = {it["name"] for it in crates if f"\n{it['name']} {it['version']} (" not in text}
    assert unnamed == {"weir-sql"}
    for bundled in ("librdkafka/LICENSE", "librdkafka/LICENSE.lz4", "curl/COPYING", "zstd/LICENSE"):
        assert f"({bundled})" in text
    for words in ("Magnus Edenhill", "Yann Collet", "Daniel Stenberg", "Daan Leijen", "OpenSSL 3"):
        assert words in text
    assert "\ncpu-time " not in text


def test_it_holds_no_other_program_and_its_user_owns_only_two_folders(container: Container) -> None:
    config = json.loads(container.output("inspect", "weir"))["OCIv1"]["config"]
    assert (config["User"], config["Entrypoint"]) == (f"{USER}:{USER}", ["weir"])
    root = Path(container.output("mount", "weir"))
    files = {str(path.relative_to(root)): path for path in root.rglob("*")}
    assert [name for name in files if "bin/" in name] == ["usr/bin/weir"]
    owned = {name for name, path in files.items() if path.lstat().st_uid == USER}
    assert owned == {"tmp", "var/lib/weir"}
    assert "BEGIN CERTIFICATE" in files["etc/ssl/certs/ca-certificates.crt"].read_text()
    assert "Version: " in files["var/lib/dpkg/status.d/libc6"].read_text()


def test_the_demo_runs_in_it(container: Container) -> None:
    assert "*****" in subprocess.check_output(container.weir("demo"), text=True)


def test_it_serves_as_its_own_user(container: Container, tmp_path: Path) -> None:
    port, admin = free_listener_port(), free_port()
    with Cluster(tmp_path / "kafka", broker_ids=[1]) as kafka, Registry() as registry:
        schema_id = registry.register("orders-value", orders.SCHEMA)
        kafka.create_topic("orders")
        (tmp_path / "config").mkdir(mode=0o755)
        # By name, to show that the image can resolve one.
        (tmp_path / "config/proxy.toml").write_text(
            f'kafka.bootstrap_servers = "localhost:{kafka.ports[1]}"\n'
            f'registry.url = "http://localhost:{registry.port}"\n{orders.pipeline("orders")}'
        )
        flags = (f"--listen={HOST}:{port}", f"--admin={HOST}:{admin}")
        mount = (f"--volume={tmp_path}/config:/etc/weir:ro",)
        process = Process(container.weir("run", *flags, options=mount), tmp_path / "weir.log")
        try:
            process.until(lambda: web.request(admin, "/readyz")[0] == 200, "weir to be ready")
            placed = orders.generate(200)
            produce(f"{HOST}:{port}", "orders", orders.records(placed, schema_id))
            assert kafka.read("orders") == orders.expected(placed, schema_id)
            journal = Path(container.output("mount", "weir")) / "var/lib/weir/journal"
            assert journal.stat().st_uid == USER
            # Compose's health check.
            subprocess.run(container.weir("status", flags[1], options=mount), check=True)
        finally:
            process.terminate()
            process.wait()
