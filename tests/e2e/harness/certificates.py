"""A certificate authority for tests."""

import datetime
import ipaddress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from harness.ports import HOST

_DAY = datetime.timedelta(days=1)


@dataclass(frozen=True)
class Identity:
    cert_file: Path
    key_file: Path
    both_file: Path
    """The key and then the certificate, as Java wants them."""
    serial: int

    @property
    def toml(self) -> str:
        return f'cert_file = "{self.cert_file}", key_file = "{self.key_file}"'


class Authority:
    def __init__(self, directory: Path, name: str = "authority") -> None:
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        own = self._draft(self._name, self._key, _DAY)
        own = own.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        self.ca_file = directory / f"{name}.crt"
        self.ca_file.write_bytes(own.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM))

    @property
    def toml(self) -> str:
        return f'ca_file = "{self.ca_file}"'

    def issue(self, subject: str, *hosts: str, expired: bool = False) -> Identity:
        """A certificate for `hosts`, by default for the loopback address."""
        key = ec.generate_private_key(ec.SECP256R1())
        draft = self._draft(x509.Name.from_rfc4514_string(subject), key, -_DAY if expired else _DAY)
        names: list[x509.GeneralName] = [x509.DNSName(host) for host in hosts]
        names = names or [x509.IPAddress(ipaddress.ip_address(HOST))]
        draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
        signed = draft.sign(self._key, hashes.SHA256())
        cert_pem = signed.public_bytes(Encoding.PEM)
        key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        stem = self._directory / f"{signed.serial_number:x}"
        files = [stem.with_suffix(suffix) for suffix in (".crt", ".key", ".pem")]
        for file, contents in zip(files, (cert_pem, key_pem, key_pem + cert_pem), strict=True):
            file.write_bytes(contents)
        return Identity(files[0], files[1], files[2], signed.serial_number)

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, lasts: datetime.timedelta
    ) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        serial = x509.random_serial_number()
        return x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - 2 * _DAY, now + lasts
        )
