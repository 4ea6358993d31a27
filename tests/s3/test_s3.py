"""Archives in a real S3 server: SeaweedFS, on loopback."""

from contextlib import ExitStack, closing

import pytest
from harness import MODES, Instance, Sandbox, eventually
from harness.archives import archive, listed, restore, state
from harness.census import census, furnish
from harness.host import IS_ROOT
from seaweed import KEY_ID, SECRET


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
