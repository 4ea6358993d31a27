"""What tests of the way out do as the operator, and from inside a sandbox."""

import json
import secrets
from dataclasses import dataclass

from .sandbox import Sandbox
from .world import API, GREETER

PRELUDE = """
import errno, json, socket, ssl, sys

def dial(host, port):
    return socket.create_connection((host, int(port)))

def secure(host, name=None):
    return ssl.create_default_context().wrap_socket(dial(host, 443), server_hostname=name or host)

def outcome(attempt):
    try:
        return attempt()
    except socket.gaierror:
        return "unknown name"
    except ssl.SSLError:
        return "TLS failed"
    except OSError as error:
        return errno.errorcode[error.errno]

def greeting(host, port):
    with dial(host, port) as connection:
        if int(port) == 80:
            connection.sendall(f"GET / HTTP/1.0\\r\\nHost: {host}\\r\\n\\r\\n".encode())
        line = connection.makefile().readline()
    return "ok" if line.startswith(("SSH-2.0-greeter", "HTTP/1.1 200")) else line or "closed"
"""

# Says "open" once greeted. Then it prints the echo of each line of input, and at last how it ended.
HOLD = """
import select
connection = dial(*sys.argv[1:])
connection.recv(100)
print("open", flush=True)

def relay():
    while True:
        if sys.stdin in select.select([sys.stdin, connection], [], [])[0]:
            connection.sendall(sys.stdin.readline().encode())
        elif data := connection.recv(100):
            print(data.decode(), end="", flush=True)
        else:
            return "closed"

print("ended:", outcome(relay))
"""


def script(code, *args):
    """The argv that runs Python `code` after PRELUDE."""
    return ["python3", "-Sc", PRELUDE + code, *map(str, args)]


def evaluate(sandbox, code, *args):
    """Runs a script that must succeed, and returns the JSON that it printed."""
    done = sandbox.finish(sandbox.call("exec", argv=script(code, *args))["process"], cursor=0)
    assert done.get("exit_code") == 0, done
    return json.loads(done["stdout"])


@dataclass(frozen=True)
class Attempt:
    outcome: str  # "ok", "closed", "unknown name", or the name of an errno
    blocked: list  # of (host, port)
    note: str
    text: str

    @property
    def ok(self):
        return self.outcome == "ok"


def blocked(result):
    return [(entry["host"], entry["port"]) for entry in result["blocked"]]


def reach(sandbox, host, port=GREETER):
    """Tries a greeter, or HTTP on port 80."""
    argv = script("print(outcome(lambda: greeting(*sys.argv[1:])))", host, port)
    result = sandbox.result("exec", argv=argv)
    done = result.get("structuredContent", result)
    assert done.get("exit_code") == 0, done
    text = result["content"][0]["text"]
    return Attempt(done["stdout"].strip(), blocked(done), done.get("note", ""), text)


class Held:
    """A connection to a greeter that a process in a sandbox keeps open."""

    def __init__(self, sandbox, host, port=GREETER):
        self.sandbox = sandbox
        argv = script(HOLD, host, port)
        self.process = sandbox.call("exec", argv=argv, background=True)["process"]
        sandbox.expect(self.process, "open\n", cursor=0)

    def assert_open(self):
        line = secrets.token_hex(4) + "\n"
        self.sandbox.call("process_write", process=self.process, input=line)
        self.sandbox.expect(self.process, line, cursor=0)

    def wait_ended(self):
        self.sandbox.expect(self.process, "ended:", cursor=0)


class Operator:
    """Runs an Instance's default policy and its secrets."""

    def __init__(self, instance):
        self.instance = instance
        self.policy_file = instance.home / "policies" / "standard.json"
        self._client = None

    @property
    def client(self):
        self._client = self._client or self.instance.connect()
        return self._client

    def paddock(self, *args, **options):
        """The stdout and stderr of a command that must succeed."""
        done = self.instance.run(*args, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def set_policy(self, *allow, secrets=(), **network):
        policy = {"network": {"allow": list(allow), **network}, "secrets": list(secrets)}
        self.client.call("sandbox_list")  # the daemon is up, so this is a change of policy
        self.instance.write(self.policy_file, policy)
        self.paddock("policy", "reload")

    def create(self, **arguments):
        return Sandbox.create(self.client, **arguments)

    def sandbox(self, *allow, **network):
        """A new sandbox, under a policy with these rules."""
        self.set_policy(*allow, **network)
        return self.create()

    def set_secret(self, name, *flags, host=API):
        """Returns its value, which is new."""
        value = "real-" + secrets.token_hex(16)
        self.paddock("secret", "set", name, "--host", host, *flags, input=value + "\n")
        return value

    def list_secrets(self):
        return json.loads(self.paddock("secret", "list", "--json"))["secrets"]

    def reset(self):
        """Leaves no sandbox, policy or secret for the next test."""
        self.instance.reset_policies()
        self.paddock("policy", "reload")
        self.instance.reset()
        for secret in self.list_secrets():
            owner = ["--owner", secret["owner"]] if secret.get("owner") else []
            self.paddock("secret", "remove", secret["name"], *owner)
