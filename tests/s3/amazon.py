"""S3 as Amazon's reference describes it, in the points where SeaweedFS is milder."""

import hashlib
import hmac
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit
from xml.etree import ElementTree

REGION = "eu-west-2"
KEYS = {
    "AWS_ACCESS_KEY_ID": "the-key-id",
    "AWS_SECRET_ACCESS_KEY": "the/secret+key",
    "AWS_SESSION_TOKEN": "the/session+token" * 60 + "==",
}
PROLOG = '<?xml version="1.0" encoding="UTF-8"?>\n'
PAGE_KEYS = 2
PART_MIN_BYTES = 5 << 20
AWKWARD = "a+b/c="  # the start of each opaque value


def element(name, inner="", **children):
    inner += "".join(element(key, str(value)) for key, value in children.items())
    return f"<{name}>{inner}</{name}>"


def document(name, inner="", **children):
    return (PROLOG + element(name, inner, **children)).encode()


def error(status, code, headers=None, **more):
    return status, document("Error", Code=code, Message="the-key-id", **more), headers or {}


def etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class Request(BaseHTTPRequestHandler):
    """An answer is a status, a body and headers."""

    protocol_version = "HTTP/1.1"

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.url = urlsplit(self.path)
        self.query = dict(parse_qsl(self.url.query, keep_blank_values=True))
        self.key = self.url.path.removeprefix("/bucket").lstrip("/")
        operation = self.find_operation()
        self.server.seen.append((operation, self.headers.get("Range")))
        mishaps = self.server.mishaps.get(operation)
        self.usual = getattr(self, operation)
        answer = self.check_signature() or (mishaps.pop(0)(self) if mishaps else self.usual())
        if answer:
            self.reply(*answer)

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def reply(self, status, body, headers, cut_after=None):
        self.close_connection = cut_after is not None
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[:cut_after])

    def find_operation(self):
        if "uploadId" in self.query:
            return {"PUT": "put_part", "POST": "complete", "DELETE": "abort"}[self.command]
        if "uploads" in self.query:
            return "begin" if self.key else "list_uploads"
        return self.command.lower() if self.key else "list"

    def check_signature(self):
        scope, names, given = re.fullmatch(
            r"AWS4-HMAC-SHA256 Credential=the-key-id/(.*), ?SignedHeaders=(.*), ?Signature=(.*)",
            self.headers["Authorization"],
        ).groups()
        if scope.split("/")[1] != REGION:
            return error(400, "AuthorizationHeaderMalformed", Region=REGION)
        owed = {"host", *(name.lower() for name in self.headers if "x-amz-" in name.lower())}
        if owed - set(names.split(";")):
            return error(403, "AccessDenied")
        if self.headers["x-amz-security-token"] != KEYS["AWS_SESSION_TOKEN"]:
            return error(400, "InvalidToken")

        query = "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted(self.query.items()))
        fields = "".join(f"{name}:{self.headers[name]}\n" for name in sorted(names.split(";")))
        content = hashlib.sha256(self.body).hexdigest()
        canonical = "\n".join([self.command, self.url.path, query, fields, names, content])
        digest = hashlib.sha256(canonical.encode()).hexdigest()
        signed = "\n".join(["AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope, digest])
        mac = ("AWS4" + KEYS["AWS_SECRET_ACCESS_KEY"]).encode()
        for text in [*scope.split("/"), signed]:
            mac = hmac.digest(mac, text.encode(), "sha256")
        if (mac.hex(), content) != (given, self.headers["x-amz-content-sha256"]):
            return error(403, "SignatureDoesNotMatch")
        return None

    def put(self):
        if self.key in self.server.objects and self.headers["If-None-Match"] == "*":
            return error(412, "PreconditionFailed")
        self.server.objects[self.key] = self.body
        return 200, b"", {"ETag": etag(self.body)}

    def get(self):
        content = self.server.objects.get(self.key)
        if content is None:
            return error(404, "NoSuchKey")
        if "Range" not in self.headers:
            return 200, content, {"ETag": etag(content)}
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1])
        extent = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return 206, content[start:], {"ETag": etag(content), "Content-Range": extent}

    def delete(self):
        self.server.objects.pop(self.key, None)
        return 204, b"", {}

    def list(self):
        encode = quote_plus if self.query.get("encoding-type") == "url" else str
        after = self.query.get("continuation-token", "").removeprefix(AWKWARD)
        keys = sorted(key for key in self.server.objects if key.startswith(self.query["prefix"]))
        start = int(after or 0)
        items = "".join(
            element(
                "Contents",
                Key=encode(key),
                Size=len(self.server.objects[key]),
                LastModified="2026-01-01T00:00:00.000Z",
            )
            for key in keys[start:][:PAGE_KEYS]
        )
        more = {"IsTruncated": "true", "NextContinuationToken": f"{AWKWARD}{start + PAGE_KEYS}"}
        rest = more if start + PAGE_KEYS < len(keys) else {"IsTruncated": "false"}
        return 200, document("ListBucketResult", items, **rest), {}

    def begin(self):
        upload = f"{AWKWARD}{len(self.server.seen)}"
        self.server.uploads[upload] = (self.key, {})
        return 200, document("InitiateMultipartUploadResult", UploadId=upload), {}

    def put_part(self):
        self.server.uploads[self.query["uploadId"]][1][etag(self.body)] = self.body
        return 200, b"", {"ETag": etag(self.body)}

    def complete(self):
        if self.query["uploadId"] not in self.server.uploads:
            return error(404, "NoSuchUpload")
        key, sent = self.server.uploads.pop(self.query["uploadId"])
        parts = [sent[tag.text] for tag in ElementTree.fromstring(self.body).iter("ETag")]
        if any(len(part) < PART_MIN_BYTES for part in parts[:-1]):
            return error(400, "EntityTooSmall")
        self.server.objects[key] = b"".join(parts)
        result = element("CompleteMultipartUploadResult", ETag="&quot;whole-2&quot;")
        return 200, f"{PROLOG}   {result}".encode(), {}

    def abort(self):
        is_known = self.server.uploads.pop(self.query["uploadId"], None)
        return (204, b"", {}) if is_known else error(404, "NoSuchUpload")

    def list_uploads(self):
        uploads = self.server.uploads.copy().items()
        items = "".join(element("Upload", Key=key, UploadId=name) for name, (key, _) in uploads)
        return 200, document("ListMultipartUploadsResult", items, IsTruncated="false"), {}

    def log_message(self, *_):
        pass


@contextmanager
def serve():
    """`mishaps` has, by operation, functions that answer the next such requests in its place."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Request) as server:
        server.objects, server.uploads, server.mishaps, server.seen = {}, {}, {}, []
        server.url = f"http://127.0.0.1:{server.server_port}/bucket"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
