"""
Kinds of fault that other runtimes have had. Each guard probes the test's own canaries, and has a
control which shows that the probe works where it is allowed to.
"""

import json
import os
import platform
import secrets
import socket
import subprocess
import sys

import pytest
from harness import Sandbox, Sleeper, require
from harness.host import proc_status, proc_text

# Each probe prints a JSON object of its attempts: "ok", or the name of the error.
PROBE_PRELUDE = """
import ctypes, errno, json, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)

def syscall(*arguments):
    if libc.syscall(*map(ctypes.c_long, arguments)) < 0:
        raise OSError(ctypes.get_errno(), "")

def outcome(attempt):
    try:
        attempt()
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]

def report(**attempts):
    print(json.dumps({name: outcome(attempt) for name, attempt in attempts.items()}))
"""

# Numbers on x86-64 and arm64, and arguments that the kernel rejects before it does anything.
REFUSED_CALLS = {
    "unshare": (272, 97, [0x10000000 | 1]),  # CLONE_NEWUSER, with a flag that doesn't exist
    "clone": (56, 220, [0x10000000 | 0x200]),  # CLONE_NEWUSER, which excludes CLONE_FS
    "clone3": (435, 435, [0, 0]),
    "mount": (165, 40, [1, 1, 1, 0, 0]),
    "setns": (308, 268, [-1, 0]),
    "bpf": (321, 280, [-1, 0, 0]),
    "io_uring_setup": (425, 425, [0, 0]),
    "keyctl": (250, 219, [-1]),
    "userfaultfd": (323, 282, [-1]),
    "perf_event_open": (298, 241, [0, 0, 0, 0, -1]),
    "ioctl(BTRFS_IOC_SNAP_CREATE)": (16, 29, [-1, 0x50009401, 0]),
    "ioctl(BTRFS_IOC_SUBVOL_CREATE)": (16, 29, [-1, 0x5000940E, 0]),
    "ioctl(BTRFS_IOC_SNAP_CREATE_V2)": (16, 29, [-1, 0x50009417, 0]),
    "ioctl(BTRFS_IOC_SUBVOL_CREATE_V2)": (16, 29, [-1, 0x50009418, 0]),
    "ioctl(BTRFS_IOC_SUBVOL_SETFLAGS)": (16, 29, [-1, 0x4008941A, 0]),
    "socket(AF_VSOCK)": (41, 198, [40, -1, 0]),
    "socket(AF_INET, SOCK_PACKET)": (41, 198, [2, 10 | 0x100, 0]),  # means AF_PACKET
    "socket(IPPROTO_SCTP)": (41, 198, [2, 1 | 0x100, 132]),
}

# Docker's default capabilities, without CAP_MKNOD.
CAPABILITIES = 0xA80425FB & ~(1 << 27)


def probe(sandbox, code, *args):
    done = sandbox.call("exec", argv=["python3", "-c", PROBE_PRELUDE + code, *map(str, args)])
    assert done.get("exit_code") == 0, done
    return json.loads(done["stdout"])


def probe_host(code, *args):
    argv = [sys.executable, "-c", PROBE_PRELUDE + code, *map(str, args)]
    return json.loads(subprocess.check_output(argv))


@pytest.mark.core
@pytest.mark.parametrize("how", [{}, {"tty": True}, {"background": True}, {"shell": "main"}])
def test_a_command_sees_only_descriptors_0_1_and_2(sandbox, how):
    def descriptors(prefix):
        command = prefix + "sh -c 'ls /proc/$$/fd; :'"
        process = sandbox.exec(command, **how)["process"]
        return sandbox.finish(process, cursor=0)["stdout"].split()

    assert descriptors("") == ["0", "1", "2"]
    assert descriptors("7</dev/null ") == ["0", "1", "2", "7"]


def test_what_the_first_client_inherited_goes_no_further(new_instance):
    instance = new_instance()
    planted = secrets.token_hex(16)
    path = instance.write(planted, "")
    with open(path) as file:
        client = instance.connect(env={"PLANTED": planted}, pass_fds=[file.fileno()])
    look = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; ls -l /proc/[0-9]*/fd; :"

    seen = Sandbox.create(client).run(look, max_bytes=100_000)
    assert planted not in seen and str(instance.home) not in seen
    assert planted in Sandbox.create(client, env={"PLANTED": planted}).run(look)


