"""`weir demo`: the first thing that a newcomer runs."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from harness.cluster import Cluster
from harness.paths import ROOT
from harness.process import Process
from harness.wait import TIMEOUT
from harness.weir import weir_binary

SHIPPED_CONFIG = ROOT / "proxy.toml"


def succeed(*command: str | Path, cwd: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=2 * TIMEOUT
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_shows_a_filter_and_a_mask(output: str) -> None:
    before = re.findall(r"\b\d{12}(\d{4})\b", output)
    after = re.findall(r"\*{12}(\d{4})\b", output)
    assert 0 < len(after) < len(before), output
    assert set(after) <= set(before), output


@pytest.mark.smoke
def test_the_demo_needs_nothing_and_leaves_nothing(tmp_path: Path) -> None:
    output = succeed(weir_binary(), "demo", cwd=tmp_path, env={"PATH": ""})

    assert_shows_a_filter_and_a_mask(output)
    assert "embedded" in output
    assert not re.search(r"\b(ERROR|WARN)\b", output), output
    assert not list(tmp_path.iterdir())


def test_the_demo_needs_neither_the_cloud_nor_the_registry_of_its_config(tmp_path: Path) -> None:
    shipped = SHIPPED_CONFIG.read_text()
    (tmp_path / "proxy.toml").write_text(
        'kafka = { tls = {}, sasl = { mechanism = "AWS_MSK_IAM" } }\n[registry.glue]\n'
        '[[listener]]\nname = "app"\nauth = "proxy"\n' + shipped[shipped.index("[[pipeline]]") :]
    )

    output = succeed(weir_binary(), "demo", "-c", "proxy.toml", cwd=tmp_path, env={"PATH": ""})

    assert_shows_a_filter_and_a_mask(output)


def test_the_demo_runs_twice_on_a_cluster_and_keeps_to_its_own_topics(
    cluster: Cluster, topic: str, tmp_path: Path
) -> None:
    # The config names a topic, which on a real cluster is somebody's data.
    config, shipped = tmp_path / "proxy.toml", SHIPPED_CONFIG.read_text()
    config.write_text(shipped.replace('topics = ["orders"', f'topics = ["{topic}"'))
    assert topic in config.read_text()
    flags = ("-c", str(config), "--bootstrap-servers", cluster.bootstrap)

    for _ in range(2):
        output = succeed(weir_binary(), "demo", *flags, cwd=tmp_path)
        assert_shows_a_filter_and_a_mask(output)
        assert "embedded" not in output

    assert cluster.read(topic) == []


def test_the_demo_runs_on_the_broker_that_make_starts(tmp_path: Path) -> None:
    demo = (weir_binary(), "demo", "-c", SHIPPED_CONFIG)
    env = os.environ | {"TMPDIR": str(tmp_path)}

    output = succeed(ROOT / "scripts/with-broker", *demo, cwd=tmp_path, env=env)

    assert_shows_a_filter_and_a_mask(output)
    assert re.search(r"country \w\w, window_start \S+ window_end \S+ n \d, total \d", output), (
        output
    )
    assert "embedded" not in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_a_demo_left_running_serves_the_kcat_line_that_it_prints(
    tmp_path: Path, ending: signal.Signals
) -> None:
    demo = Process([weir_binary(), "demo", "--keep-running"], tmp_path / "log")
    try:
        line = demo.until(lambda: re.search(r"(kcat -.*)\n", demo.log()), "a kcat line")
        read = subprocess.check_output([*shlex.split(line[1]), "-e"], timeout=TIMEOUT)
        os.kill(demo.pid, ending)
        assert demo.wait() == 0
    finally:
        demo.kill()

    assert re.search(rb"\*{12}\d{4}", read)
    assert not re.search(rb"\d{16}", read)
