"""What the tests of archives share."""

import json

from .host import eventually


def state(sandbox):
    """As `sandbox_list` shows it, which wakes nothing. None once the sandbox is deleted."""
    entries = sandbox.client.call("sandbox_list")["sandboxes"]
    return next((entry["state"] for entry in entries if entry["sandbox"] == sandbox.id), None)


def archive(sandbox):
    eventually(lambda: sandbox.control("archive") == "archived", "the archiving")


def listed(instance):
    """What `paddock archive list` shows."""
    done = instance.run("archive", "list", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["archives"]


def restore(instance, *arguments):
    """The id of the sandbox that `paddock archive restore` makes."""
    done = instance.run("archive", "restore", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
