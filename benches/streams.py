"""The Java programs in jvm/: Kafka Streams' side of each comparison, and a loader."""

import functools
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benches.rig import Rig
from benches.workloads import AVRO_FILE
from harness.java import KAFKA_VERSION, kafka_classpath
from harness.paths import fetched
from harness.process import Process

STREAMS = f"Kafka Streams {KAFKA_VERSION.removesuffix('.0')}"
# The compiler needs about this many records to finish with Kafka Streams.
WARM_UP = 3_000_000
# Seconds, for work of any scale.
PATIENCE = 900


def java(rig: Rig, main: str, *arguments: object) -> list[str]:
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    options = ["-Xmx1g", "-XX:+UseParallelGC", quiet, "-cp", _compiled(rig.folder / "classes")]
    return ["java", *options, main, *map(str, arguments)]


@contextmanager
def application(rig: Rig, main: str, source: str, sink: str, *more: object) -> Iterator[Process]:
    command = java(rig, main, rig.broker, AVRO_FILE, source, sink, *more)
    process = Process(command, rig.new_folder("streams") / "streams.log")
    try:
        yield process
    finally:
        process.kill()


@functools.cache
def _compiled(classes: Path) -> str:
    classpath = f"{classes}:{kafka_classpath()}:{fetched('avro-jars')}/*"
    sources = Path(__file__).with_name("jvm").glob("*.java")
    subprocess.run(["javac", "-proc:none", "-cp", classpath, "-d", classes, *sources], check=True)
    return classpath
