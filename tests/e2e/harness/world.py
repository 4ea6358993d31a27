"""
A made-up host and internet, for tests of the way out. Nothing in it can reach a real network.

Every server listens on every address, the host's own and its loopback too, so a connection that
fails was refused by Paddock. They run as threads of the test, on sockets from namespaces.py.
"""

import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from . import namespaces, servers
from .host import HANG_SECONDS, IS_ROOT, require

PUBLIC, OTHER_PUBLIC, PUBLIC_V6 = "11.0.0.1", "11.0.0.2", "2a0f:1::1"
PRIVATE, PRIVATE_V6, METADATA = "10.1.2.3", "fd12::3", "169.254.169.254"
OWN, OWN_V6 = "11.9.0.2", "2a0f:9::2"  # the host's, which look public
RESOLVER = "10.0.0.53"
# IPv6 forms that lead to PRIVATE: NAT64, 6to4, Teredo and IPv4-compatible.
TUNNELLED = ["64:ff9b::a01:203", "2002:a01:203::1", "2001:0:b00:1::f5fe:fdfc", "::a01:203"]
NOT_PUBLIC = [PRIVATE, "172.16.0.1", "192.168.0.1", "100.64.0.1", METADATA, PRIVATE_V6, *TUNNELLED]

GREETER, OTHER_GREETER, ECHO, UNTRUSTED, PROXY = 7000, 7001, 7007, 8443, 3128
SERVICES = {
    22: servers.greet,
    80: servers.serve_http,
    443: servers.serve_https,
    GREETER: servers.greet,
    OTHER_GREETER: servers.greet,
    ECHO: servers.echo,
    UNTRUSTED: servers.serve_untrusted,
    PROXY: servers.serve_proxy,
}

API, WEB, OTHER, MIRROR = "api.shop.test", "www.shop.test", "www.other.test", "apt.mirror.test"
NAMES = {API: [PUBLIC], WEB: [PUBLIC], OTHER: [OTHER_PUBLIC], MIRROR: [PRIVATE]}
CERTIFIED = ["*.shop.test", "*.other.test", "*.docker.io"]

# The host's settings. Without subordinate ids, since a user's namespace maps only one id.
ETC = {
    "resolv.conf": f"nameserver {RESOLVER}\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "hosts": f"127.0.0.1 localhost\n{OTHER_PUBLIC} in-hosts-file.test\n",
    "apt/sources.list": f"deb http://{MIRROR}/debian stable main\n",
    "subuid": "",
    "subgid": "",
}


def in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


