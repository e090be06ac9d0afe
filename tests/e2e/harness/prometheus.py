"""A real Prometheus that scrapes weirs and evaluates the rules in deploy/monitoring."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from harness import web
from harness.kubernetes import DEPLOY, NAMESPACE
from harness.paths import fetched
from harness.ports import HOST, free_port
from harness.process import Process

MONITORING = DEPLOY / "monitoring"
RULE_FILE = "weir.rules.yaml"


def write_rules(folder: Path) -> None:
    """With the command that docs/deployment.md gives."""
    plain = subprocess.check_output(["sed", "1,/^spec:/d", MONITORING / "alerts.yaml"])
    (folder / RULE_FILE).write_bytes(plain)


def promtool(*arguments: str | Path, stdin: str = "") -> None:
    command = [fetched("prometheus-tools") / "promtool", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    """Starts and stops as a context manager. Targets are labelled as the PodMonitor does it."""

    def __init__(self, folder: Path, admin_ports: Sequence[int]) -> None:
        self._folder, self._port = folder, free_port()
        targets = {
            "targets": [f"{HOST}:{port}" for port in admin_ports],
            "labels": {"namespace": NAMESPACE, "pod": "shop-0"},
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [RULE_FILE],
            "scrape_configs": [{"job_name": "weir", "static_configs": [targets]}],
        }
        write_rules(folder)
        (folder / "prometheus.yml").write_text(json.dumps(config))

    def __enter__(self) -> Self:
        command = [
            str(fetched("prometheus-tools") / "prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{self._port}",
        ]
        self._process = Process(command, self._folder / "prometheus.log")
        self._process.until(lambda: web.request(self._port, "/-/ready")[0] == 200, "Prometheus")
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def query(self, expression: str) -> list[dict[str, Any]]:
        """The series that have a number now."""
        found = self._get("query", query=expression)["result"]
        return [series for series in found if series["value"][1] != "NaN"]

    def rules(self) -> dict[str, dict[str, Any]]:
        groups = self._get("rules")["groups"]
        return {rule["name"]: rule for group in groups for rule in group["rules"]}

    def _get(self, route: str, **parameters: str) -> Any:
        status, text = web.request(self._port, f"/api/v1/{route}?{urlencode(parameters)}")
        assert status == 200, f"{parameters}: {text}"
        return json.loads(text)["data"]
