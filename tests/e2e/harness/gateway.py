"""The names and the Secrets of the gateway in deploy/."""

import ssl
import subprocess
from pathlib import Path

from harness.kubernetes import NAMESPACE
from harness.raw_client import Connection

REPLICAS = ["weir-gateway-0", "weir-gateway-1"]
# What docs/deployment.md asks of the gateway's certificate.
NAMES = [
    f"weir-gateway.{NAMESPACE}.svc",
    f"*.weir-gateway-replicas.{NAMESPACE}.svc",
    *(f"*.{replica}.kafka.example.com" for replica in REPLICAS),
]


class Certificate:
    """One self-signed certificate, which serves the gateway and its clients."""

    def __init__(self, folder: Path) -> None:
        names = ",".join(f"DNS:{name}" for name in NAMES)
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop"
            " -keyout tls.key -out tls.crt -addext basicConstraints=CA:FALSE"
            f" -addext subjectAltName={names},IP:127.0.0.1"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        self.file = folder / "tls.crt"
        self._context = ssl.create_default_context(cafile=self.file)
        self._context.load_cert_chain(self.file, folder / "tls.key")
        files = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key")}
        self.secrets = {
            "weir-gateway-tls": files,
            "weir-gateway": {"clients-ca.crt": files["tls.crt"]},
        }

    def connect(self, port: int, name: str) -> Connection:
        """Dials loopback as if `name` led there."""
        connection = Connection(port)
        connection.socket = self._context.wrap_socket(connection.socket, server_hostname=name)
        return connection
