"""Command lines for Java programs that run on Apache Kafka's jars."""

import subprocess
from pathlib import Path

from harness.paths import fetched
from harness.wait import TIMEOUT

KAFKA_VERSION = "4.4.0"
OLD_KAFKA_VERSION = "3.9.2"

# A quick start and a small footprint matter more here than peak speed.
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def kafka_classpath(version: str = KAFKA_VERSION) -> str:
    return f"{fetched('kafka-jars', version)}/*"


def java_command(main: str | Path, *arguments: str, version: str = KAFKA_VERSION) -> list[str]:
    """`main` is a class in Kafka's jars, or a program in one source file."""
    classpath = kafka_classpath(version)
    return [*JAVA, *kafka_options(version), "-cp", classpath, str(main), *arguments]


def kafka_options(version: str) -> list[str]:
    """For a JVM whose class path begins with `kafka_classpath`."""
    options = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    if version == KAFKA_VERSION:
        # A remark on the archive would go to standard output, which the tests read.
        options += [f"-XX:SharedArchiveFile={fetched('kafka-classes')}", "-Xlog:cds*=off"]
    return options


def tool(bootstrap: str, name: str, arguments: str = "", stdin: str = "", command: str = "") -> str:
    """Runs a tool of Kafka's to success, and returns its output. `command` follows the address."""
    words = f"{arguments} --bootstrap-server {bootstrap} {command}".split()
    line = java_command(f"org.apache.kafka.tools.{name}", *words)
    return subprocess.check_output(line, input=stdin, text=True, timeout=TIMEOUT)