def test_commands_and_their_environment_stay_out_of_the_log(instance, client):
    planted = secrets.token_hex(16)
    sandbox = Sandbox.create(client, env={"TOKEN": planted})
    assert planted in sandbox.run("echo $TOKEN; cat", stdin=planted, env={"OTHER": planted})
    sandbox.fail("exec", command="true", env={"OTHER": planted}, cwd="/nowhere")
    assert planted not in instance.log() + json.dumps(sandbox.info())


@pytest.mark.core
def test_init_cannot_be_written_or_traced(sandbox):
    attempts = """
pid = int(sys.argv[1])
ptrace = {"x86_64": 101, "aarch64": 117}[os.uname().machine]
report(
    exe=lambda: os.open(f"/proc/{pid}/exe", os.O_PATH),
    mem=lambda: os.open(f"/proc/{pid}/mem", os.O_RDWR),
    descriptors=lambda: os.readlink(f"/proc/{pid}/fd/0"),
    root=lambda: os.listdir(f"/proc/{pid}/root"),
    seize=lambda: syscall(ptrace, 0x4206, pid, 0, 0),
)
"""
    sandbox.prove_contained()
    assert set(probe(sandbox, attempts, 1).values()) <= {"EACCES", "EPERM"}

    own_child = """
import subprocess
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
sys.argv[1:] = [child.pid]
"""
    assert set(probe(sandbox, own_child + attempts).values()) == {"ok"}


@pytest.mark.core
def test_seccomp_refuses_the_calls_that_open_up_the_kernel(sandbox):
    require(platform.machine() in ("x86_64", "aarch64"), "x86-64 or arm64")
    column = platform.machine() == "aarch64"
    calls = json.dumps({name: [row[column], *row[2]] for name, row in REFUSED_CALLS.items()})
    attempts = "report(**{n: lambda c=c: syscall(*c) for n, c in json.loads(sys.argv[1]).items()})"

    inside = probe(sandbox, attempts, calls)
    assert {name: why for name, why in inside.items() if why not in ("EPERM", "ENOSYS")} == {}
    # The host may lack or forbid some of the others.
    outside = probe_host(attempts, calls)
    assert {outside[name] for name in ("unshare", "clone", "socket(AF_VSOCK)")} == {"EINVAL"}


@pytest.mark.core
def test_a_command_has_few_capabilities_and_a_filter(sandbox):
    status = dict(line.split(":\t") for line in sandbox.run("cat /proc/self/status").splitlines())
    assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == CAPABILITIES
    assert status["Seccomp"] == "2"
    assert sandbox.exec("mknod device c 1 3")["exit_code"] == 1
    sandbox.run("mknod fifo p")


@pytest.mark.core
@pytest.mark.modes("system", "rootless", "rootless-subuids")
def test_root_inside_is_unprivileged_outside(instance, client, mode):
    def host_uid():
        sandbox, sleeper = Sandbox.create(client), Sleeper()
        assert sandbox.run("id -u") == "0\n"
        sandbox.spawn(str(sleeper))
        status = proc_status(*sleeper.wait_running())
        assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
        return status["Uid"][0]

    first, second = host_uid(), host_uid()
    if not mode.rootless:
        assert abs(int(first) - int(second)) >= 65536
        assert all(2**30 <= int(uid) <= 0x6FFF0000 - 65536 for uid in (first, second))


@pytest.mark.core
def test_every_namespace_is_the_sandboxs_own(client):
    links = [f"/proc/self/ns/{kind}" for kind in "user mnt pid net ipc uts cgroup".split()]
    first, second = (Sandbox.create(client).run("readlink " + " ".join(links)) for _ in range(2))
    names = [*first.split(), *second.split(), *map(os.readlink, links)]
    assert len(set(names)) == 3 * len(links)


