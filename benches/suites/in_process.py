"""The rows of benches/pipeline.rs, which needs no broker."""

import json
import subprocess
from collections.abc import Iterator

from benches.results import Row, Series
from benches.rig import Rig
from harness.paths import ROOT


def measure(rig: Rig) -> Iterator[Row]:
    """Pipelines from batch to batch, against the same job on a library's values"""
    command = ["cargo", "bench", "--locked", "--bench", "pipeline", "--", "--json"]
    if rig.size.scale < 1:
        command.append("--quick")
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    for found in map(json.loads, printed.splitlines()):
        yield Row(
            found["work"],
            found["unit"],
            Series("weir", found["weir"]),
            Series(found["baseline"], found["theirs"]) if found.get("theirs") else None,
            inverse=not found.get("growth"),
            at_least=found.get("at_least"),
            at_most=found.get("at_most"),
            headline=found.get("headline"),
            table="growth" if found.get("growth") else None,
        )
