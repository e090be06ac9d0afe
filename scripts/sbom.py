"""Usage: sbom.py SYSTEM

Prints a CycloneDX bill of materials: the crates in weir's binary on this platform, and the Debian
packages of the image whose files deploy/image/assemble has put in the folder SYSTEM.
"""

import json
import platform
import subprocess
import sys
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import quote

ROOT = Path(__file__).resolve().parent.parent

Component = dict[str, object]


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def library(name: str, version: str, kind: str, qualifiers: str = "") -> Component:
    purl = f"pkg:{kind}/{name}@{quote(version, safe=':')}{qualifiers}"
    return {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl}


def crates() -> list[Component]:
    """weir's own crate, and then the others."""
    options = ("--edges=normal,no-proc-macro", "--prefix=none", "--format={p}|{l}|")
    found = {}
    for line in output("cargo", "tree", "--locked", "--package=weir-proxy", *options).splitlines():
        package, licence, _ = line.split("|")
        name, version, *_ = package.split()
        # Older crates write a choice of licences with a slash.
        expression = " OR ".join(part.strip() for part in licence.split("/"))
        component = library(name, version.removeprefix("v"), "cargo")
        found[name, version] = component | {"licenses": [{"expression": expression}]}
    own, *others = found.values()
    return [own, *sorted(others, key=lambda component: str(component["purl"]))]


def packages(system: Path) -> list[Component]:
    statuses = [file.read_text() for file in sorted(system.glob("var/lib/dpkg/status.d/*"))]
    # Unless the image has OpenSSL as a library, scripts/package has linked it into the binary.
    if not any(system.rglob("libssl.so*")):
        statuses.append(output("dpkg-query", "--status", "libssl-dev"))
    kind = f"deb/{platform.freedesktop_os_release()['ID']}"
    return [
        library(fields["Package"], fields["Version"], kind, f"?arch={fields['Architecture']}")
        for fields in map(HeaderParser().parsestr, statuses)
    ]


def main() -> None:
    own, *others = crates()
    bill = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": own | {"type": "application"}},
        "components": others + packages(Path(sys.argv[1])),
    }
    print(json.dumps(bill, indent=2))


if __name__ == "__main__":
    main()
