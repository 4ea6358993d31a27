"""What each release stored opens whole in this version."""

import platform
import re

import pytest
from harness import Sandbox, eventually, require
from harness.archives import restore
from harness.images import listed
from stored import RELEASES, Owner, assert_furnished, join_cluster, unpack

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def check_catalog(owner):
    states = {
        entry["name"]: entry["state"] for entry in owner.client.call("sandbox_list")["sandboxes"]
    }
    stopped = dict.fromkeys(["web", "small", "store", "project"], "stopped")
    assert states == {**stopped, "cold": "archived"}
    catalog = owner.client.call("catalog")
    for kind, name in ("snapshots", "clean"), ("volumes", "data"), ("templates", "shop"):
        assert [entry["name"] for entry in catalog[kind]] == [name]
    assert list(listed(owner.client)) == ["tiny"]


def check_settings_and_secrets(owner, facts):
    web = owner.sandbox("web")
    info = web.info()
    assert (info["sandbox"], info["labels"]) == (facts["web"], {"team": "shop"})
    assert info["limits"]["memory_mb"] == 256
    assert web.run("printenv STAGE HIDDEN") == "test\n" + facts["placeholder"]
    # As they are, results would mask them.
    assert web.run("printenv PLAIN FILED | tr - ' '") == "in the open\nfrom the file\n"
    assert "512" in owner.client.fail("sandbox_create", memory_mb=1024).text


def check_credentials(owner, facts):
    edge, command = owner.edge, {"sandbox": "web", "command": "cat soft"}
    for name in "filed_token", "limited_token":
        answer = edge.request("POST", "/v1/tools/exec", command, token=facts[name])
        assert answer.json()["stdout"] == "later\n"
    assert edge.request("POST", "/v1/tools/catalog", {}, token=facts["limited_token"]).status >= 400
    assert edge.get(facts["file_link"]).text == "later\n"

    owner.sandbox("web").spawn("exec busybox httpd -f -p 8000")
    url = f"http://8000-{facts['web']}.localhost:{edge.port}/notes/today"
    proof = {"X-Paddock-Token": facts["preview_token"]}
    eventually(lambda: edge.get(url, proof).text == "later\n", "the preview")


def check_files_and_history(owner, facts):
    web = owner.sandbox(facts["web"])
    assert_furnished(web, "later\n")
    web.call("exec", _meta={"paddock/request_key": "once"}, command="echo once >> /data/log")
    assert web.run("cat /data/file /data/log") == "kept\nonce\n"
    assert "-first\n+later\n" in web.call("sandbox_diff", since="clean", path="notes")["patch"]
    web.call("sandbox_rollback", step=1)
    assert_furnished(web)
    calls = web.call("trace_read", kind="call", max_bytes=100_000)["events"]
    assert [call["tool"] for call in calls[:3]] == ["sandbox_create", "exec", "snapshot_create"]
    assert "sandbox_rollback" in [call["tool"] for call in calls]

    assert_furnished(owner.create(snapshot="clean"))
    assert_furnished(owner.sandbox("cold"))


def check_machines(owner):
    for sandbox, motd in (owner.sandbox("small"), "changed\n"), (
        owner.create(image="tiny"),
        "tiny\n",
    ):
        assert sandbox.call("file_read", path="/motd")["content"] == motd
        assert sandbox.call("file_read", path="/etc/doomed")["size"] == 0
        assert sandbox.fail("file_read", path="/etc/gone").code == "not_found"

    assert owner.sandbox("store").run("cat stamp sales") == "built\nsold\n"
    fresh = owner.create(template="shop")
    assert fresh.run("cat stamp; printenv SHOP") == "built\nopen\n"
    eventually(lambda: fresh.exec("cat /tmp/clock")["stdout"] == "ticking\n", "the service")


def check_project(owner):
    project, five = owner.instance.work / "project", "1\n2\n3\n4\n5\n"
    owner.succeed("apply", "--undo")
    assert (project / "applied").read_text() == five
    # Only the base, which the sandbox has kept, lets the two edits be merged.
    owner.instance.write(project / "pending", "0\n" + five)
    owner.succeed("apply", "pending")
    assert (project / "pending").read_text() == "0\n" + five + "6\n"


def assert_replays(done, steps):
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Every step matched ({steps})." in done.stdout


@each_release
@pytest.mark.storage
def test_a_state_folder_opens_whole(release, mode, new_instance):
    if mode.name == "system":
        kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        require(kernel >= (6, 7), "Linux 6.7, for a pool with simple quotas", expected=True)
    instance = new_instance()
    facts = unpack(instance, release / f"{mode.name}.tar.xz")
    owner = Owner(instance, facts["token"])
    check_catalog(owner)
    check_settings_and_secrets(owner, facts)
    check_credentials(owner, facts)
    check_files_and_history(owner, facts)
    check_machines(owner)
    check_project(owner)
    # The sandbox is deleted, and the server that it recorded long gone.
    assert_replays(owner.run("trace", "replay", "fetcher"), 2)


@each_release
def test_a_bundle_an_archive_and_a_trace_open_in_a_new_state_folder(release, new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    bundle = instance.write("bundle", (release / "snapshot.tar.zst").read_bytes())
    assert instance.run("snapshot", "import", bundle).returncode == 0
    assert_furnished(Sandbox.create(client, snapshot="clean"))

    (archived,) = release.glob("*.paddock")
    assert instance.run("archive", "list").returncode == 0  # which makes the folder
    instance.write(instance.home / "archives" / "sandboxes" / archived.name, archived.read_bytes())
    cold = Sandbox(client, restore(instance, archived.name))
    assert_furnished(cold)
    assert (cold.info()["name"], cold.run("printenv STAGE")) == ("cold", "archived\n")

    trace = (release / "trace.jsonl").read_text()
    assert_replays(instance.run("trace", "replay", "-", input=trace), 5)


@each_release
@pytest.mark.modes("system-folders")
def test_a_runner_and_its_shared_place_open_whole(release, new_instance):
    first, second = new_instance(), new_instance()
    facts = unpack(first, release / "runner.tar.xz")
    join_cluster(first, "first", first.work / "shared")
    join_cluster(second, "second", first.work / "shared")

    newcomer = second.connect("--policy", "offline")
    assert facts["web"] in newcomer.fail("sandbox_create", name="web").text
    assert_furnished(Sandbox.create(newcomer, snapshot="clean"))

    web = Sandbox(first.connect("--policy", "offline"), "web")
    assert_furnished(web)
    web.call("sandbox_delete")
    eventually(lambda: not newcomer.result("sandbox_create", name="web").get("isError"), "its name")
