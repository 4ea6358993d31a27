"""The entry that `paddock install --ssh` prints, on a laptop that reaches us only by sshd."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from harness import BUILD, Client, Sandbox, eventually, require

BOX, LAPTOP = "192.0.2.1", "192.0.2.2"
SSHD = shutil.which("sshd", path=f"/usr/sbin:{BUILD}/openssh-server/usr/sbin")

SSHD_CONFIG = """
ListenAddress {box}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
UsePAM no
"""
SSH_CONFIG = """
Host box
HostName {box}
IdentityFile {folder}/user
IdentityAgent none
UserKnownHostsFile {folder}/known_hosts
"""
# In a mount namespace of its own, where the user has an account.
START_SSHD = """
    mount -t tmpfs -o mode=755 tmpfs /run && mkdir -m 755 /run/sshd &&
    mount --bind "$0/passwd" /etc/passwd && exec "$1" -D -e -f "$0/sshd_config"
"""


@contextmanager
def running(*argv):
    with subprocess.Popen(argv) as process:
        try:
            yield process
        finally:
            process.terminate()


def sshd_listens():
    with socket.socket() as probe:
        return probe.connect_ex((BOX, 22)) == 0


def prepare_keys(project):
    folder = project.mkdir(project.scratch / "ssh")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "user.pub").chmod(0o644)
    (folder / "known_hosts").write_text(f"{BOX} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(SSHD_CONFIG.format(box=BOX, folder=folder))
    (folder / "ssh_config").write_text(SSH_CONFIG.format(box=BOX, folder=folder))
    accounts = [
        "root:*:0:0::/:/bin/false",
        "sshd:*:65533:65533::/run/sshd:/bin/false",
        f"dev:*:{project.uid}:{project.uid}::{project.home}:/bin/sh",
    ]
    (folder / "passwd").write_text("\n".join(accounts) + "\n")
    (folder / "passwd").chmod(0o644)
    return folder


@pytest.fixture
def laptop(project):
    """A command under which others run on the laptop, and the path of its ssh config."""
    require(SSHD, "sshd")
    folder = prepare_keys(project)
    with ExitStack() as stack:
        pid = stack.enter_context(running("unshare", "--net", "sleep", "infinity")).pid
        eventually(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n", "the laptop")
        enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        wire = "address add {0}/24 dev {1}\nlink set {1} up\nlink set lo up\n"
        pair = f"link add box type veth peer name wifi netns {pid}\n"
        ip = ["ip", "-batch", "-"]
        subprocess.run(ip, input=pair + wire.format(BOX, "box"), text=True, check=True)
        subprocess.run(enter + ip, input=wire.format(LAPTOP, "wifi"), text=True, check=True)

        stack.enter_context(running("unshare", "--mount", "sh", "-c", START_SSHD, folder, SSHD))
        eventually(sshd_listens, "sshd")
        yield enter, folder / "ssh_config"


@pytest.mark.parametrize("project", ["rootless"], indirect=True)
def test_a_laptop_runs_commands_and_opens_links(project, laptop):
    enter, ssh_config = laptop
    before = project.snapshot()
    snippet = project.succeed("install", "claude-desktop", "--ssh", "dev@box")
    assert project.snapshot() == before and not project.exists(project.home / ".config")
    entry = json.loads(snippet)["mcpServers"]["paddock"]

    def open_window():
        argv = [*enter, entry["command"], "-F", ssh_config, *entry["args"]]
        return Client(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def browse(url):
        argv = [*enter, "curl", "-fsSL", "--noproxy", "*", "--cookie", "", url]
        return subprocess.run(argv, capture_output=True, text=True).stdout

    first = open_window()
    sandbox = Sandbox(first, first.call("exec", command="true")["sandbox"])
    sandbox.spawn("python3 -m http.server 8000 --bind 127.0.0.1")
    eventually(lambda: 8000 in sandbox.info()["ports"], "the server to listen")
    url = sandbox.call("preview_link", port=8000, path="/word.txt")["url"]
    assert browse(url) == "marmalade\n"

    # Its tunnel's port is taken, which must not stop it.
    second = open_window()
    assert second.call("exec", command="cat word.txt")["sandbox"] == sandbox.id
    assert (second.close(), first.close()) == (0, 0)
    assert browse(url) == ""
