"""Other people's programs run here, so the whole suite moves to a network with only loopback."""

import ctypes
import os
import subprocess
from contextlib import closing

import pytest
from harness import MODES, Instance, Project, require
from harness.host import IS_ROOT

CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="session", autouse=True)
def own_network():
    require(IS_ROOT, "root, for a network namespace")
    outer = os.readlink("/proc/thread-self/ns/net")
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    assert os.readlink("/proc/thread-self/ns/net") != outer
    subprocess.run("ip link set lo up".split(), check=True)


@pytest.fixture
def project(request):
    """A repository with one file. The parameter, if there is one, names the mode."""
    with closing(Instance(MODES[getattr(request, "param", "system")])) as instance:
        with closing(Project(instance, "it's my project")) as project:
            project.commit({"word.txt": "marmalade\n"})
            yield project
