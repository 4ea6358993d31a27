"""Tests of the image and the manifests. `./dev test kubernetes` installs what they need."""

import sys
from pathlib import Path

import pytest
from harness import BUILD, REPO, require
from harness.host import IS_ROOT
from isolate import IS_V2
from node import Node

sys.path += [str(REPO / "tests/qemu"), str(REPO / "tools"), str(BUILD / "sdk/python")]
pytest.register_assert_rewrite("cluster", "load")

from cluster import Cluster  # noqa: E402

INSTALLED = ["kubernetes-env", "s3-env", "images/pause.tar", "packages/paddock-image.tar"]


@pytest.fixture(scope="session")
def installed():
    require(IS_ROOT, "root, to give the node its ids and cgroups", expected=True)
    require(not IS_V2 or Path("/run/systemd/system").exists(), "systemd, to delegate a cgroup")
    for name in INSTALLED:
        require((BUILD / name).exists(), f"build/{name}, from `./dev test kubernetes`")
    node = Node()
    try:
        node.boot("images/pause.tar")
        cluster = Cluster(node)
        cluster.install()
        yield cluster
    except Exception:
        print(node.logs())
        raise
    finally:
        node.close()


@pytest.fixture
def cluster(installed, monkeypatch):
    """Two fronts and two runners, with no sandboxes."""
    monkeypatch.setenv("PADDOCK_ALLOW_CLEARTEXT", "1")
    monkeypatch.setenv("no_proxy", "*")
    yield installed
    print(installed.node.logs(), file=sys.stderr)
    installed.reset()


@pytest.fixture
def client(cluster):
    """Of the Python SDK. It tries nothing twice, so it hides no failure."""
    with cluster.client(retry_seconds=0) as client:
        yield client
