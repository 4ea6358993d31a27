"""
Shows the main job as an agent does it, over the stdio of `paddock mcp`: write a program and its
test into a sandbox, see the test fail, fix the bug, and see it pass. Then start a web service
and open it through a preview link, and meet the allowlist.

It uses a scratch PADDOCK_HOME, leaves nothing behind, and fails if any step is not as expected.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

Json = dict[str, Any]

BUILD = Path(os.environ.get("PADDOCK_BUILD", Path(__file__).resolve().parent.parent / "build"))

PROGRAM = r"""#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int year = argc > 1 ? atoi(argv[1]) : 0;
    int leap = year % 4 == 0;
    puts(leap ? "leap" : "common");
}
"""
BUG = "year % 4 == 0;"
FIX = "year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);"

TEST = """import calendar, subprocess, sys

for year in (1900, 2000, 2023, 2024):
    got = subprocess.check_output(["./leap", str(year)], text=True).strip()
    want = "leap" if calendar.isleap(year) else "common"
    if got != want:
        sys.exit(f"FAIL: {year} is a {want} year, but the program says {got}")
print("ok: all 4 years are right")
"""

SERVICE = """import http.server, subprocess

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        answer = subprocess.check_output(["./leap", self.path[1:]])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer)

http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""

UNLISTED = "uploads.example"

BOLD, DIM, RED, GREEN, YELLOW = 1, 2, 31, 32, 33
USE_COLOUR = sys.stdout.isatty() and not os.environ.get("NO_COLOR")


class DemoError(Exception):
    pass


def paint(text: str, style: int) -> str:
    return f"\033[{style}m{text}\033[0m" if USE_COLOUR else text


def heading(text: str) -> None:
    print(f"\n{paint(text, BOLD)}")


def show(text: str, style: int = DIM) -> None:
    for line in text.splitlines():
        print(" " * 13 + paint(line, style))


def expect(condition: bool, result: Json) -> None:
    if not condition:
        raise DemoError(f"unexpected result: {json.dumps(result, indent=2)}")


class Agent:
    """An MCP client that makes one call at a time, and prints each with the time that it took."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self.requests = requests
        self.replies = replies
        self.count = 0

    def request(self, label: str, detail: str, method: str, **params: Any) -> Json:
        self.count += 1
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        message = {"jsonrpc": "2.0", "id": self.count, "method": method, "params": params}
        start = time.perf_counter()
        self.requests.write(json.dumps(message).encode() + b"\n")
        self.requests.flush()
        line = self.replies.readline()
        elapsed = f"{(time.perf_counter() - start) * 1000:8.1f} ms"
        print(f"{paint(elapsed, DIM)}  {label:<15} {detail}".rstrip(), flush=True)
        if not line:
            raise DemoError("paddock mcp ended without a reply")
        reply: Json = json.loads(line)
        expect("result" in reply, reply)
        result: Json = reply["result"]
        return result

    def call(self, tool: str, detail: str, /, **arguments: Any) -> Json:
        result = self.request(tool, detail, "tools/call", name=tool, arguments=arguments)
        if result.get("isError"):
            raise DemoError(result["content"][0]["text"])
        value: Json = result["structuredContent"]
        return value

    def run(self, command: str, exit_code: int = 0) -> str:
        done = self.call("exec", command, sandbox="demo", command=command)
        output: str = done["stdout"] + done["stderr"]
        expect(done.get("exit_code") == exit_code, done)
        show(output, RED if exit_code else GREEN)
        return output


def fetch(url: str) -> str:
    """As a browser does it, to which every name under localhost is loopback."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection("127.0.0.1", parts.port, timeout=60)
    connection.request("GET", f"{parts.path}?{parts.query}", headers={"Host": parts.netloc})
    return connection.getresponse().read().decode()


