"""A real Vault server in development mode, with the transit engine."""

import http.client
import json
import re
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from harness import web
from harness.paths import fetched
from harness.ports import HOST, free_range
from harness.process import Process
from harness.wait import TIMEOUT

ROOT_TOKEN = "root-of-the-test"


class Vault:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # It also takes the next port, for its cluster.
        self.port = free_range(2)[0]

    def __enter__(self) -> Self:
        command: list[str | Path] = [fetched("conda-tools", "vault") / "vault", "server", "-dev"]
        command += ["-dev-no-store-token", f"-dev-root-token-id={ROOT_TOKEN}"]
        command += [f"-dev-listen-address={HOST}:{self.port}"]
        self._process = Process(command, self._directory / "vault.log")
        printed = self._process.until(
            lambda: re.search(r"Unseal Key: (\S+)\n", self._process.log()), "Vault to start"
        )
        self._unseal_key = printed[1]
        self._await_health()
        self.post("sys/mounts/transit", type="transit")
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def post(self, path: str, /, **body: Any) -> Any:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=TIMEOUT)) as connection:
            connection.request(
                "POST", f"/v1/{path}", json.dumps(body), {"X-Vault-Token": ROOT_TOKEN}
            )
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status < 300, text
        return json.loads(text or "null")

    def new_key(self) -> str:
        name = f"key-{uuid.uuid4()}"
        self.post(f"transit/keys/{name}")
        return name

    def token_for(self, key: str) -> str:
        """With no more rights than docs/encryption.md asks for."""
        paths = (f"transit/datakey/plaintext/{key}", f"transit/decrypt/{key}")
        policy = "".join(f'path "{path}" {{ capabilities = ["update"] }}\n' for path in paths)
        self.post(f"sys/policies/acl/{key}", policy=policy)
        made = self.post("auth/token/create", policies=[key], no_default_policy=True)
        return str(made["auth"]["client_token"])

    def source(self, key: str, token: str | None = None, extra: str = "") -> str:
        """The line for a `[keys.NAME]` table. `extra` adds keys, each after a comma."""
        url, token = f"http://{HOST}:{self.port}", token or self.token_for(key)
        return f'vault = {{ url = "{url}", key = "{key}", token = "{token}"{extra} }}'

    def seal(self) -> None:
        self.post("sys/seal")

    def unseal(self) -> None:
        self.post("sys/unseal", key=self._unseal_key)
        self._await_health()

    def _await_health(self) -> None:
        self._process.until(
            lambda: web.request(self.port, "/v1/sys/health")[0] == 200, "Vault to be active"
        )
