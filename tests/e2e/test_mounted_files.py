"""The config, policies, tokens and secrets, as Kubernetes mounts and replaces them."""

import base64
import glob
import json
import os
import secrets
import shutil
from contextlib import suppress

import pytest
from harness import Edge, Sandbox, eventually
from harness.host import descendants, files_holding, memory_holds, proc_text
from harness.network import Operator
from harness.world import API

pytestmark = pytest.mark.modes("system")

FS_GROUP = 61234
ALICE, BOB = ("pdk_" + secrets.token_hex(24) for _ in range(2))
FIRST, SECOND = ("real-" + secrets.token_hex(16) for _ in range(2))
POLICY = {"network": {"allow": [API]}, "secrets": ["TOKEN", "PLAIN"]}
TOKEN = {"name": "TOKEN", "hosts": [API], "value_file": "values/api"}


class Volume:
    """Takes the kubelet's steps, in its order, with the owners that fsGroup gives."""

    def __init__(self, folder, files):
        self.folder, self.files, self.count = folder, {}, 0
        folder.mkdir(exist_ok=True)
        self.update(files)

    def update(self, changes):
        """A file whose content is None goes."""
        old_tops = {name.split("/")[0] for name in self.files}
        self.files = {k: v for k, v in {**self.files, **changes}.items() if v is not None}
        self.count += 1
        for name, content in self.files.items():
            path = self.folder / f"..{self.count}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
            path.chmod(0o440)
            os.chown(path, 0, FS_GROUP)
        (self.folder / "..data_tmp").symlink_to(f"..{self.count}")
        (self.folder / "..data_tmp").rename(self.folder / "..data")
        tops = {name.split("/")[0] for name in self.files}
        for top in tops - old_tops:
            (self.folder / top).symlink_to(f"..data/{top}")
        for top in old_tops - tops:
            (self.folder / top).unlink()
        shutil.rmtree(self.folder / f"..{self.count - 1}", ignore_errors=True)


class Pod:
    def __init__(self, instance):
        self.instance = instance
        folder = instance.work / "secret"
        self.secret = Volume(
            folder,
            {
                "tokens.json": {"tokens": [{"owner": "alice", "token": ALICE}]},
                "secrets.json": {"secrets": [TOKEN]},
                "values/api": FIRST + "\n",
            },
        )
        os.chown(folder, 0, FS_GROUP)
        folder.chmod(0o3777)
        self.settings = json.loads((instance.home / "config.json").read_text())
        self.settings.update(
            tokens_file=str(folder / "tokens.json"), secrets_file=str(folder / "secrets.json")
        )
        (instance.home / "config.json").unlink()
        shutil.rmtree(instance.home / "policies")
        files = {"config.json": self.settings, "policies/standard.json": POLICY}
        self.config = Volume(instance.home, files)
        self.edge = Edge(instance)

    def admits(self, token):
        return self.edge.request("POST", "/v1/tools/sandbox_list", {}, token=token).status == 200

    def warning(self, name):
        checks = self.instance.status()["checks"]
        return "".join(check["detail"] for check in checks if check["name"] == name)


@pytest.fixture
def pod(new_instance):
    return Pod(new_instance({"spares": 0}))


def sent(sandbox, world):
    world.forget()
    sandbox.exec(f'curl -sS -H "X-Key: $TOKEN" https://{API}/')
    return world.requests and world.requests[-1].headers["X-Key"]


def test_each_file_is_followed(pod):
    assert pod.admits(ALICE) and not pod.admits(BOB)
    bob = {"owner": "bob", "token": BOB, "policy": "late"}
    pod.secret.update({"tokens.json": {"tokens": [bob]}})
    eventually(lambda: not pod.admits(ALICE))
    assert not pod.admits(BOB) and '"late"' in pod.warning("tokens_file")

    pod.config.update({"policies/late.json": {}})
    eventually(lambda: pod.admits(BOB))
    pod.config.update({"config.json": {**pod.settings, "policies": {"default": "late"}}})
    eventually(lambda: pod.instance.status()["policy"] == "late")

    pod.secret.update({"other.json": {"tokens": [{"owner": "alice", "token": ALICE}]}})
    other = str(pod.secret.folder / "other.json")
    pod.config.update({"config.json": {**pod.settings, "tokens_file": other}})
    eventually(lambda: pod.admits(ALICE))
    pod.secret.update({"other.json": {"tokens": []}})
    eventually(lambda: not pod.admits(ALICE))


