"""An OAuth server that gives signed tokens for client credentials."""

import base64
import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

from harness.ports import HOST, free_port

_KEY_PARAMETERS: Any = {"kid": "only", "alg": "RS256", "use": "sig"}


class Issuer:
    """Starts and stops as a context manager. A client's id becomes its token's subject.

    `issued` counts the tokens of each client, and `lifetimes` can shorten them (seconds).
    """

    def __init__(self, directory: Path, secret: str) -> None:
        self._key = RSAKey.generate_key(2048, _KEY_PARAMETERS)
        self.keys_file = directory / "jwks.json"
        self.keys_file.write_text(json.dumps(KeySet([self._key]).as_dict(private=False)))
        self.issued: Counter[str] = Counter()
        self.lifetimes: dict[str, int] = {}
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                login = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
                client, given = login.split(":", 1)
                answer = issuer._grant(client) if given == secret else {"error": "invalid_client"}
                self.send_response(200 if given == secret else 401)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer((HOST, free_port()), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}/token"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def token(self, subject: str, forged: bool = False, **more: str) -> str:
        now = int(time.time())
        expires = now + self.lifetimes.get(subject, 3600)
        claims = {"sub": subject, "aud": "kafka", "iss": "test", "iat": now, "exp": expires}
        key = RSAKey.generate_key(2048, _KEY_PARAMETERS) if forged else self._key
        return jwt.encode({"alg": "RS256", "kid": "only"}, claims | more, key)

    def _grant(self, client: str) -> dict[str, Any]:
        self.issued[client] += 1
        return {"access_token": self.token(client), "expires_in": self.lifetimes.get(client, 3600)}
