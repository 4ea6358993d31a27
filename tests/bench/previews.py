"""A preview beside nginx as a reverse proxy: the same load, and the same server behind both."""

import base64
import re
import socket
import statistics
import subprocess
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from figures import judge
from subjects import BUILD, Paddock, program

BODY = "x" * 1024
CONNECTIONS = 32
APP_PORT = 3000

# One process, and all its files in the folder that it runs in.
CONFIG = """
daemon off; master_process off; pid {name}.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    scgi_temp_path temp; uwsgi_temp_path temp;
    {upstream}
    server {{ listen 127.0.0.1:{port}; location / {{ {action} }} }}
}}
"""
UPSTREAM = (
    "upstream app {{ server 127.0.0.1:{port}; keepalive 64; keepalive_requests 1000000000; }}"
)
PROXY = 'proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection "";'
ARGUMENTS = ["-p", ".", "-e", "stderr", "-c"]


def find_nginx() -> Path:
    unpacked = BUILD / "nginx/usr/sbin/nginx"  # by ./dev bench
    return unpacked if unpacked.exists() else Path(program("nginx"))


def app_config(port: int) -> str:
    action = f'return 200 "{BODY}";'
    return CONFIG.format(name="app", upstream="", port=port, action=action)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def start_nginx(stack: ExitStack, config: Path, text: str, port: int) -> int:
    config.write_text(text)
    server = subprocess.Popen([find_nginx(), *ARGUMENTS, config], cwd=config.parent)
    stack.enter_context(server)
    stack.callback(server.kill)
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return server.pid
        time.sleep(0.05)
    raise SystemExit("nginx did not start")


def find_edge(launcher_pid: int) -> int:
    command = [program("pgrep"), "--parent", str(launcher_pid), "--exact", "paddock-edge"]
    return int(subprocess.check_output(command))


@dataclass
class Proxy:
    pid: int
    port: int
    fields: dict[str, str]

    def cpu_ns(self) -> int:
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0])

    def check(self) -> None:
        """wrk counts a redirect, or a body of any size, as a success."""
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/", headers=self.fields)
            answer = connection.getresponse()
            if (answer.status, answer.read()) != (200, BODY.encode()):
                raise SystemExit(f"the proxy answered {answer.status}, without the app's reply")

    def load(self, seconds: int) -> tuple[float, float]:
        """Requests a second, and the proxy's own CPU time for each in microseconds."""
        command = [program("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s"]
        command += [word for field in self.fields.items() for word in ("-H", ": ".join(field))]
        before_ns = self.cpu_ns()
        report = subprocess.check_output([*command, f"http://127.0.0.1:{self.port}/"], text=True)
        found = re.search(r"(\d+) requests in.*Requests/sec: *([\d.]+)", report, re.DOTALL)
        if not found or "Non-2xx" in report or "Socket errors" in report:
            raise SystemExit(f"some requests failed:\n{report}")
        return float(found[2]), (self.cpu_ns() - before_ns) / 1000 / int(found[1])


def start_proxies(folder: Path, stack: ExitStack) -> dict[str, Proxy]:
    config = {"spares": 0}
    paddock = stack.enter_context(closing(Paddock(folder / "home", config)))
    sandbox = paddock.call("sandbox_create", cpus=2)["sandbox"]
    content = base64.b64encode(find_nginx().read_bytes()).decode()
    file = {"path": "nginx", "content": content, "encoding": "base64", "mode": "755"}
    paddock.call("file_write", sandbox=sandbox, **file)
    paddock.call("file_write", sandbox=sandbox, path="app.conf", content=app_config(APP_PORT))
    paddock.call("exec", sandbox=sandbox, argv=["./nginx", *ARGUMENTS, "app.conf"], background=True)
    for _ in range(100):
        if (link := paddock.call("preview_link", sandbox=sandbox, port=APP_PORT))["listening"]:
            break
        time.sleep(0.05)
    else:
        raise SystemExit("nginx did not start in the sandbox")
    url = urlsplit(link["url"])
    fields = {"Host": url.netloc, "Cookie": f"paddock_preview={link['token']}"}

    app_port = free_port()
    start_nginx(stack, folder / "app.conf", app_config(app_port), app_port)
    port, upstream = free_port(), UPSTREAM.format(port=app_port)
    text = CONFIG.format(name="proxy", upstream=upstream, port=port, action=PROXY)
    return {
        "Paddock": Proxy(find_edge(paddock.status()["launcher_pid"]), url.port or 80, fields),
        "nginx": Proxy(start_nginx(stack, folder / "proxy.conf", text, port), port, fields),
    }


def bench_previews(folder: Path, turns: int = 5, seconds: int = 2) -> None:
    print(f"\nA {len(BODY)}-byte reply through a reverse proxy, on {CONNECTIONS} connections")
    with ExitStack() as stack:
        proxies = start_proxies(folder, stack)
        for proxy in proxies.values():
            proxy.check()
        results = [{name: p.load(seconds) for name, p in proxies.items()} for _ in range(turns)]
    for name in proxies:
        rate = statistics.median(result[name][0] for result in results)
        cpu_us = statistics.median(result[name][1] for result in results)
        print(f"  {name:<28} median {rate:6.0f} a second   {cpu_us:5.1f} µs of CPU each")
    ratio = statistics.median(result["Paddock"][0] / result["nginx"][0] for result in results)
    judge("Against nginx", ratio, 0.7, "x", at_least=True)
