"""An OIDC issuer on loopback, which signs whatever a test asks it to."""

import base64
import json
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

CURVES = {"P-256": ec.SECP256R1(), "P-384": ec.SECP384R1(), "P-521": ec.SECP521R1()}
AUDIENCE = "paddock-tests"


def encode(value):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def octets(number, bits=None):
    return number.to_bytes(((bits or number.bit_length()) + 7) // 8, "big")


@cache
def private_key(name):
    """Its name is "rsa", "rsa1024" or a curve's, and then anything after a space."""
    kind = name.split()[0]
    if kind in CURVES:
        return ec.generate_private_key(CURVES[kind])
    return rsa.generate_private_key(65537, int(kind[3:] or 2048))


def public_jwk(name):
    key = private_key(name)
    numbers = key.public_key().public_numbers()
    if isinstance(key, rsa.RSAPrivateKey):
        n, e = encode(octets(numbers.n)), encode(octets(numbers.e))
        return {"kid": name, "kty": "RSA", "n": n, "e": e}
    x, y = (encode(octets(each, key.key_size)) for each in (numbers.x, numbers.y))
    return {"kid": name, "kty": "EC", "crv": name.split()[0], "x": x, "y": y}


def sign(name, algorithm, data):
    key, digest = private_key(name), getattr(hashes, "SHA" + algorithm[2:])()
    if algorithm.startswith("ES"):
        halves = utils.decode_dss_signature(key.sign(data, ec.ECDSA(digest)))
        return b"".join(octets(half, key.key_size) for half in halves)
    salted = padding.PSS(padding.MGF1(digest), digest.digest_size)
    return key.sign(data, salted if algorithm.startswith("PS") else padding.PKCS1v15(), digest)


def without_none(members):
    return {key: value for key, value in members.items() if value is not None}


class Issuer:
    """`keys` are those that it publishes, and `metadata` goes over its own. `tls` is a context."""

    def __init__(self, tls=None):
        self.keys, self.metadata, self.asked, self.is_down = [public_jwk("rsa")], {}, [], False
        self.metadata_path = "/acme/.well-known/openid-configuration"
        self.may_answer = threading.Event()
        self.may_answer.set()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.asked.append(self.path)
                issuer.may_answer.wait()
                document = issuer._documents().get(self.path)
                self.send_response(503 if issuer.is_down else 200 if document else 404)
                body = json.dumps(document).encode()
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_CONNECT = do_GET  # as a proxy, it refuses

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}/acme"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def _documents(self):
        metadata = {"issuer": self.url, "jwks_uri": self.url + "/keys", **self.metadata}
        return {self.metadata_path: metadata, "/acme/keys": {"keys": self.keys}}

    def settings(self, **changes):
        """The config's `oidc`. A key whose value is None is left out, here and in token()."""
        policies = [{"value": "staff", "policy": "standard"}]
        usual = {"issuer": self.url, "audience": AUDIENCE, "policies": policies}
        return without_none({**usual, **changes})

    def token(self, key="rsa", algorithm="RS256", header=None, **claims):
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "alice", "groups": ["staff"]}
        claims = without_none({**usual, "exp": int(time.time()) + 3600, **claims})
        header = without_none({"alg": algorithm, "kid": key, **(header or {})})
        signed = f"{encode(header)}.{encode(claims)}"
        return f"{signed}.{encode(sign(key, algorithm, signed.encode()))}"

    def close(self):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()
