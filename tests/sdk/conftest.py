"""Fixtures for the official clients and checkers."""

import os
import shutil
from contextlib import closing

import pytest
from harness import BUILD, MODES, Instance
from harness.host import IS_ROOT


@pytest.fixture
def instance():
    with closing(Instance(MODES["system" if IS_ROOT else "rootless"])) as instance:
        yield instance


@pytest.fixture(scope="session")
def find_program():
    """Looks first where `./dev test sdk` installs what the host lacks."""
    path = f"{BUILD / 'sdk-env' / 'bin'}:{os.environ['PATH']}"
    return lambda name: shutil.which(name, path=path)