def test_sandboxes_share_no_files_or_processes(client, sleeper):
    first, second = Sandbox.create(client), Sandbox.create(client)
    places = "/workspace /tmp /dev/shm /run /etc /usr/local/bin"
    first.run(f"for place in {places}; do touch $place/canary; done")
    first.spawn(str(sleeper))
    sleeper.wait_running()

    look = f"find {places} -maxdepth 1 -name canary | wc -l; pgrep -cx sleep; :"
    assert first.run(look).split() == ["6", "1"]
    assert second.run(look).split() == ["0", "0"]
    first.call("sandbox_delete")
    assert Sandbox.create(client).run(look).split() == ["0", "0"]


@pytest.mark.core
def test_the_hosts_files_are_out_of_sight_and_reach(instance, sandbox):
    canary = instance.write("canary", "untouched")
    attempts = """
path, socket_path = sys.argv[1:]
report(
    direct=lambda: open(path),
    climbing=lambda: open("/proc/self/cwd" + "/.." * 20 + path),
    through_root=lambda: open("/proc/self/root" + path),
    socket=lambda: os.stat(socket_path),
)
"""
    assert set(probe(sandbox, attempts, canary, instance.socket).values()) == {"ENOENT"}
    assert set(probe_host(attempts, canary, instance.socket).values()) == {"ok"}

    name = f"/usr/local/bin/{secrets.token_hex(8)}"
    sandbox.prove_contained()
    sandbox.run(f"mkdir -p {canary.parent}; echo changed | tee {canary} {name}")
    assert canary.read_text() == "untouched" and not os.path.exists(name)


@pytest.mark.storage
def test_links_left_at_mount_points_lead_nowhere_on_the_next_start(instance, sandbox):
    folder = instance.work / secrets.token_hex(8)
    folder.mkdir()
    canary = instance.write(folder / "canary", "untouched")
    sandbox.prove_contained()
    sandbox.run(
        f"for name in hosts hostname resolv.conf; do ln -sf {canary} /etc/$name; done; "
        f"for name in /tmp /run /workspace /root; do rm -rf $name && ln -s {folder} $name; done; :"
    )
    assert sandbox.run("readlink /etc/resolv.conf", cwd="/") == f"{canary}\n"

    sandbox.control("stop")
    sandbox.run("true", cwd="/")
    sandbox.call("sandbox_delete")
    assert list(folder.iterdir()) == [canary] and canary.read_text() == "untouched"
    assert str(folder) not in proc_text("self", "mountinfo")


@pytest.mark.core
def test_the_kernels_controls_are_closed(sandbox):
    # These open for writing, and write nothing.
    attempts = "report(**{path: lambda p=path: os.open(p, os.O_WRONLY) for path in sys.argv[1:]})"
    closed = """/proc/sys/kernel/core_pattern /proc/sys/vm/drop_caches /proc/sys/kernel/hostname
        /sys/kernel/uevent_helper /sys/fs/cgroup/memory.max /sys/fs/cgroup/cgroup.procs
        /sys/fs/cgroup/memory/memory.limit_in_bytes /dev/kmsg""".split()
    outcomes = probe(sandbox, attempts, "/proc/self/comm", *closed)
    assert [path for path, why in outcomes.items() if why == "ok"] == ["/proc/self/comm"]

    devices = sandbox.run("find /dev -maxdepth 1 ! -type d ! -xtype d -xtype b,c -printf '%f '")
    harmless = {"null", "zero", "full", "random", "urandom", "tty", "ptmx", "stdin"}
    assert "null" in devices.split() and set(devices.split()) <= harmless


