"""The part of Confluent's schema registry API that readers use, with faults on demand."""

import hashlib
import json
import math
import socket
import threading
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from harness.ports import HOST, free_port

Answer = tuple[int, Any]


class Registry:
    """Starts and stops as a context manager. Schemas survive `stop` and `start`.

    `requests` counts requests by path. Set `delay` (seconds) to slow every answer, and `status`
    to answer everything with that HTTP error. With `lag`, a new id is not found for that many
    seconds.
    """

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.requests: Counter[str] = Counter()
        self.delay = 0.0
        self.lag = 0.0
        self._hidden_until: dict[int, float] = {}
        self.status: int | None = None
        self._schemas: list[dict[str, Any]] = []
        self._subjects: dict[str, list[int]] = {}
        self._lock = threading.Lock()
        self._server: _Server | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._server = _Server(self)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        """Closes the port and every open connection."""
        if self._server is not None:
            self._server.close()
            self._server = None

    def register(
        self,
        subject: str,
        schema: Any,
        references: Sequence[Mapping[str, Any]] = (),
        schema_type: str = "AVRO",
    ) -> int:
        """Takes a schema as text or as JSON data, and returns its id. Ids count from 1."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        entry = {"schema": text, "schemaType": schema_type, "references": list(references)}
        digest = hashlib.sha256(json.dumps(entry).encode()).digest()
        entry["guid"] = str(uuid.UUID(bytes=digest[:16]))
        with self._lock:
            if entry not in self._schemas:
                self._schemas.append(entry)
                self._hidden_until[len(self._schemas)] = time.monotonic() + self.lag
            schema_id = self._schemas.index(entry) + 1
            versions = self._subjects.setdefault(subject, [])
            if schema_id not in versions:
                versions.append(schema_id)
        return schema_id

    def guid(self, schema_id: int) -> uuid.UUID:
        return uuid.UUID(self._schemas[schema_id - 1]["guid"])

    def answer(self, path: str, body: Any) -> Answer:
        with self._lock:
            self.requests[path] += 1
        time.sleep(self.delay)
        if self.status is not None:
            return _error(self.status * 100 + 1, "injected failure")
        with self._lock:
            return self._route([unquote(part) for part in path.strip("/").split("/")], body)

    def _route(self, parts: list[str], body: Any) -> Answer:
        match parts:
            case ["schemas", "ids", number, *rest]:
                known = time.monotonic() >= self._hidden_until.get(int(number), math.inf)
                return self._describe(int(number), rest) if known else _NO_SCHEMA
            case ["schemas", "guids", guid, *rest]:
                ids = [n for n, entry in enumerate(self._schemas, 1) if entry["guid"] == guid]
                return self._describe(ids[0], rest) if ids else _NO_SCHEMA
            case ["subjects"]:
                return 200, list(self._subjects)
            case ["subjects", subject, *_] if subject not in self._subjects:
                return _error(40401, "Subject not found")
            case ["subjects", subject] if body is not None:
                for version, schema_id in enumerate(self._subjects[subject], 1):
                    if self._schemas[schema_id - 1]["schema"] == body["schema"]:
                        return self._version(subject, version)
                return _NO_SCHEMA
            case ["subjects", subject, "versions"] if body is None:
                return 200, list(range(1, len(self._subjects[subject]) + 1))
            case ["subjects", subject, "versions", "latest" | "-1"]:
                return self._version(subject, len(self._subjects[subject]))
            case ["subjects", subject, "versions", number] if number.isdigit():
                return self._version(subject, int(number))
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _describe(self, schema_id: int, rest: list[str]) -> Answer:
        uses = [
            {"subject": subject, "version": ids.index(schema_id) + 1}
            for subject, ids in self._subjects.items()
            if schema_id in ids
        ]
        match rest:
            case ["subjects"]:
                return 200, [use["subject"] for use in uses]
            case ["versions"]:
                return 200, uses
            case ["ids"]:
                return 200, [{"context": ".", "id": schema_id}]
        return 200, self._schemas[schema_id - 1]

    def _version(self, subject: str, version: int) -> Answer:
        if not 1 <= version <= len(self._subjects[subject]):
            return _error(40402, "Version not found")
        schema_id = self._subjects[subject][version - 1]
        place = {"subject": subject, "version": version, "id": schema_id}
        return 200, place | self._schemas[schema_id - 1]


def _error(code: int, message: str) -> Answer:
    return code // 100, {"error_code": code, "message": message}


_NO_SCHEMA = _error(40403, "Schema not found")


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, registry: Registry) -> None:
        super().__init__((HOST, registry.port), _Handler)
        self.registry = registry
        self._connections: list[socket.socket] = []

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.append(request)
        super().process_request(request, client_address)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # Tests kill weir in mid-request.
            super().handle()

    def do_GET(self) -> None:
        self._reply(None)

    def do_POST(self) -> None:
        self._reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def log_message(self, *_: object) -> None:
        """Keeps the access log out of the tests' output."""

    def _reply(self, body: Any) -> None:
        status, answer = self.server.registry.answer(urlsplit(self.path).path, body)
        payload = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)
