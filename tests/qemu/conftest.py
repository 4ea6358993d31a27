"""Tests in an emulated Debian machine, which has what most users have: systemd and cgroup v2."""

import platform

import pytest
from guest import Guest
from harness import BUILD, require
from harness.host import IS_ROOT
from image import build


@pytest.fixture(scope="session")
def image():
    require(platform.machine() == "x86_64", "an x86-64 host", expected=True)
    require(IS_ROOT, "root, to build the guest's disk", expected=True)
    return build(BUILD / "qemu")


@pytest.fixture(scope="module")
def guest(image, tmp_path_factory):
    """A Guest that is booted afresh for each file. alice may use sudo, and bob may not."""
    guest = Guest(image, tmp_path_factory.mktemp("guest"))
    yield guest
    guest.close()
