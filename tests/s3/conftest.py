import pytest
import seaweed
from harness.fixtures import *  # noqa: F401, F403


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with seaweed.serve(tmp_path_factory.mktemp("s3")) as served:
        yield served


@pytest.fixture
def endpoint(s3_server):
    return s3_server[0]
