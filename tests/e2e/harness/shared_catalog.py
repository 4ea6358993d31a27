"""What the tests of a cluster's snapshots, templates and images share."""

from .archives import KEYS
from .host import eventually
from .images import Image, busybox, file
from .sandbox import Sandbox

CATALOG = "shared/catalog/"


class Pair:
    """A cluster of two runners, `a` and `b`, and a client of each. It has no front."""

    def __init__(self, new_cluster, bucket=None, policies=None, env=KEYS, **config):
        config = {"spares": 0, **({"archive": bucket.url} if bucket else {}), **config}
        self.cluster = new_cluster(2, 0, config=config, policies=policies, env=env)
        self.a, self.b = self.cluster.runners
        self.on_a, self.on_b = self.a.connect(), self.b.connect()


def marked(text):
    return Image([busybox(), [file("mark", f"{text}\n")]])


def take(client, text, name="base", **arguments):
    """A snapshot whose file `note` has that text."""
    sandbox = Sandbox.create(client, **arguments)
    sandbox.run(f"echo {text} > note")
    label = sandbox.call("snapshot_create", name=name)["snapshot"]
    sandbox.call("sandbox_delete")
    return label


def read(client, path="note", **arguments):
    sandbox = Sandbox.create(client, **arguments)
    text = sandbox.run(f"cat {path}").strip()
    sandbox.call("sandbox_delete")
    return text


def count(bucket, method, fragment):
    return sum(each == method and fragment in path for each, path in bucket.requests)


def await_empty(bucket):
    eventually(lambda: not bucket.keys(CATALOG) + bucket.keys("shared/pending"), "an empty catalog")
