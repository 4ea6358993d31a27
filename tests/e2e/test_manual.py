"""The manual's examples, taken from its pages and run as they stand."""

import re

import pytest
from harness.host import REPO

pytestmark = pytest.mark.modes("system")

PRELUDE = 'set -e -o pipefail; sudo() { "$@"; }'  # the real one would drop PADDOCK_HOME
WEB = "paddock create --name web"
TWO_STEPS = """
    paddock call exec '{"command": "echo one > a"}'
    paddock call exec '{"command": "echo two >> a"}'
"""

# A page, a text that one of its blocks has, what the reader has done before, and what it prints.
EXAMPLES = [
    ("cli", "paddock cp ./site", "mkdir site; touch site/index.html", "Undid step"),
    ("cli", "paddock cp notes.txt", f"""
        {WEB}; paddock create --name other; touch notes.txt; paddock exec web mkdir dist data
    """, "other"),
    ("cli", "paddock call exec --help", "echo hi > notes.txt", '"path":"notes.txt","size":3'),
    ("undo", '"until": 2', TWO_STEPS, r"one\n+two"),
    ("undo", "changes.patch", TWO_STEPS, '"step":2'),
    ("snapshots", "-v cache:/cache", "paddock create --name build", "deps:1"),
    ("archives", '"action": "archive"', WEB, '"state":"archived"'),
    ("trace", "trace export", f"{WEB}; paddock exec web echo 'a b'", "'echo' 'a b'"),
]  # fmt: skip


def run_example(instance, page, text, before=""):
    """Its stdout."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (REPO / f"docs/{page}.md").read_text(), re.M | re.S)
    (block,) = [each for each in blocks if text in each]
    env = {"PATH": f"{instance.bin}:{instance.env['PATH']}"}
    done = instance.run("-c", f"{PRELUDE}\n{before}\n{block}", program="bash", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page, text, before, printed", EXAMPLES, ids=[e[1] for e in EXAMPLES])
def test_an_example_runs(instance, page, text, before, printed):
    assert printed in run_example(instance, page, text, before)


def test_the_operators_examples_run(new_instance):
    instance = new_instance({"spares": 0})
    assert "by the rule db.internal:5432" in run_example(instance, "network", "policy check")
    assert "Revoked" in run_example(instance, "remote", "token revoke")
