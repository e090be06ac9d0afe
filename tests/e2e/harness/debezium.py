"""A real PostgreSQL, and a Kafka Connect worker that runs Debezium's connectors on it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import web
from harness.java import JAVA
from harness.paths import fetched
from harness.ports import HOST, free_port
from harness.process import Process
from harness.wait import TIMEOUT

_USER = "weir"


def _program(name: str) -> str:
    """Debian keeps the server's programs out of PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(installed[-1]) if installed else name


@dataclass(frozen=True)
class Database:
    port: int

    def run(self, sql: str) -> str:
        """Returns what the statements select, with a line for each row."""
        login = ["--host", HOST, "--port", str(self.port), "--username", _USER, "postgres"]
        options = ["--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
        command = [_program("psql"), *options, *login]
        return subprocess.check_output(command, input=sql, text=True, timeout=TIMEOUT)

    def rows(self, table: str) -> list[dict[str, Any]]:
        """The rows of a table by `id`. There are none until it exists."""
        if not self.run(f"SELECT to_regclass('{table}')").strip():
            return []
        select = f"SET timezone = UTC; SELECT to_jsonb(it) FROM {table} it ORDER BY id"
        return [json.loads(line) for line in self.run(select).splitlines()]

    def is_ready(self) -> bool:
        command = [_program("pg_isready"), "--quiet", "--host", HOST, "--port", str(self.port)]
        return subprocess.run(command, check=False).returncode == 0


@contextmanager
def postgres() -> Iterator[Database]:
    # PostgreSQL refuses to run as root, and nobody else may enter root's pytest folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="weir-test-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        create = [_program("initdb"), "--no-sync", "--auth=trust", f"--username={_USER}", "data"]
        subprocess.run(create, cwd=folder, user=user, check=True, capture_output=True)
        database = Database(free_port())
        settings = {
            "listen_addresses": HOST,
            "port": database.port,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "fsync": "off",
        }
        options = [f"--{key}={value}" for key, value in settings.items()]
        server = Process(
            [_program("postgres"), "-D", "data", *options], Path(folder, "log"), user=user
        )
        try:
            server.until(database.is_ready, "PostgreSQL to start")
            yield database
        finally:
            # A kill would leave its child processes behind.
            server.send_signal(signal.SIGQUIT)
            server.wait()


def connector(database: Database, name: str, converter: Mapping[str, str]) -> dict[str, str]:
    """Captures every table to `<name>.public.<table>`, with one converter for keys and values."""
    slot = name.replace("-", "_")
    return {
        "name": name,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": HOST,
        "database.port": str(database.port),
        "database.user": _USER,
        "database.dbname": "postgres",
        "plugin.name": "pgoutput",
        "slot.name": slot,
        "publication.name": slot,
        "topic.prefix": name,
        "schema.name.adjustment.mode": "avro",
        **_converters(converter),
    }


def sink(
    database: Database, topic: str, table: str, converter: Mapping[str, str]
) -> dict[str, str]:
    """Keeps a table equal to what a topic's events say. The sink makes the table itself."""
    return {
        "name": table,
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "connection.url": f"jdbc:postgresql://{HOST}:{database.port}/postgres",
        "connection.username": _USER,
        "connection.password": "unused",
        "connection.pool.min_size": "1",
        "connection.pool.max_size": "2",
        "connection.pool.acquire_increment": "1",
        "topics": topic,
        "collection.name.format": table,
        "insert.mode": "upsert",
        "delete.enabled": "true",
        "primary.key.mode": "record_key",
        "schema.evolution": "basic",
        **_converters(converter),
    }


def _converters(converter: Mapping[str, str]) -> dict[str, str]:
    return {
        f"{part}.converter{key}": it for part in ("key", "value") for key, it in converter.items()
    }


JSON = {"": "org.apache.kafka.connect.json.JsonConverter"}


def avro(apicurio_url: str) -> dict[str, str]:
    """Apicurio's converter, set to write Confluent's framing."""
    settings = {
        "url": apicurio_url.replace("ccompat/v6", "registry/v2"),
        "auto-register": "true",
        "dereference-schema": "true",
        "headers.enabled": "false",
        "id-handler": "io.apicurio.registry.serde.Legacy4ByteIdHandler",
        "use-id": "contentId",
    }
    converter = {"": "io.apicurio.registry.utils.converter.AvroConverter"}
    return converter | {f".apicurio.registry.{key}": value for key, value in settings.items()}


@dataclass(frozen=True)
class Worker:
    process: Process
    port: int

    def failure(self, name: str) -> str:
        """The stack trace of a connector's task, if that has failed."""
        status, text = web.request(self.port, f"/connectors/{name}/status")
        tasks = json.loads(text)["tasks"] if status == 200 else []
        return "".join(task.get("trace", "") for task in tasks)


@contextmanager
def connect(folder: Path, bootstrap: str, connectors: list[dict[str, str]]) -> Iterator[Worker]:
    """A standalone worker whose producers have their default settings."""
    port = free_port()
    worker = {
        "bootstrap.servers": bootstrap,
        "listeners": f"http://{HOST}:{port}",
        "offset.storage.file.filename": "offsets",
        "key.converter": JSON[""],
        "value.converter": JSON[""],
        "plugin.discovery": "service_load",
    }
    files = []
    for number, properties in enumerate([worker, *connectors]):
        files.append(folder / f"{number}.properties")
        files[-1].write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    classpath = ["-cp", f"{fetched('debezium-jars')}/*"]
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    process = Process([*JAVA, *classpath, main, *files], folder / "connect.log")
    try:
        yield Worker(process, port)
    finally:
        process.kill()
