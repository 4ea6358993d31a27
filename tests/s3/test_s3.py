"""Archives in a real S3 server: SeaweedFS, on loopback."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest
from harness import BUILD, MODES, Instance, Sandbox, eventually, require
from harness.archives import archive, listed, restore, state
from harness.census import census, furnish
from harness.host import IS_ROOT

KEY_ID, SECRET = "paddock-test", "not/a+real:secret"
SERVICES = ["master", "volume", "filer", "s3"]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    """The URL of a server that has the bucket "paddock", and checks signatures."""
    weed = shutil.which("weed", path=BUILD / "s3-env/bin") or shutil.which("weed")
    require(weed, "SeaweedFS")
    folder = tmp_path_factory.mktemp("s3")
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

    def put(path):
        assert server.poll() is None, (folder / "log").read_text()
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        curl = ["curl", "-sf", "--noproxy", "*", "--max-time", "30", *signed, "-X", "PUT"]
        return subprocess.run([*curl, url + path], stdout=subprocess.DEVNULL).returncode == 0

    with open(folder / "log", "w") as log:
        server = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
    try:
        eventually(lambda: put("/paddock"), "the bucket")
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def new_home():
    with ExitStack() as stack:

        def make(config):
            mode = MODES["system" if IS_ROOT else "rootless"]
            return stack.enter_context(closing(Instance(mode, {"spares": 0, **config})))

        yield make


def test_an_archive_restores_identically_under_another_home(endpoint, new_home):
    first = new_home({"archive": f"{endpoint}/paddock/some/prefix"})
    first.env.update(AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET)
    second = new_home(
        {
            "archive": "s3://paddock/some/prefix",
            "archive_endpoint": endpoint,
            "archive_credentials": "keys.json",
        }
    )
    second.write(second.home / "keys.json", {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET})

    sandbox = Sandbox.create(first.connect(), name="original")
    furnish(sandbox)
    sandbox.run("head -c 20M /dev/urandom > three-parts && sha256sum three-parts > sum")
    sandbox.run("mkdir /usr/local/mine && cp -a src /usr/local/mine && rm /etc/group")
    tops = ["/workspace", "/usr/local/mine"]
    before = census(sandbox, *tops)
    archive(sandbox)
    (entry,) = listed(second)
    assert (entry["id"], entry["name"]) == (sandbox.id, "original") and entry["bytes"] > 20 << 20

    copy = Sandbox(second.connect(), restore(second, sandbox.id, "--name", "copy"))
    assert census(copy, *tops) == before
    copy.run("sha256sum -c sum && test ! -e /etc/group")
    copy.run("rm three-parts")
    archive(copy)
    assert len(listed(first)) == 2
    copy.call("sandbox_delete")
    eventually(lambda: listed(first) == [entry], "the copy's object to go")

    assert census(sandbox, *tops) == before
    eventually(lambda: listed(second) == [], "the restored object to go")
    assert SECRET not in first.log() + second.log()


def test_a_wrong_secret_is_refused_and_the_sandbox_runs_on(endpoint, new_home):
    home = new_home({"archive": f"{endpoint}/paddock"})
    home.env.update(AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY="wrong")
    sandbox = Sandbox.create(home.connect())
    error = sandbox.fail("sandbox_control", action="archive")
    assert error.code == "denied" and "SignatureDoesNotMatch" in str(error)
    assert state(sandbox) == "started"
