"""The `host` image: the host's programs, and nothing private of the host's."""

import os

import pytest
from harness import require

each_kind_of_ids = pytest.mark.modes("system", "system-folders", "rootless", "rootless-subuids")


@each_kind_of_ids
def test_python_works_with_threads_processes_and_tls(sandbox):
    program = """
import getpass, multiprocessing, socket, sqlite3, ssl, tempfile
with multiprocessing.Pool(2) as pool, tempfile.NamedTemporaryFile() as file:
    sqlite3.connect(file.name).execute("create table t (x)")
    print(sum(pool.map(abs, [-1, -2])), getpass.getuser(), socket.gethostbyname("localhost"))
ssl.create_default_context()
"""
    assert sandbox.run("python3 -", stdin=program) == "3 root 127.0.0.1\n"


def test_node_works_with_children_and_servers(sandbox):
    require(os.path.exists("/usr/bin/node"), "/usr/bin/node")
    program = """
const body = require("child_process").execSync("echo hello");
const server = require("http").createServer((_, response) => response.end(body));
server.listen(0, "127.0.0.1", async () => {
    const response = await fetch(`http://127.0.0.1:${server.address().port}`);
    process.stdout.write(await response.text(), () => process.exit());
});
"""
    assert sandbox.run("node -", stdin=program) == "hello\n"


@each_kind_of_ids
def test_gcc_builds_a_program_that_can_be_installed(sandbox):
    program = '#include <stdio.h>\nint main(void) { puts("built"); }\n'
    assert sandbox.run("cc -xc - -o /usr/local/bin/built && built", stdin=program) == "built\n"


@pytest.mark.modes("system", "system-folders")
def test_a_debian_package_installs_and_the_hosts_files_can_be_replaced(sandbox):
    require(os.path.exists("/usr/bin/dpkg"), "dpkg")
    sandbox.prove_contained()
    control = "Package: probe\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: b\n"
    sandbox.run("mkdir -p p/DEBIAN p/usr/bin; cat > p/DEBIAN/control", stdin=control)
    sandbox.run("ln -s echo p/usr/bin/probe; dpkg-deb -b p && dpkg -i p.deb")
    assert sandbox.run("probe installed") == "installed\n"

    sandbox.run("echo 'echo replaced' > /usr/bin/yes")
    assert sandbox.run("/usr/bin/yes") == "replaced\n"
    assert os.path.getsize("/usr/bin/yes") > 1000


def test_the_image_has_no_homes_keys_or_logs_of_the_host(sandbox):
    private = "/home /root/.ssh /etc/ssh /etc/ssl/private /etc/apt/auth.conf* /var/log /mnt /srv"
    found = sandbox.run(f"touch /var/log/control; find {private} -type f -size -999 2>&-; :")
    assert found == "/var/log/control\n"
    people = sandbox.run("awk -F: '$3 >= 1000 && $3 < 65534' /etc/passwd")
    assert [line.split(":")[0] for line in people.splitlines()] == ["user"]  # the image's own


@pytest.mark.modes("system")
def test_what_only_root_may_read_in_usr_is_hidden(sandbox):
    sandbox.run("install -m600 /dev/null /usr/control")
    assert sandbox.run("find /usr ! -type l ! -perm -o=r -prune") == "/usr/control\n"
