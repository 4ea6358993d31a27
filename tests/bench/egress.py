"""The way out of a sandbox beside direct loopback: the same client, and the same servers."""

import base64
import os
import secrets
import statistics
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

from figures import judge, show_in_turn
from subjects import Paddock, program

SITE = "bench.test"  # as in wire.c
BULK_BYTES = 512 << 20  # as in wire.c
KINDS = ("connect", "bulk", "https")
TURNS = 7


class Egress:
    """wire.c's servers on loopback, and a sandbox that may reach them and has their secret."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        folder.mkdir()
        self.wire = folder / "wire"
        source = Path(__file__).with_name("wire.c")
        compiler = [program("cc"), "-O2", "-D_GNU_SOURCE", "-o", str(self.wire), str(source)]
        subprocess.run([*compiler, "-lssl", "-lcrypto"], check=True)

        certificate, key = folder / "certificate.pem", folder / "key.pem"
        request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
        request += ["-subj", f"/CN={SITE}", "-addext", f"subjectAltName=DNS:{SITE}"]
        request += ["-out", str(certificate), "-keyout", str(key)]
        subprocess.run([program("openssl"), *request], check=True, capture_output=True)
        self.env = {"TOKEN": secrets.token_hex(20), "SSL_CERT_FILE": str(certificate)}
        self.ports = {kind: self._serve(stack, kind, certificate, key) for kind in KINDS}

        allow = [f"{SITE}:{port}" for port in self.ports.values()]
        policy = {"network": {"allow": allow, "hosts": {SITE: "127.0.0.1"}}, "secrets": ["TOKEN"]}
        config = {"spares": 0, "ca_file": str(certificate), "no_proxy": "*"}
        self.paddock = stack.enter_context(closing(Paddock(folder / "home", config, policy)))
        self.paddock.set_secret("TOKEN", self.env["TOKEN"], f"{SITE}:{self.ports['https']}")
        # With the host's CPUs, as the direct client has.
        cpus = min(4, os.cpu_count() or 1)
        self.sandbox = self.paddock.call("sandbox_create", secrets=["TOKEN"], cpus=cpus)["sandbox"]
        content = base64.b64encode(self.wire.read_bytes()).decode()
        file = {"path": "wire", "content": content, "encoding": "base64", "mode": "755"}
        self.paddock.call("file_write", sandbox=self.sandbox, **file)

    def _serve(self, stack: ExitStack, kind: str, certificate: Path, key: Path) -> str:
        argv = [str(word) for word in (self.wire, "serve", kind, certificate, key)]
        server = subprocess.Popen(argv, stdout=subprocess.PIPE, env=self.env, text=True)
        stack.enter_context(server)
        stack.callback(server.kill)
        assert server.stdout
        return server.stdout.readline().strip()

    def protections(self) -> str:
        return str(
            self.paddock.call("sandbox_info", sandbox=self.sandbox)["protections"]["network"]
        )

    def direct(self, kind: str, count: int) -> float:
        """The median time of `count` exchanges, in seconds."""
        argv = [str(self.wire), "time", kind, "127.0.0.1", self.ports[kind], str(count)]
        return float(subprocess.check_output(argv, env=self.env))

    def sandboxed(self, kind: str, count: int) -> float:
        argv = ["./wire", "time", kind, SITE, self.ports[kind], str(count)]
        done = self.paddock.call("exec", sandbox=self.sandbox, argv=argv)
        if done.get("exit_code") != 0:
            raise SystemExit(f"the client failed in the sandbox: {done}")
        return float(done["stdout"])

    def is_refused(self, host: str) -> bool:
        """Whether curl fails on `host`, and the result names it."""
        done = self.paddock.call("exec", sandbox=self.sandbox, argv=["curl", f"https://{host}/"])
        return bool(done["exit_code"] != 0 and done["blocked"] == [{"host": host, "port": 0}])


def time_exchanges(egress: Egress, kind: str, count: int) -> tuple[float, float]:
    """Seconds for one from the sandbox, and directly: the median of their turns' medians."""
    turns = [(egress.sandboxed(kind, count), egress.direct(kind, count)) for _ in range(TURNS)]
    return statistics.median(t[0] for t in turns), statistics.median(t[1] for t in turns)


def compare(egress: Egress) -> None:
    def show(sandboxed: float, direct: float, unit: str) -> None:
        for name, value in ((f"Paddock ({egress.protections()})", sandboxed), ("direct", direct)):
            print(f"  {name:<28} median {value:6.2f} {unit}")

    print(f"\nDownload {BULK_BYTES >> 20} MiB from loopback")
    sandboxed, direct = time_exchanges(egress, "bulk", 1)
    show(BULK_BYTES / sandboxed / 1e9, BULK_BYTES / direct / 1e9, "GB/s")
    judge("Against direct", direct / sandboxed, 0.45, "x", at_least=True)

    print("\nConnect, and echo one byte")
    sandboxed, direct = time_exchanges(egress, "connect", 500)
    show(sandboxed * 1e6, direct * 1e6, "µs")
    judge("Against direct", sandboxed / direct, 2.5, "x")

    print("\nAn HTTPS request that gets a secret, on a connection that is kept alive")
    sandboxed, direct = time_exchanges(egress, "https", 1000)
    show(sandboxed * 1e6, direct * 1e6, "µs")
    judge("More than direct", (sandboxed - direct) * 1000, 1, " ms")

    def refusal() -> None:
        if not egress.is_refused(f"n{time.monotonic_ns()}.unlisted.test"):
            raise SystemExit("curl was not refused")

    print("\ncurl fails on an unlisted host, from the call to its result")
    judge("In all", show_in_turn({"Paddock": refusal}, 100, 0.1)[0], 100, " ms")


def bench_network(folder: Path) -> None:
    with ExitStack() as servers:
        compare(Egress(folder, servers))
