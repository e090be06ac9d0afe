"""The dashboard and the operator's resources, held against their makers' Go types."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest

from harness.kubernetes import DEPLOY, of_kind, render

KINDS = ["Dashboard", "PodMonitor", "PrometheusRule"]


def document(kind: str) -> Any:
    resources = render(DEPLOY / "monitoring")
    if kind == "Dashboard":
        return json.loads(of_kind(resources, "ConfigMap")[0]["data"]["weir.json"])
    return of_kind(resources, kind)[0]


def objections(kind: str, content: Any) -> str:
    command = ["go", "-C", str(Path(__file__).with_name("types")), "run", ".", kind]
    done = subprocess.run(command, input=json.dumps(content), capture_output=True, text=True)
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize("kind", KINDS)
def test_it_fits_its_type(kind: str) -> None:
    assert objections(kind, document(kind)) == ""


@pytest.mark.parametrize(
    ("kind", "field"), list(zip(KINDS, ["legendFormat", "relabelings", "annotations"], strict=True))
)
def test_a_misspelt_field_would_not(kind: str, field: str) -> None:
    misspelt = json.dumps(document(kind)).replace(f'"{field}"', '"misspelt"')
    assert "misspelt" in objections(kind, json.loads(misspelt))