@pytest.mark.core
def test_loopback_is_the_sandboxs_own_and_it_has_no_other_link(sandbox):
    attempts = """
port, name = int(sys.argv[1]), "\\0" + sys.argv[2]
report(
    tcp=lambda: socket.create_connection(("127.0.0.1", port)),
    abstract=lambda: socket.socket(socket.AF_UNIX).connect(name),
)
"""
    name = secrets.token_hex(8)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("\0" + name)
        abstract.listen()
        port = tcp.getsockname()[1]
        assert set(probe(sandbox, attempts, port, name).values()) == {"ECONNREFUSED"}
        assert set(probe_host(attempts, port, name).values()) == {"ok"}

    own = """
server = socket.create_server(("127.0.0.1", 80))
report(localhost=lambda: socket.create_connection(("localhost", 80)))
"""
    assert probe(sandbox, own) == {"localhost": "ok"}
    assert sandbox.run("tail -n +2 /proc/net/route") == ""
    assert sandbox.run("grep -lx 0x.*[13579bdf] /sys/class/net/*/flags").split() == [
        "/sys/class/net/lo/flags"  # the only link that is up
    ]


@pytest.mark.parametrize("text", ["--version", "-rf", "; touch ran", "$(touch ran)", "`touch ran`"])
def test_dashes_and_shell_characters_are_data_in_every_field(client, text):
    sandbox = Sandbox.create(client, env={"A": text, text: "x"}, labels={text: text})
    assert sandbox.info()["labels"] == {text: text}
    assert client.fail("sandbox_create", name=text).code == "invalid_argument"
    assert text in client.fail("sandbox_create", image=text).text
    assert client.fail("sandbox_info", sandbox=text).code == "not_found"

    assert sandbox.call("exec", argv=["printf", "%s", text])["stdout"] == text
    sandbox.result("exec", argv=[text])
    sandbox.call("exec", argv=["mkdir", "--", text])
    for shell in ({}, {"shell": "main"}):
        shown = sandbox.run('echo "$A|$B|$PWD"', env={"B": text}, cwd=text, **shell)
        assert shown == f"{text}|{text}|/workspace/{text}\n"
    assert sandbox.run("pwd", shell="main") in ("/workspace\n", f"/workspace/{text}\n")
    for field in ("user", "shell"):
        sandbox.fail("exec", command="true", **{field: text})
    sandbox.fail("process_kill", process=text)
    sandbox.fail("process_kill", process=sandbox.spawn("cat"), signal=text)

    path = f"{text}/{text}"
    sandbox.call("file_write", path=path, content="old")
    sandbox.call("file_edit", path=path, old_text="old", new_text=text)
    assert sandbox.call("file_read", path=path)["content"] == text
    assert sandbox.call("file_list", path=text, glob=text)["entries"]
    sandbox.call("file_search", path=text, pattern=text, glob=text)

    find = "find /workspace -name ran"
    assert sandbox.run(find) == ""
    sandbox.run(": $(touch ran)")
    assert sandbox.run(find) == "/workspace/ran\n"


def test_a_command_that_starts_with_a_dash_is_no_option_of_the_shell(sandbox):
    done = sandbox.exec("--version")
    assert done["exit_code"] == 127 and "not found" in done["stderr"]


def test_terminal_escapes_stay_text_in_what_the_cli_prints(instance, sandbox):
    hostile = "\x1b]0;title\x07\x1b[2J<b>"
    sandbox.call("sandbox_update", labels={"note": hostile})
    listing = instance.run("call", "sandbox_list").stdout
    assert json.loads(listing)["sandboxes"][0]["labels"] == {"note": hostile}

    failure = instance.run("call", "sandbox_info", json.dumps({"sandbox": hostile}))
    assert failure.returncode == 1 and "title" in failure.stdout + failure.stderr
    assert "\x1b" not in listing + failure.stdout + failure.stderr


@pytest.mark.core
@pytest.mark.modes("system")
def test_only_the_launcher_is_root(instance):
    status = instance.status()
    assert proc_status(status["launcher_pid"])["Uid"] == ["0"] * 4
    daemon, gateway = (proc_status(status[f"{role}_pid"]) for role in ("daemon", "gateway"))
    for each in (daemon, gateway):
        assert "0" not in each["Uid"] + each["Gid"] + each["Groups"]
    assert (int(daemon["CapPrm"][0], 16), daemon["Seccomp"]) == (0, ["2"])

    def maps_lmdb(role):
        return ".mdb" in proc_text(status[f"{role}_pid"], "maps")

    assert maps_lmdb("daemon") and not maps_lmdb("launcher") and not maps_lmdb("gateway")
