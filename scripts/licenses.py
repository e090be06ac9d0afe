"""Usage: licenses.py

Prints the licences and notices of what is linked into weir's binary on this platform: the crates,
the C libraries that they bundle, Rust's standard library and OpenSSL. Each text stands once.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent

LICENCE = re.compile(r"(^|/)((un)?licen[cs]e|copying|copyright|notice)", re.IGNORECASE)
NOT_LINKED = re.compile(r"(^|/)(\.github|assets|contrib|debian|packaging)/|\.rs$")
# deny.toml allows no GPL, so whatever offers it has another licence too, which weir takes.
GPL = re.compile(r"GPL|^zstd/COPYING$")

Package = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def linked_crates() -> list[Package]:
    """The crates that weir's own depend on, but not for tests, builds or macros."""
    host = output("rustc", "--print", "host-tuple").strip()
    options = ("--locked", "--format-version=1", f"--filter-platform={host}")
    metadata = json.loads(output("cargo", "metadata", *options))
    packages = {package["id"]: package for package in metadata["packages"]}
    dependencies = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    linked, pending = set(), [metadata["resolve"]["root"]]
    while pending:
        crate = pending.pop()
        is_macro = any("proc-macro" in target["kind"] for target in packages[crate]["targets"])
        if crate not in linked and not is_macro:
            linked.add(crate)
            for edge in dependencies[crate]:
                if any(use["kind"] is None for use in edge["dep_kinds"]):
                    pending.append(edge["pkg"])
    return [package for key, package in packages.items() if key in linked and package["source"]]


def texts(crate: Package) -> dict[str, str]:
    """A crate's licence files by their paths, or else what its manifest says."""
    folder = Path(crate["manifest_path"]).parent
    paths = sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
    found = {
        path: (folder / path).read_text(encoding="utf-8", errors="replace")
        for path in paths
        if LICENCE.search(path) and not NOT_LINKED.search(path) and not GPL.search(path)
    }
    authors = ", ".join(crate["authors"]) or f"the authors of {crate['repository']}"
    declared = f"By {authors}, under the standard terms of {crate['license']}."
    return found or {"no licence file": declared}


def main() -> None:
    users: dict[str, list[str]] = defaultdict(list)
    users[(ROOT / "LICENSE").read_text().strip()] += ["Rust's standard library", "OpenSSL 3"]
    for crate in linked_crates():
        for path, text in texts(crate).items():
            users[text.strip()].append(f"{crate['name']} {crate['version']} ({path})")
    sections = ["weir's binary includes the software below. Each text follows what it covers."]
    for text, names in users.items():
        sections.append("\n".join(["=" * 80, *names, "-" * 80, text]))
    sys.stdout.buffer.write(("\n\n".join(sections) + "\n").encode())


if __name__ == "__main__":
    main()
