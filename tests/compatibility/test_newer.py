"""What a later version has stored is refused in plain words, and left as it is."""

import json
import struct

import pytest
from harness.bundles import bundle
from stored import RELEASES, Owner, unpack

pytestmark = pytest.mark.modes("rootless")
LATER = "newer Paddock"


@pytest.fixture
def stored(new_instance):
    """The latest release's state folder, before its first start."""
    instance = new_instance()
    instance.facts = unpack(instance, RELEASES[-1] / "rootless.tar.xz")
    return instance


class Bumped:
    """While it lasts, the files that match have `new` in the place of `old`."""

    def __init__(self, instance, pattern, old, new):
        self.before = {path: path.read_bytes() for path in instance.scratch.glob(pattern)}
        self.bumped = {path: text.replace(old, new) for path, text in self.before.items()}
        assert self.bumped != self.before

    def __enter__(self):
        for path, content in self.bumped.items():
            path.write_bytes(content)

    def __exit__(self, *_):
        found = {path: path.read_bytes() for path in self.before}
        for path, content in self.before.items():
            path.write_bytes(content)
        assert found == self.bumped


def assert_refused(done):
    assert done.returncode != 0 and LATER in done.stdout + done.stderr, done


def assert_whole(instance):
    web = Owner(instance, instance.facts["token"]).sandbox("web")
    assert web.run("cat soft; printenv PLAIN | tr - ' '") == "later\nin the open\n"


def test_paddock_starts_no_sandbox_on_it(stored):
    for name in "config.json", "policies/team.json", "tokens.json", "secrets.json":
        with Bumped(stored, f"home/{name}", b'"version": 1', b'"novelty": 1, "version": 2'):
            assert_refused(stored.run("run", "true"))
    with Bumped(stored, "home/store/data.mdb", b"version1", b"version2"):
        assert_refused(stored.run("run", "true"))
    with Bumped(stored, "home/storage/format", b"version 1", b"version 2"):
        assert_refused(stored.run("run", "true"))
        stored.shutdown()
    assert_whole(stored)


def test_the_gateway_does_not_start_on_it(stored):
    with Bumped(stored, "home/gateway/secrets.json", b'"version":1', b'"version":2'):
        assert stored.run("secret", "set", "NEW", "--expose", input="value").returncode == 1
        assert LATER in stored.log()
        stored.shutdown()
    assert_whole(stored)


def test_only_what_needs_it_fails(stored):
    owner_bytes = len("token:alice\0")
    headers = (struct.pack(">II", version, owner_bytes) for version in (1, 2))
    with (
        Bumped(stored, f"home/traces/{stored.facts['web']}.*", b'"version":1', b'"version":2'),
        Bumped(stored, "home/gateway/recordings/*", *headers),
        Bumped(stored, "work/user/applied/*/[0-9]*", b"paddock-apply\1", b"paddock-apply\2"),
    ):
        owner = Owner(stored, stored.facts["token"])
        for command in "trace export web", "trace replay fetcher", "apply --undo":
            assert_refused(owner.run(*command.split()))
        assert owner.sandbox("web").run("cat soft") == "later\n"
        stored.shutdown()


def test_a_file_that_is_handed_in_is_refused(new_instance):
    instance = new_instance({"spares": 0})
    later = bundle(version=3)
    assert_refused(instance.run("snapshot", "import", instance.write("bundle", later)))

    name = "sb-0123456789.0123456789abcdef.web.paddock"
    assert instance.run("archive", "list").returncode == 0
    archived = instance.write(instance.home / "archives" / "sandboxes" / name, later)
    assert_refused(instance.run("archive", "restore", name))
    assert archived.read_bytes() == later

    created, *rest = (RELEASES[-1] / "trace.jsonl").read_text().splitlines()
    trace = "\n".join([json.dumps({**json.loads(created), "version": 2}), *rest])
    assert_refused(instance.run("trace", "replay", "-", input=trace))

    template = instance.write("shop.json", {"novelty": 1, "name": "shop", "version": 2})
    assert_refused(instance.run("template", "add", template))
    assert instance.connect().call("sandbox_list")["sandboxes"] == []
