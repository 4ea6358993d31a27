"""What the folders back end must get right below a real overlay, where unit tests can't go."""

import pytest

from harness import Sandbox

MAPPER = """
import mmap, os, sys
fd = os.open("mapped", os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, 3)
page = mmap.mmap(fd, 3)
os.close(fd)
print("ready", flush=True)
while True:
    page[:] = open("/dev/shm/in", "rb").read()
    open("/dev/shm/out", "wb").close()
"""

# An ACL that lets uid 1000 read, and the capability CAP_NET_RAW.
ATTRIBUTES = {
    "system.posix_acl_access": "02000000"
    "01000600ffffffff02000400e803000004000000ffffffff10000400ffffffff20000000ffffffff",
    "security.capability": "0100000200200000000000000000000000000000",
}


@pytest.mark.modes("system-folders", "rootless")
def test_a_write_through_a_mapping_reaches_its_checkpoint(sandbox):
    """Only the first write to a page changes the file's times."""
    sandbox.run("mkfifo /dev/shm/in /dev/shm/out")
    mapper = sandbox.call("exec", argv=["/usr/bin/python3", "-c", MAPPER], background=True)
    sandbox.expect(mapper["process"], "ready")
    steps = {
        text: sandbox.exec(f"printf {text} >/dev/shm/in; cat /dev/shm/out")["step"]
        for text in ("one", "two", "six")
    }
    for text, step in steps.items():
        sandbox.call("sandbox_rollback", step=step)
        assert sandbox.run("cat mapped") == text


@pytest.mark.modes("system-folders", "rootless-subuids")
def test_acls_and_capabilities_come_back(sandbox):
    def python(code):
        return f'/usr/bin/python3 -ISc "import os; {code}"'

    sandbox.run("echo text >file; chown 7:8 file")
    for key, value in ATTRIBUTES.items():
        sandbox.run(python(f"os.setxattr('file', '{key}', bytes.fromhex('{value}'))"))
    show = python(f"print([os.getxattr('file', key) for key in {list(ATTRIBUTES)}])")
    before = sandbox.exec(f"{show} && stat -c '%a %u:%g %y' file")
    assert before["exit_code"] == 0, before

    sandbox.run("rm file")
    sandbox.call("sandbox_rollback", step=before["step"])
    assert sandbox.run(f"{show} && stat -c '%a %u:%g %y' file") == before["stdout"]


@pytest.mark.modes("system-folders", "rootless")
def test_steps_that_change_nothing_make_no_tree(new_instance):
    instance = new_instance()
    sandbox = Sandbox.create(instance.connect())

    def trees():
        sandbox.run("true")  # waits for the checkpoint of the step before
        return [path.name for path in instance.home.glob(f"*/frozen/{sandbox.id}/[0-9]*")]

    sandbox.run("true")
    assert trees() == []
    step = sandbox.exec("echo text >file; rm -r /etc/xdg")["step"]
    assert trees() == ["1"]
    sandbox.control("stop")
    sandbox.run("cat file")
    assert trees() == ["1"]
    sandbox.call("sandbox_rollback", step=step)
    sandbox.run("cat file")
    assert trees() == ["1"]