def serve_and_preview(agent: Agent) -> None:
    agent.call("file_write", "service.py", sandbox="demo", path="service.py", content=SERVICE)
    agent.run("nohup python3 service.py > service.log 2>&1 &")
    agent.run("ps -eo pid,args | grep '[s]ervice.py'")
    inside = agent.run("curl -s --retry 9 --retry-delay 1 --retry-connrefused localhost:8000/1900")
    expect(inside == "common\n", {"output": inside})
    log = agent.call("file_read", "service.log", sandbox="demo", path="service.log")
    expect("GET /1900" in log["content"], log)
    show(log["content"], GREEN)

    link = agent.call("preview_link", "8000", sandbox="demo", port=8000, path="/2024")
    show(link["url"])
    page = fetch(link["url"])
    expect(page == "leap\n", {"page": page})
    show(page, GREEN)


def play(agent: Agent) -> None:
    heading("Connect, and run a command. Only the very first waits for the host image to be made.")
    listed = agent.request("tools/list", "", "tools/list")
    show(f"{len(listed['tools'])} tools")
    first = agent.call("exec", "uname", command="uname")
    expect(first["stdout"] == "Linux\n", first)
    show(first["stdout"], GREEN)

    heading("Create another sandbox")
    created = agent.call("sandbox_create", "demo", name="demo")
    for warning in created["warnings"]:
        show(warning, YELLOW)
    identity = agent.run('echo "$(id -un) on $HOSTNAME in $PWD"')
    expect(identity == f"root on {created['sandbox']} in /workspace\n", created)

    heading("Write a C program and a Python test, and run them")
    for path, content in (("leap.c", PROGRAM), ("test_leap.py", TEST)):
        written = agent.call("file_write", path, sandbox="demo", path=path, content=content)
        expect(written["size"] == len(content), written)
    agent.run("gcc -o leap leap.c")
    output = agent.run("python3 test_leap.py", exit_code=1)
    expect(output.startswith("FAIL: 1900"), {"output": output})

    heading("Fix the bug, and run them again")
    edit = {"path": "leap.c", "old_text": BUG, "new_text": FIX}
    edited = agent.call("file_edit", "leap.c", sandbox="demo", **edit)
    expect(edited["replacements"] == 1, edited)
    show(f"- {BUG}", RED)
    show(f"+ {FIX}", GREEN)
    agent.run("gcc -o leap leap.c")
    output = agent.run("python3 test_leap.py")
    expect(output.startswith("ok"), {"output": output})

    heading("Put it on the web, and open that from outside")
    serve_and_preview(agent)

    heading("Look for a host that the policy doesn't list")
    command = f"getent ahosts {UNLISTED}"
    refused = agent.call("exec", command, sandbox="demo", command=command)
    expect(refused["blocked"] == [{"host": UNLISTED, "port": 0}], refused)
    show(textwrap.fill(refused["note"], 86), YELLOW)

    heading("Delete both sandboxes")
    for name, made in (("demo", created), ("default", first)):
        deleted = agent.call("sandbox_delete", name, sandbox=name)
        expect(deleted["deleted"] == [made["sandbox"]], deleted)


def main() -> int:
    paddock = str(BUILD / "paddock")
    with tempfile.TemporaryDirectory(prefix="paddock-demo-") as home:
        env = {**os.environ, "PADDOCK_HOME": home}
        Path(home, "config.json").write_text('{"listen": "127.0.0.1:0"}')
        pipe = subprocess.PIPE
        try:
            with subprocess.Popen([paddock, "mcp"], stdin=pipe, stdout=pipe, env=env) as server:
                assert server.stdin and server.stdout
                play(Agent(server.stdin, server.stdout))
        except (DemoError, BrokenPipeError) as error:
            print(f"\nThe demo failed: {error}", file=sys.stderr)
            return 1
        finally:
            subprocess.run([paddock, "shutdown"], env=env, stdout=subprocess.DEVNULL)

    heading("Done. To give an agent the same tools, add this MCP server to it:")
    print(f"  {paddock} mcp")
    return 0


if __name__ == "__main__":
    sys.exit(main())
