"""The core of the end-to-end tests, on cgroup v2 and Debian's kernel."""

import re

import pytest
from guest import CHECKOUT

SUITE_SECONDS = 1200

# The tests move to a leaf of a delegated scope, and are given another for the daemons.
SUITE = """
systemd-run {manager} --scope --quiet --property=Delegate=yes bash -ec '
    scope=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
    mkdir "$scope/tests" "$scope/daemons"
    echo $$ > "$scope/tests/cgroup.procs"
    echo +cpu +memory +pids > "$scope/cgroup.subtree_control"
    cd {checkout}
    export CI=true PADDOCK_TEST_CGROUP="$scope/daemons"
    exec python3 -m pytest -q --tb=short -m core --mode {mode} tests/e2e
'
"""


def test_the_guest_has_only_cgroup_v2_and_no_network(guest):
    assert guest.run("stat -f -c %T /sys/fs/cgroup") == "cgroup2fs\n"
    assert guest.run("cat /proc/1/comm") == "systemd\n"
    assert guest.run("ls /sys/class/net") == "lo\n"


@pytest.mark.parametrize("mode, user", [("system", "root"), ("rootless", "bob")])
def test_the_core_tests_pass(guest, mode, user):
    manager = "--system" if user == "root" else "--user"
    script = SUITE.format(manager=manager, checkout=CHECKOUT, mode=mode)
    output = guest.run(script, user, login=True, seconds=SUITE_SECONDS)
    print(output)
    assert re.search(r"\b[1-9]\d* passed", output)
