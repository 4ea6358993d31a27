"""
Tests of what only VMs do. Each daemon here has the guest's kernel and emulates the CPU, and its
policies allow both kinds of sandbox. A test runs in its first mode, and if `core`, rootless too.
"""

import pytest

pytest.register_assert_rewrite("harness")

from harness import Sandbox  # noqa: E402
from harness.fixtures import *  # noqa: E402, F401, F403


def pytest_sessionstart(session):
    session.config.option.vms = "offered"


@pytest.fixture
def vm(client):
    """A new Sandbox that is a VM, with default limits."""
    return Sandbox.create(client, isolation="vm")
