"""One loopback stand-in for AWS STS, Google's token service and Microsoft Entra ID, and GitHub's.

Each checks the signed request with code of its own, not with the cloud's library.
"""

import hashlib
import hmac
import json
import secrets
import threading
import time
from datetime import UTC, datetime
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from sandbox.https import Exchange
from sandbox.process import LOOPBACK
from tests.support.identity import Service, decode

CANARY = "canary-credential"
POD_ROLE, FLEET_ROLE = (f"arn:aws:iam::111122223333:role/{it}" for it in ("pod", "fleet"))
GOOGLE_SCOPES = {
    "https://www.googleapis.com/auth/cloud-platform",
    "https://www.googleapis.com/auth/userinfo.email",
}
_GRACE_SECONDS = 2  # For a request that a busy machine delays.


def new_rsa_key(file):
    """Writes a private key, and returns the public one."""
    key = rsa.generate_private_key(65537, 2048)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain))
    return key.public_key()


def verified_claims(jwt, public_key):
    """The claims of a current RS256 token that this key's owner signed, or else none."""
    signed, _, signature = jwt.rpartition(".")
    try:
        public_key.verify(decode(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    except InvalidSignature:
        return {}
    header, claims = (json.loads(decode(part)) for part in signed.split("."))
    return (
        claims if header["alg"] == "RS256" and claims["iat"] <= time.time() < claims["exp"] else {}
    )


def _timestamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _sigv4(secret, scope, moment, method, query, headers, body):
    def digest(raw):
        return hashlib.sha256(raw).hexdigest()

    canonical = [
        method,
        "/",
        "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items())),
        "".join(f"{name}:{value}\n" for name, value in headers.items()),
        ";".join(headers),
        digest(body),
    ]
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    text = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{digest(chr(10).join(canonical).encode())}"
    return hmac.digest(key, text.encode(), "sha256").hex()


class _PlainServer(ThreadingHTTPServer):
    """Google's metadata server, and the proxy that stops whatever would leave this machine."""

    def __init__(self, clouds):
        super().__init__(
            (LOOPBACK, 0), type("Handler", (Exchange,), {"do_CONNECT": Exchange.do_GET})
        )
        self.clouds, self.address = clouds, f"{LOOPBACK}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def serve(self, exchange):
        path = urlsplit(exchange.path).path
        headers = [("Metadata-Flavor", "Google"), ("Content-Type", "application/json")]
        if not exchange.path.startswith("/") or exchange.headers["Metadata-Flavor"] != "Google":
            self.clouds.strays.append(exchange.path)
            return exchange.answer(403, [], b"")
        body = {"email": "pod@example.com", "scopes": sorted(GOOGLE_SCOPES)}
        if path.endswith("/token"):
            body = self.clouds.issue("gke pod")
        elif path.endswith(("/project-id", "/universe-domain")):
            return exchange.answer(
                200, [headers[0], ("Content-Type", "text/plain")], b"googleapis.com"
            )
        return exchange.answer(200, headers, json.dumps(body).encode())


class Clouds(Service):
    """`env` points every cloud library here. `strays` are requests that were for anywhere else."""

    def __init__(self, authority, folder):
        super().__init__(authority)
        self.lifetime, self.strays = 3600, []
        self._tokens, self._aws_keys = {}, {}
        self._plain = _PlainServer(self)
        self.pod_token, self.google_file = folder / "pod-token", folder / "google.json"
        self.pod_token.write_text(f"{CANARY}-pod")
        self.google_key = new_rsa_key(folder / "google.pem")
        account = {
            "type": "service_account",
            "project_id": "example",
            "client_email": "robot@example.com",
            "private_key": (folder / "google.pem").read_text(),
            "token_uri": f"{self.url}/google/token",
        }
        self.google_file.write_text(json.dumps(account))
        plain = self._plain.address
        self.env = {
            **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://{plain}"),
            "NO_PROXY": LOOPBACK,
            **dict.fromkeys(["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], str(self.ca_file)),
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ROLE_ARN": POD_ROLE,
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.pod_token),
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.google_file),
            **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], plain),
            "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
            "AZURE_AUTHORITY_HOST": self.url,
            "AZURE_POD_IDENTITY_AUTHORITY_HOST": f"http://{plain}",
            "AZURE_TENANT_ID": "tenant",
            "AZURE_CLIENT_ID": "client-7",
            "AZURE_FEDERATED_TOKEN_FILE": str(self.pod_token),
        }

    def __exit__(self, *_):
        self._plain.shutdown()
        self._plain.server_close()
        super().__exit__()
        assert self.strays == []

    def issue(self, who):
        token = f"{CANARY}-{secrets.token_hex(8)}"
        self._tokens[token] = who, time.time() + self.lifetime
        return {"access_token": token, "expires_in": self.lifetime, "token_type": "Bearer"}

    def bearer_of(self, token, eks_name):
        """Whom a cluster of this name takes a token for, or None."""
        if token.startswith("k8s-aws-v1."):
            url = urlsplit(decode(token.removeprefix("k8s-aws-v1.")).decode())
            query = dict(parse_qsl(url.query))
            signature = query.pop("X-Amz-Signature")
            role = self._signer(
                query["X-Amz-Credential"],
                query["X-Amz-Security-Token"],
                signature,
                (
                    query["X-Amz-Date"],
                    "GET",
                    query,
                    {"host": url.netloc, "x-k8s-aws-id": eks_name},
                    b"",
                ),
            )
            is_valid = role and query["Action"] == "GetCallerIdentity" and "=" not in token
            return f"{role} in {query['X-Amz-Credential'].split('/')[2]}" if is_valid else None
        who, expires_at = self._tokens.get(token, (None, 0))
        return who if time.time() < expires_at + _GRACE_SECONDS else None

    def answer(self, exchange):
        form = exchange.form
        if exchange.path == "/google/token":
            claims = verified_claims(form["assertion"], self.google_key)
            if set(claims.get("scope", "").split()) == GOOGLE_SCOPES:
                return 200, self.issue(f"gke {claims['iss']}")
            return 400, {"error": "invalid_grant", "error_description": CANARY}
        if exchange.path == "/tenant/oauth2/v2.0/token":
            scope = "6dae42f8-4368-4678-94ff-3960e28e3630/.default"
            if (form["client_assertion"], form["scope"]) == (f"{CANARY}-pod", scope):
                return 200, self.issue(f"aks {form['client_id']}")
            return 400, {"error": "invalid_client", "error_description": f"AADSTS700213: {CANARY}"}
        return self._sts(exchange)

    def _sts(self, exchange):
        action, role = exchange.form["Action"], exchange.form["RoleArn"]
        if action == "AssumeRoleWithWebIdentity":
            allowed = (role, exchange.form["WebIdentityToken"]) == (POD_ROLE, f"{CANARY}-pod")
        else:
            given = exchange.headers
            parts = dict(it.strip(",").split("=") for it in given["Authorization"].split()[1:])
            headers = {name: given[name] for name in parts["SignedHeaders"].split(";")}
            request = given["X-Amz-Date"], "POST", {}, headers, exchange.body
            session = given["X-Amz-Security-Token"]
            caller = self._signer(parts["Credential"], session, parts["Signature"], request)
            allowed = (caller, role) == (POD_ROLE, FLEET_ROLE)
        if not allowed:
            error = f"<Error><Code>AccessDenied</Code><Message>{CANARY}</Message></Error>"
            return 403, f"<ErrorResponse>{error}</ErrorResponse>"
        # botocore refuses a Pod's keys that last only seconds.
        expires_at = time.time() + (self.lifetime if role == FLEET_ROLE else 3600)
        key, secret, session = (f"{CANARY}-{secrets.token_hex(8)}" for _ in range(3))
        self._aws_keys[key] = role, secret, session, expires_at
        fields = {"AccessKeyId": key, "SecretAccessKey": secret, "SessionToken": session}
        fields["Expiration"] = _timestamp(expires_at)
        keys = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
        return 200, f"<{action}Response>{result}</{action}Response>"

    def _signer(self, credential, session, signature, request):
        key, _, scope = credential.partition("/")
        role, secret, its_session, expires_at = self._aws_keys[key]
        is_valid = (session, signature) == (its_session, _sigv4(secret, scope, *request))
        return role if is_valid and time.time() < expires_at + _GRACE_SECONDS else None


class GitHubApi(Service):
    """Gives App 1 tokens for installation 2, and takes commit statuses that carry the newest."""

    def __init__(self, authority, key_file, on_token):
        super().__init__(authority)
        self.public_key, self.on_token = new_rsa_key(key_file), on_token
        self.lifetime, self.tokens, self.statuses = 3600, [], []

    def answer(self, exchange):
        bearer = exchange.headers["Authorization"].removeprefix("Bearer ")
        if "/statuses/" in exchange.path and [bearer] == self.tokens[-1:]:
            self.statuses.append(json.loads(exchange.body))
            return 201, {}
        claims = verified_claims(bearer, self.public_key)
        if claims.get("iss") != "1" or claims["exp"] > time.time() + 600:
            return 401, {"message": bearer}
        if (exchange.command, exchange.path) != ("POST", "/app/installations/2/access_tokens"):
            return 404, {"message": bearer}
        self.tokens.append(f"{CANARY}-{secrets.token_hex(200)}")
        self.on_token(self.tokens[-1])
        return 201, {
            "token": self.tokens[-1],
            "expires_at": _timestamp(time.time() + self.lifetime),
        }