class World:
    """
    `names` is the resolver's zone: lists of addresses, or functions of the record type that return
    one. The servers record `queries` (names), `hits` (address and port of each connection),
    `requests` (servers.Seen) and `tunnels` (the lines of each request to the proxy).
    """

    services = SERVICES

    def __init__(self):
        for program in ("ip", "openssl"):
            require(shutil.which(program, path=f"{os.defpath}:/usr/sbin"), program)
        self.scratch = Path(tempfile.mkdtemp(prefix="paddock-world-"))
        self.scratch.chmod(0o755)
        self.repositories = self.scratch / "repositories"
        self.go_on = threading.Event()
        self.reset()
        self.ca_file = self._certify("ca", "basicConstraints=critical,CA:TRUE")
        self.identities = {"trusted": self._identity("trusted", issuer="ca")}
        self.identities["untrusted"] = self._identity("untrusted")

        resolver, *listeners = self._sockets = self._make_namespaces()
        in_background(self._resolve, resolver)
        for listener in listeners:
            in_background(self._accept, listener)

    def reset(self):
        self.go_on.set()
        self.go_on = threading.Event()
        self.names, self.passwords, self.proxy_refuses = dict(NAMES), {}, False
        self.forget()

    def forget(self):
        """Empties the records."""
        self.queries, self.hits, self.requests, self.tunnels = [], [], [], []

    def adopt(self, instance):
        """Makes `instance` run on the made-up host, and trust its CA. Returns it."""
        instance.entrance = self._entrance(instance.work)
        instance.env["SSL_CERT_FILE"] = str(self.ca_file)
        return instance

    def enter(self):
        """Moves this thread, and those that it starts, to the made-up host's network. For root."""
        with open(f"/proc/{self._holder.pid}/ns/net") as network:
            namespaces.check(namespaces.libc.setns(network.fileno(), namespaces.CLONE_NEWNET))

    def run(self, *argv):
        """The output of a program on the made-up host."""
        argv = [*self._entrance("/"), *map(str, argv)]
        return subprocess.check_output(argv, text=True, timeout=HANG_SECONDS)

    def add_repository(self, password=None):
        """
        Returns the URL and the folder of a new git repository. Its file `version` holds "one" at
        the tag v1, "two" on main, and "three" on the branch next.
        """
        name = f"{secrets.token_hex(4)}.git"
        script = """
            git init -q -b main "$0.work" && cd "$0.work"
            git config user.name Test && git config user.email test@shop.test
            commit() { echo $1 > version; git add version; git commit -qm $1; }
            commit one; git tag v1; commit two
            git checkout -qb next; commit three; git checkout -q main
            git clone -q --bare . "$0"
        """
        folder = self.repositories / name
        subprocess.run(["sh", "-ec", script, folder], env={"PATH": os.defpath}, check=True)
        self.passwords[name] = password
        return f"https://{API}/git/{name}", folder

    def close(self):
        self.go_on.set()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # wakes its thread
            each.close()
        self._channel.close()
        self._holder.wait(HANG_SECONDS)
        shutil.rmtree(self.scratch)

    def _entrance(self, folder):
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        enter = ["nsenter", f"--target={self._holder.pid}", *user, "--net", "--mount"]
        return [*enter, "env", f"--chdir={folder}"]

    def _make_namespaces(self):
        etc = self.scratch / "etc"
        (etc / "apt").mkdir(parents=True)
        (etc / "apt").chmod(0o755)
        for name, content in ETC.items():
            (etc / name).write_text(content)
            (etc / name).chmod(0o644)
        plan = {
            "outer_namespaces": {k: os.readlink(f"/proc/self/ns/{k}") for k in ("net", "mnt")},
            "binds": {f"/etc/{path.name}": str(path) for path in etc.iterdir()},
            "own": [f"{OWN}/24", f"{OWN_V6}/64"],
            "router": ["11.9.0.1/24", "2a0f:9::1/64"],
            "remote": [PUBLIC, OTHER_PUBLIC, PUBLIC_V6, RESOLVER, *NOT_PUBLIC],
            "resolver": RESOLVER,
            "ports": list(SERVICES),
        }
        user = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
        program = [sys.executable, "-I", Path(__file__).with_name("namespaces.py")]
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._holder = subprocess.Popen(
                ["unshare", *user, "--net", "--mount", *program, json.dumps(plan)],
                stdin=theirs,
                env={"PATH": f"{os.defpath}:/usr/sbin"},
            )
        _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 64)
        assert descriptors, "the namespaces could not be made"
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def _certify(self, name, *extensions, issuer=None):
        argv = (
            "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
        )
        argv += ["-subj", f"/CN=Test {name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        argv += ["-config", os.devnull, *(word for e in extensions for word in ("-addext", e))]
        if issuer:
            argv += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
        subprocess.run(argv, cwd=self.scratch, check=True, capture_output=True)
        (self.scratch / f"{name}.pem").chmod(0o644)
        return self.scratch / f"{name}.pem"

    def _identity(self, name, issuer=None):
        names = "subjectAltName=" + ",".join(f"DNS:{each}" for each in CERTIFIED)
        certificate = self._certify(name, names, issuer=issuer)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        return context

    def _resolve(self, resolver):
        with suppress(OSError):
            while (received := resolver.recvfrom(4096))[0]:
                resolver.sendto(servers.answer_query(self, received[0]), received[1])

    def _accept(self, listener):
        port = listener.getsockname()[1]
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                self.hits.append((servers.local_address(connection), port))
                in_background(self._serve, SERVICES[port], connection)

    def _serve(self, service, connection):
        # Many tests cut a connection short, or send what is no request.
        with connection, suppress(OSError, ValueError, IndexError):
            service(self, connection)
