"""What tests of names and drains have in common."""

from subprocess import PIPE

from .host import eventually


def check_of(runner):
    """What `paddock doctor` says of its shared place."""
    return next(check for check in runner.status()["checks"] if check["name"] == "cluster")


def gather(*runners):
    """Has them look for what was handed over, as a front does while a runner drains."""
    for runner in runners:
        done = runner.run("drain", "--undo")
        assert done.returncode == 0, done.stderr


def drain(source, *takers, flags=()):
    """Runs `paddock drain` to its end. Returns the exit code, stdout and stderr."""
    process = source.popen("drain", *flags, stdout=PIPE, stderr=PIPE, text=True)
    eventually(lambda: gather(*takers) or process.poll() is not None, "the drain")
    return process.returncode, *process.communicate()


def has(client, sandbox):
    """Whether the runner at the other end has that sandbox. It takes one that is on offer."""
    return not client.result("sandbox_info", sandbox=sandbox).get("isError")
