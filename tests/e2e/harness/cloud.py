"""Stand-ins for the clouds, on loopback and with made-up credentials.

moto serves KMS, Glue and STS, but checks no signature. So weir talks to a server in front of it,
which holds each signature against that of AWS's own signers. That server also plays the Pod
Identity agent, Entra and Google's metadata server, and judges tokens for a broker.
"""

import base64
import http.client
import json
import os
import re
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import CredentialProvider, Credentials

from harness.certificates import Authority
from harness.cluster import PATIENT, Cluster
from harness.java import kafka_classpath
from harness.ports import HOST, free_port, is_listening
from harness.process import Process
from harness.wait import TIMEOUT

REGION = "eu-west-1"
GOOGLE_ACCOUNT = "weir@shop.iam.gserviceaccount.com"
_GOOGLE_PATH = "/computeMetadata/v1/instance/service-accounts/default/"
_SERVICES = {"TrentService": "kms", "AWSGlue": "glue"}
_VALIDATOR = Path(__file__).parents[1] / "java" / "AskingValidator.java"

Response = tuple[int, str]


@dataclass(frozen=True)
class Grant:
    """A secret key or an access token, which the cloud has given to a principal."""

    principal: str
    expires: float
    secret: str
    session_token: str | None = None


class Cloud:
    """`lifetime` is that of what is issued from now on. During an `outage`, KMS and Glue fail."""

    def __init__(self, directory: Path, moto_port: int) -> None:
        self.moto_url = f"http://{HOST}:{moto_port}"
        self._moto_port = moto_port
        self._token_file = directory / "pod-token"
        self._signing = threading.Lock()
        self.lifetime = 3600
        self.outage = False
        # By access key, or by access token.
        self.grants: dict[str, Grant] = {}
        self.pod_tokens: list[str] = []
        self._replace_pod_token()
        cloud = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                status, text = cloud._respond(self.path, self.headers, body)
                self.send_response(status)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

            do_GET = do_POST

            def log_message(self, *_: Any) -> None:
                pass

        self.server = ThreadingHTTPServer((HOST, free_port()), Handler)
        self.url = f"http://{HOST}:{self.server.server_port}"

    def isolate(self, patch: pytest.MonkeyPatch) -> None:
        """Leaves this process and its children no credentials, and no address but this server's."""
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AZURE_AUTHORITY_HOST": f"{self.url}/",
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
        }.items():
            patch.setenv(name, value)

    def give(self, patch: pytest.MonkeyPatch, identity: str) -> None:
        """Sets the variables that a pod with this kind of identity has."""
        self.isolate(patch)
        variables = {}
        if identity == "environment":
            key = self.new_key("user", 86_400)
            variables["AWS_ACCESS_KEY_ID"] = key
            variables["AWS_SECRET_ACCESS_KEY"] = self.grants[key].secret
        elif identity == "web-identity":
            variables["AWS_ROLE_ARN"] = "arn:aws:iam::123456789012:role/weir"
            variables["AWS_WEB_IDENTITY_TOKEN_FILE"] = str(self._token_file)
        elif identity == "pod-identity":
            variables["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{self.url}/v1/credentials"
            variables["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = str(self._token_file)
        elif identity == "azure":
            variables = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client"}
            variables["AZURE_FEDERATED_TOKEN_FILE"] = str(self._token_file)
        for name, value in variables.items():
            patch.setenv(name, value)

    def new_key(self, principal: str, lifetime: int, session_token: str | None = None) -> str:
        key = f"AKID{secrets.token_hex(8).upper()}"
        secret = base64.b64encode(secrets.token_bytes(30)).decode()
        self.grants[key] = Grant(principal, int(time.time()) + lifetime, secret, session_token)
        return key

    def leaks(self, text: str) -> list[str]:
        """The secrets that `text` shows."""
        grants = list(self.grants.values())
        known = [*self.pod_tokens, *(it for g in grants for it in (g.secret, g.session_token))]
        # The start of every MSK token, and of every token of Google's.
        known += ["aHR0cHM6Ly9rYWZrYS", "eyJ0eXAiOiJKV1Qi"]
        return [secret for secret in known if secret and secret in text]

    def call(self, target: str, /, **body: Any) -> Any:
        """Calls moto itself, as in `call("TrentService.CreateKey")`."""
        scope = f"AKIDTEST/20260101/{REGION}/{_SERVICES[target.split('.')[0]]}/aws4_request"
        headers = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0",
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": target,
        }
        status, text = self._forward(headers, json.dumps(body))
        assert status == 200, text
        return json.loads(text or "null")

    def msk_token(self, key: str, at: datetime | None = None) -> str:
        """A token from AWS's own signer."""
        credentials = self._credentials(key)
        provider = mock.Mock(CredentialProvider, load=lambda: credentials)
        with self._clock(at or datetime.now(UTC)):
            token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
                REGION, provider
            )
        return str(token)

    def _credentials(self, key: str) -> Any:
        return Credentials(key, self.grants[key].secret, self.grants[key].session_token)

    @contextmanager
    def _clock(self, at: datetime) -> Iterator[None]:
        with self._signing, mock.patch("botocore.auth.get_current_datetime", return_value=at):
            yield

    def _replace_pod_token(self) -> None:
        """As the kubelet does. The last one stays valid, for a request that is on its way."""
        self.pod_tokens.append(f"pod.{secrets.token_urlsafe()}")
        (new := self._token_file.with_suffix(f".{len(self.pod_tokens)}")).write_text(
            self.pod_tokens[-1]
        )
        new.replace(self._token_file)

    def _takes(self, pod_token: str | None) -> bool:
        is_valid = pod_token in self.pod_tokens[-2:]
        if is_valid:
            self._replace_pod_token()
        return is_valid

    def _respond(self, path: str, headers: Message, body: str) -> Response:
        if path == "/validate":
            return 200, self._judge(body)
        if path == "/v1/credentials":
            return self._as_agent(headers)
        if path == "/tenant/oauth2/v2.0/token":
            return self._as_entra(dict(parse_qsl(body)))
        if path.startswith(_GOOGLE_PATH) and headers["Metadata-Flavor"] == "Google":
            is_email = path.endswith("/email")
            return (200, GOOGLE_ACCOUNT) if is_email else self._access_token(GOOGLE_ACCOUNT)
        if "X-Amz-Target" in headers:
            return self._as_service(path, headers, body)
        return self._as_sts(headers, body)

    def _as_agent(self, headers: Message) -> Response:
        if not self._takes(headers["Authorization"]):
            return 401, ""
        # The real agent also names each session anew.
        session_token = base64.b64encode(secrets.token_bytes(64)).decode()
        key = self.new_key(f"weir/eks-{secrets.token_hex(4)}", self.lifetime, session_token)
        grant = self.grants[key]
        fields = {"AccessKeyId": key, "SecretAccessKey": grant.secret, "Token": session_token}
        return 200, json.dumps(fields | {"Expiration": _rfc3339(grant.expires)})

    def _as_sts(self, headers: Message, body: str) -> Response:
        form = dict(parse_qsl(body))
        if not self._takes(form.get("WebIdentityToken")):
            return 400, "<Error><Code>InvalidIdentityToken</Code></Error>"
        status, xml = self._forward(dict(headers), body)
        found = dict(re.findall(r"<(\w+)>([^<]+)</", xml))
        expires = int(time.time()) + self.lifetime
        self.grants[found["AccessKeyId"]] = Grant(
            found["Arn"], expires, found["SecretAccessKey"], found["SessionToken"]
        )
        return status, xml.replace(found["Expiration"], _rfc3339(expires))

    def _as_entra(self, form: dict[str, str]) -> Response:
        is_known = self._takes(form.pop("client_assertion", None))
        expected = {
            "grant_type": "client_credentials",
            "client_id": "client",
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "scope": f"https://{HOST}/.default",
        }
        return self._access_token("client") if is_known and form == expected else (401, "")

    def _access_token(self, principal: str) -> Response:
        token = f"access-{secrets.token_urlsafe()}"
        self.grants[token] = Grant(principal, time.time() + self.lifetime, token)
        return 200, json.dumps({"access_token": token, "expires_in": self.lifetime})

    def _as_service(self, path: str, headers: Message, body: str) -> Response:
        if self.outage:
            return 500, json.dumps({"__type": "InternalFailure"})
        key = headers["Authorization"].partition("Credential=")[2].partition("/")[0]
        if key not in self.grants or self.grants[key].expires < time.time():
            return 400, json.dumps({"__type": "ExpiredTokenException"})
        given = {name: headers[name] for name in ("Content-Type", "X-Amz-Target")}
        request = AWSRequest("POST", f"http://{headers['Host']}{path}", given, body)
        service = _SERVICES[headers["X-Amz-Target"].split(".")[0]]
        with self._clock(datetime.fromisoformat(headers["X-Amz-Date"])):
            SigV4Auth(self._credentials(key), service, REGION).add_auth(request)
        if any(headers[name] != value for name, value in request.headers.items()):
            # AWS quotes the request too.
            return 400, json.dumps({"__type": "InvalidSignatureException", "message": str(headers)})
        return self._forward(dict(headers), body)

    def _forward(self, headers: Mapping[str, str], body: str) -> Response:
        connection = http.client.HTTPConnection(HOST, self._moto_port, timeout=TIMEOUT)
        with closing(connection):
            connection.request("POST", "/", body.encode(), dict(headers))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def _judge(self, token: str) -> str:
        grant = self.grants.get(token) or (
            self._of_google(token) if "." in token else self._of_msk(token)
        )
        is_valid = grant is not None and grant.expires > time.time()
        return f"{int(grant.expires * 1000)} {grant.principal}" if grant and is_valid else ""

    def _of_google(self, token: str) -> Grant | None:
        header, claims, access_token = map(_from_base64, token.split("."))
        claimed = json.loads(claims)
        is_sound = (
            json.loads(header) == {"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}
            and (claimed["sub"], claimed["scope"]) == (GOOGLE_ACCOUNT, "kafka")
            and claimed["iat"] <= time.time() < claimed["exp"] + 1
        )
        return self.grants.get(access_token) if is_sound else None

    def _of_msk(self, token: str) -> Grant | None:
        """Accepts only the token that AWS's signer makes at that time, but for the user agent."""
        address, query = _signed_url(token)
        key = query["X-Amz-Credential"].split("/")[0]
        if key not in self.grants:
            return None
        expected = _signed_url(self.msk_token(key, datetime.fromisoformat(query["X-Amz-Date"])))
        return self.grants[key] if (address, query) == expected else None


def _from_base64(text: str) -> str:
    return base64.urlsafe_b64decode(text + "==").decode()


def _signed_url(token: str) -> tuple[str, dict[str, str]]:
    url = _from_base64(token)
    return url.partition("?")[0], dict(parse_qsl(urlsplit(url).query)) | {"User-Agent": ""}


def _rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@contextmanager
def running_cloud(directory: Path) -> Iterator[Cloud]:
    """The environment is isolated for as long as the cloud runs."""
    port = free_port()
    cloud = Cloud(directory, port)
    with pytest.MonkeyPatch.context() as patch, cloud.server:
        cloud.isolate(patch)
        command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(port)]
        moto = Process(command, directory / "moto.log")
        threading.Thread(target=cloud.server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            moto.until(lambda: is_listening(port), "moto to listen")
            # moto loads a service for its first request, which can outlast weir's timeouts.
            cloud.call("TrentService.ListKeys")
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            role = "RoleArn=arn:aws:iam::123456789012:role/weir&RoleSessionName=first"
            cloud._forward(form, f"Action=AssumeRoleWithWebIdentity&{role}&WebIdentityToken=none")
            yield cloud
        finally:
            cloud.server.shutdown()
            moto.kill()


@contextmanager
def cloud_broker(directory: Path, cloud: Cloud) -> Iterator[Cluster]:
    """One broker whose `front_bootstrap` takes the cloud's tokens. Logins last three seconds.

    It has TLS, and its authority is the system's only root for as long as it runs.
    """
    authority = Authority(directory)
    classes = directory / "classes"
    subprocess.run(
        ["javac", "-proc:none", "-cp", kafka_classpath(), "-d", classes, _VALIDATOR], check=True
    )
    front = "listener.name.front"
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    properties = {
        "connections.max.reauth.ms": "3000",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,DIRECT:PLAINTEXT,FRONT:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(authority.issue("CN=broker").both_file),
        f"{front}.sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{front}.oauthbearer.sasl.jaas.config": f"{module} required;",
        f"{front}.oauthbearer.sasl.server.callback.handler.class": "AskingValidator",
    }
    options = ["-cp", f"{kafka_classpath()}:{classes}", f"-Dvalidator.url={cloud.url}/validate"]
    broker = Cluster(
        directory, broker_ids=[1], properties=PATIENT | properties, sasl=True, java_options=options
    )
    with broker, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(authority.ca_file))
        yield broker
