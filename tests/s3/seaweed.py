"""A real S3 server: SeaweedFS, on loopback."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from harness import BUILD, eventually, require

KEY_ID, SECRET = "paddock-test", "not/a+real:secret"
SERVICES = ["master", "volume", "filer", "s3"]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def serve(folder):
    """The URL and the process of a server that has the bucket "paddock", and checks signatures."""
    weed = shutil.which("weed", path=BUILD / "s3-env/bin") or shutil.which("weed")
    require(weed, "SeaweedFS")
    identity = {
        "name": "paddock",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names))))
    command = [
        weed,
        "server",
        "-master.telemetry=false",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",
        "-volume.minFreeSpace=0",
        f"-filer.localSocket={folder}/filer.sock",
        "-s3",
        f"-s3.config={folder}/s3.json",
        f"-s3.localSocket={folder}/s3.sock",
        "-s3.port.iceberg=0",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"

    def put(path, *options):
        assert server.poll() is None, (folder / "log").read_text()
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        curl = ["curl", "-sf", "--noproxy", "*", "--max-time", "30", *signed, "-X", "PUT"]
        return (
            subprocess.run([*curl, *options, url + path], stdout=subprocess.DEVNULL).returncode == 0
        )

    with open(folder / "log", "w") as log:
        server = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
    try:
        eventually(lambda: put("/paddock"), "the bucket")
        eventually(lambda: put("/paddock/first", "--data", "x"), "its first write")
        yield url, server
    finally:
        server.kill()
        server.wait()
