"""Images that one runner builds, and another uses."""

import shutil

import pytest
from harness import require
from harness.builds import build, context
from harness.images import load
from harness.shared_catalog import Pair, marked, read
from harness.templates import NO_POOL


@pytest.mark.modes("system")
def test_runners_build_on_each_others_images(new_cluster):
    require(shutil.which("buildah"), "buildah")
    pair = Pair(new_cluster, policies={"standard": {"docker": True}})
    load(pair.a, marked("base"), "base")
    build(pair.b, "FROM base\nRUN echo command >> /mark", name="first")
    dockerfile = "FROM first\nRUN echo tool >> /mark"
    assert pair.on_a.call("image_build", name="second", dockerfile=dockerfile)["status"] == "built"
    assert read(pair.on_b, "/mark", image="second") == "base\ncommand\ntool"

    definition = {"name": "shop", "dockerfile": "Dockerfile", "pool": NO_POOL}
    files = {"Dockerfile": "FROM second\nRUN echo template >> /mark", "shop.json": definition}
    done = pair.b.run("template", "add", context(pair.b, files) / "shop.json")
    assert done.returncode == 0, done.stderr
    assert read(pair.on_a, "/mark", template="shop") == "base\ncommand\ntool\ntemplate"
