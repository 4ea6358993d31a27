"""
Fixtures for tests that drive the real programs.

A test runs once in each of the modes `system` and `rootless`. The mark `storage` adds
`system-folders`, and `modes(...)` names the modes outright. `--mode NAME` keeps only that one.

With `--vms required`, every sandbox is a VM. A test then runs in the first of its modes only,
unless it is marked `core`, and not at all if it is marked `namespaces`.
"""

import os
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from . import MODES, Edge, Instance, Project, Sandbox, Sleeper, require
from .cluster import Cluster
from .fronted import Fronted
from .host import EXPECTED_SKIP, IS_ROOT
from .instance import GROUP
from .network import Operator
from .registry import Registry
from .shared_bucket import serve_shared_bucket
from .shared_catalog import Pair
from .vms import require_vms
from .world import World

INSTANCES = pytest.StashKey[list]()
CLUSTERS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--mode", action="append", choices=MODES, help="run only in this mode")
    parser.addoption("--vms", choices=["offered", "required"], help="set the daemons up for VMs")
    parser.addoption("--fronted", action="store_true", help="share a cluster, and not a daemon")


def pytest_configure(config):
    config.addinivalue_line("markers", "core: quick, and also run in an emulated guest")
    config.addinivalue_line("markers", "storage: also run as root on the folders back end")
    config.addinivalue_line("markers", "modes(*names): run in exactly these modes")
    config.addinivalue_line("markers", "namespaces(reason): says nothing of a VM, for this reason")
    config.addinivalue_line("markers", "one_machine(reason): says nothing of a cluster")


def pytest_generate_tests(metafunc):
    if "mode" not in metafunc.fixturenames:
        return
    names = ["system", "rootless"]
    if metafunc.definition.get_closest_marker("storage"):
        names.insert(1, "system-folders")
    if mark := metafunc.definition.get_closest_marker("modes"):
        names = mark.args
    # A user runs the modes that a user can. A test that has none is skipped, and says why.
    usable = [name for name in names if IS_ROOT or not MODES[name].needs_root]
    if metafunc.config.getoption("vms", None) and not metafunc.config.getoption("mode", None):
        is_core = metafunc.definition.get_closest_marker("core")
        usable = usable[:1] + [name for name in usable[1:] if is_core and MODES[name].rootless]
    metafunc.parametrize("mode", usable or names[:1], indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.getoption("vms", None) == "required" and item.get_closest_marker("namespaces"):
            return False
        if config.getoption("fronted", False) and (
            item.get_closest_marker("one_machine") or "instance" not in item.fixturenames
        ):
            return False
        mode = item.callspec.params.get("mode") if hasattr(item, "callspec") else None
        return mode is None or mode in (config.getoption("mode", None) or MODES)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        if EXPECTED_SKIP not in str(report.longrepr):
            report.outcome = "failed"
            report.longrepr = f"unexpected skip: {report.longrepr}"
    if report.failed:
        for instance in item.stash.get(INSTANCES, []):
            report.sections.append((f"{instance.home}/paddock.log", instance.log()[-4000:]))
        for cluster in item.stash.get(CLUSTERS, []):
            report.sections += [(name, text[-4000:]) for name, text in cluster.logs()]


@pytest.fixture
def mode(request):
    """The Mode of this run of the test."""
    mode = MODES[request.param]
    require(IS_ROOT or not mode.needs_root, "root", expected=True)
    if vms := request.config.getoption("vms", None):
        require_vms()
        return replace(mode, vms=vms)
    return mode


@pytest.fixture(scope="session")
def shared_instances():
    instances = {}
    yield instances
    with ExitStack() as stack:
        for instance in instances.values():
            stack.callback(instance.close)


@pytest.fixture
def instance(request, mode, shared_instances):
    """An Instance with default settings, which tests share. It starts with no sandbox or file."""
    if mode not in shared_instances:
        is_fronted = request.config.getoption("fronted", False)
        shared_instances[mode] = Fronted(mode) if is_fronted else Instance(mode)
        shared_instances[mode].status()  # its first test, too, finds the daemon running
    request.node.stash.setdefault(INSTANCES, []).append(shared_instances[mode])
    yield shared_instances[mode]
    try:
        shared_instances[mode].reset()
        shared_instances[mode].clear_work()
    except BaseException:
        shared_instances.pop(mode).close()  # so that one test's wreck fails no other
        raise


@pytest.fixture
def new_instance(request, mode):
    """new_instance(config, policies) makes an Instance for this test alone, to set up or kill."""

    def make(config=None, policies=None):
        instance = Instance(mode, config, policies)
        request.addfinalizer(instance.close)
        request.node.stash.setdefault(INSTANCES, []).append(instance)
        return instance

    return make


@pytest.fixture
def new_cluster(request, mode):
    """new_cluster(runners=2, fronts=1, ...) starts a Cluster for this test alone."""

    def make(*counts, **options):
        cluster = Cluster(mode, *counts, **options)
        request.addfinalizer(cluster.close)
        request.node.stash.setdefault(CLUSTERS, []).append(cluster)
        return cluster

    return make


@pytest.fixture
def cluster(new_cluster):
    """A Cluster of two runners and a front, for this test alone."""
    return new_cluster()


@pytest.fixture
def bucket():
    """A mock S3 bucket, for runners to share."""
    with serve_shared_bucket() as served:
        yield served


@pytest.fixture
def pair(new_cluster, bucket):
    """Two runners on that bucket."""
    return Pair(new_cluster, bucket)


@pytest.fixture
def client(instance):
    """A new connection to the shared instance, in the latest revision."""
    return instance.connect()


@pytest.fixture
def edge(instance):
    """The shared instance's Edge."""
    return Edge(instance)


@pytest.fixture
def sandbox(client):
    """A new Sandbox with default limits."""
    return Sandbox.create(client)


@pytest.fixture
def project(instance):
    """An empty Project of the shared instance's user."""
    with closing(Project(instance)) as project:
        yield project


@pytest.fixture(scope="session")
def shared_world():
    """The World, and the Instance of each mode that tests share in it."""
    with closing(World()) as world, ExitStack() as stack:
        instances = {}
        yield world, instances
        for instance in instances.values():
            stack.callback(instance.close)


@pytest.fixture
def world(shared_world):
    """The made-up host and internet, with the usual names and empty records."""
    shared_world[0].reset()
    return shared_world[0]


@pytest.fixture
def operator(request, mode, world, shared_world):
    """The Operator of an Instance in the world. It starts out with no sandbox, policy or secret."""
    instances = shared_world[1]
    if mode not in instances:
        config = {} if mode.rootless else {"socket_group": str(GROUP)}
        instances[mode] = world.adopt(Instance(mode, config))
        instances[mode].status()
    request.node.stash.setdefault(INSTANCES, []).append(instances[mode])
    operator = Operator(instances[mode])
    yield operator
    try:
        operator.reset()
        operator.instance.clear_work()
    except BaseException:
        instances.pop(mode).close()
        raise


@pytest.fixture
def sleeper():
    """As a string, a long `sleep` command whose processes the test can find on the host."""
    return Sleeper()


@pytest.fixture
def registry():
    """A scripted image registry on loopback, with no login."""
    with closing(Registry()) as registry:
        yield registry