def test_a_broken_file_keeps_its_last_state_and_holds_up_no_other(pod):
    pod.secret.update({"tokens.json": '{"tokens": [\n{"owner": "bob"}]}'})
    assert "line 2" in eventually(lambda: pod.warning("tokens_file"))
    eventually(lambda: "tokens.json, line 2" in pod.instance.log())
    pod.instance.kill("daemon")
    assert pod.admits(ALICE)

    pod.config.update({"policies/standard.json": {"netwrk": {}}})
    assert "netwrk" in eventually(lambda: pod.warning("reload"))
    pod.secret.update({"tokens.json": {"tokens": [{"owner": "bob", "token": BOB}]}})
    eventually(lambda: pod.admits(BOB))
    assert not pod.admits(ALICE) and not pod.warning("tokens_file")

    pod.config.update({"policies/standard.json": POLICY})
    eventually(lambda: not pod.warning("reload"))


def has_secrets(pid):
    """Whether it has the file in memory by which one gateway leaves them to the next."""
    names = []
    for link in glob.glob(f"/proc/{pid}/fd/*"):
        with suppress(OSError):
            names.append(os.readlink(link))
    return any("memfd:paddock-secrets" in name for name in names)


def test_a_files_secret_reaches_only_the_gateway(new_instance, world):
    instance = world.adopt(new_instance({"spares": 0}))
    pod = Pod(instance)
    sandbox = Sandbox.create(instance.connect(), secrets=["TOKEN"])
    assert sent(sandbox, world) == FIRST
    pod.secret.update({"values/api": SECOND})
    eventually(lambda: sent(sandbox, world) == SECOND)

    Operator(instance).set_secret("OTHER")  # which writes the gateway's own file
    stored = json.loads((instance.home / "gateway/secrets.json").read_text())["secrets"]
    assert [secret["name"] for secret in stored] == ["OTHER"]
    assert files_holding(SECOND, instance.home) == []
    for form in (SECOND, base64.b64encode(SECOND.encode()).decode()):
        assert not any(memory_holds(instance.pid(role), form) for role in ("daemon", "launcher"))
    launcher = instance.pid("launcher")
    holders = {proc_text(pid, "comm").strip() for pid in descendants(launcher) if has_secrets(pid)}
    assert holders - {"paddock-worker"} == {"paddock-gateway"}  # the launcher's own forks

    wrong = {"name": "PLAIN", "hosts": [API], "value": f"{FIRST}\n{FIRST}"}
    pod.secret.update({"secrets.json": f'{{"secrets": [\n{json.dumps(wrong)}]}}'})
    said = eventually(lambda: pod.warning("secrets_file"))
    assert "line 2: The value holds a line break" in said and FIRST not in said + instance.log()
    instance.kill("gateway")
    eventually(lambda: sent(sandbox, world) == SECOND)


def test_a_files_secrets_go_before_stored_ones(pod):
    operator = Operator(pod.instance)
    operator.set_secret("PLAIN")
    plain = {"name": "PLAIN", "value": "for all to see", "expose": True}
    owned = {**TOKEN, "owner": "oidc:alice@example.org", "methods": ["get"], "paths": ["/v1"]}
    pod.secret.update({"secrets.json": {"secrets": [plain, owned]}})
    operator.paddock("policy", "reload")
    listed = operator.list_secrets()
    assert [(each["name"], each["in_file"]) for each in listed] == [
        ("PLAIN", True),
        ("TOKEN", True),
    ]
    assert (listed[1]["owner"], listed[1]["methods"]) == (owned["owner"], ["GET"])
    assert operator.create(secrets=["PLAIN"]).run('echo -n "${#PLAIN}"') == "14"
    for action in (["set", "PLAIN", "--expose"], ["remove", "TOKEN", "--owner", owned["owner"]]):
        assert "Change it there" in pod.instance.run("secret", *action, input="x").stderr

    del pod.settings["secrets_file"]
    pod.config.update({"config.json": pod.settings})
    eventually(lambda: [each["expose"] for each in operator.list_secrets()] == [False])
