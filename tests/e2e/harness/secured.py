"""Two brokers with TLS, every SASL mechanism and ACLs, and their clients' settings."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness.certificates import Authority, Identity
from harness.cluster import PATIENT, Cluster
from harness.issuer import Issuer
from harness.ports import HOST, free_port
from harness.weir import Weir

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
PASSWORD = "test-password"
USERS = ["alice", "bob", "billing", "weir", "reader", "partner"]
JSON_LOGS = {"WEIR_LOG_FORMAT": "json"}
_MODULES = "org.apache.kafka.common.security"
_PROTOCOLS = {"SASL": "SASL_SSL", "MTLS": "SSL"}


class Secured(Cluster):
    """Logins last two seconds.

    "reader" may write only to "elsewhere", "partner" has no right, and the rest may do anything.
    `sasl_bootstrap` wants TLS and a login, `mtls_bootstrap` a certificate whose common name is a
    user's, and `front_bootstrap` a password with no TLS.
    """

    def __init__(self, directory: Path, issuer: Issuer) -> None:
        users = itertools.product(MECHANISMS[1:3], USERS)
        super().__init__(
            directory,
            broker_ids=[1, 70_000],
            properties=PATIENT,
            sasl=True,
            format_arguments=[f"--add-scram={m}=[name={u},password={PASSWORD}]" for m, u in users],
            java_options=[
                f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{issuer.keys_file}"
            ],
        )
        self.issuer = issuer
        self.authority = Authority(directory)
        self._identity = self.authority.issue("CN=broker")
        self._tls_ports = {name: {b: free_port() for b in self.broker_ids} for name in _PROTOCOLS}
        self.sasl_bootstrap = f"{HOST}:{self._tls_ports['SASL'][1]}"
        self.mtls_bootstrap = f"{HOST}:{self._tls_ports['MTLS'][1]}"

    def kafka_toml(self, mechanism: str = "", user: str = "weir", password: str = PASSWORD) -> str:
        """The `[kafka]` lines for `sasl_bootstrap`, with weir's login if there is a mechanism."""
        keys = f'username = "{user}", password = "{password}"'
        if mechanism == "OAUTHBEARER":
            keys = f'token_url = "{self.issuer.url}", client_id = "{user}", '
            keys += f'client_secret = "{password}", extensions = {{ logicalCluster = "one" }}'
        login = f'sasl = {{ mechanism = "{mechanism}", {keys} }}' if mechanism else ""
        return f"tls = {{ {self.authority.toml} }}\n{login}"

    def mutual_toml(self, identity: Identity) -> str:
        return f"tls = {{ {self.authority.toml}, {identity.toml} }}"

    def listener_toml(self, *hosts: str, mutual: bool = False) -> str:
        clients = f', client_ca_file = "{self.authority.ca_file}"' if mutual else ""
        return f"tls = {{ {self.authority.issue('CN=proxy', *hosts).toml}{clients} }}\n"

    def over_tls(self, identity: Identity | None = None) -> dict[str, Any]:
        """librdkafka's settings."""
        settings = {"security.protocol": "SSL", "ssl.ca.location": str(self.authority.ca_file)}
        if identity:
            settings["ssl.certificate.location"] = str(identity.cert_file)
            settings["ssl.key.location"] = str(identity.key_file)
        return settings

    def login(
        self, user: str, mechanism: str = "PLAIN", password: str = PASSWORD, tls: bool = False
    ) -> dict[str, Any]:
        """librdkafka's settings."""
        proof = {"sasl.username": user, "sasl.password": password}
        if mechanism == "OAUTHBEARER":
            proof = {
                "sasl.oauthbearer.method": "oidc",
                "sasl.oauthbearer.token.endpoint.url": self.issuer.url,
                "sasl.oauthbearer.client.id": user,
                "sasl.oauthbearer.client.secret": password,
            }
        protocol = {"security.protocol": "SASL_SSL" if tls else "SASL_PLAINTEXT"}
        return (self.over_tls() if tls else {}) | protocol | {"sasl.mechanism": mechanism} | proof

    def java_login(self, user: str, mechanism: str, folder: Path) -> dict[str, str]:
        """Java's settings, over TLS. It must be allowed to read `folder / "token"`."""
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        login = f'{_MODULES}.{module} required username="{user}" password="{PASSWORD}";'
        bearer = {}
        if mechanism == "OAUTHBEARER":
            (folder / "token").write_text(self.issuer.token(user))
            login = f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required;"
            bearer = {
                "sasl.oauthbearer.token.endpoint.url": f"file:{folder / 'token'}",
                "sasl.login.callback.handler.class": (
                    f"{_MODULES}.oauthbearer.OAuthBearerLoginCallbackHandler"
                ),
            }
        return {
            "security.protocol": "SASL_SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.authority.ca_file),
            "sasl.mechanism": mechanism,
            "sasl.jaas.config": login,
            **bearer,
        }

    def _settings(self, broker: int) -> dict[str, object]:
        settings = super()._settings(broker)
        for name, protocol in _PROTOCOLS.items():
            listener = f",{name}://{HOST}:{self._tls_ports[name][broker]}"
            for key in ("listeners", "advertised.listeners"):
                settings[key] = f"{settings[key]}{listener}"
            key = "listener.security.protocol.map"
            settings[key] = f"{settings[key]},{name}:{protocol}"
        plain_users = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)
        modules = {
            "plain": f"plain.PlainLoginModule required {plain_users}",
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required",
        }
        for name, (mechanism, module) in itertools.product(("front", "sasl"), modules.items()):
            settings[f"listener.name.{name}.{mechanism}.sasl.jaas.config"] = f"{_MODULES}.{module};"
        return settings | {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "connections.max.reauth.ms": 2000,
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            "listener.name.front.sasl.enabled.mechanisms": ",".join(MECHANISMS[:3]),
            "listener.name.sasl.oauthbearer.sasl.server.callback.handler.class": (
                f"{_MODULES}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            ),
            "sasl.oauthbearer.jwks.endpoint.url": f"file:{self.issuer.keys_file}",
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.expected.issuer": "test",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._identity.both_file,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.ca_file,
            "listener.name.mtls.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=([^,]+).*$/$1/,DEFAULT",
        }


@contextmanager
def secured_cluster(directory: Path) -> Iterator[Secured]:
    with Issuer(directory, PASSWORD) as issuer, Secured(directory, issuer) as cluster:
        kinds = (ResourceType.TOPIC, ResourceType.GROUP, ResourceType.TRANSACTIONAL_ID)
        rights = [
            *(allow(user, AclOperation.ALL, kind) for user in USERS[:-2] for kind in kinds),
            *(allow("reader", AclOperation.READ, kind) for kind in kinds[:2]),
            # Enough to be given a producer id.
            allow("reader", AclOperation.WRITE, ResourceType.TOPIC, "elsewhere"),
        ]
        for created in cluster.admin.create_acls(rights).values():
            created.result()
        yield cluster


def allow(user: str, operation: AclOperation, kind: ResourceType, name: str = "*") -> AclBinding:
    literal, allowed = ResourcePatternType.LITERAL, AclPermissionType.ALLOW
    return AclBinding(kind, name, literal, f"User:{user}", "*", operation, allowed)


def audited(weir: Weir, event: str) -> list[dict[str, Any]]:
    """The audit events of one kind, of a weir that runs with `JSON_LOGS`."""
    lines = (json.loads(line) for line in weir.log().split("\n")[:-1])
    return [line for line in lines if line["target"] == "weir::audit" and line["event"] == event]
