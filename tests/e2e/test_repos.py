"""`repo` and `ref` of sandbox_create: a git clone, made inside the sandbox."""

import json
import subprocess

from harness.world import API, OTHER


def test_a_repository_is_cloned_into_the_workspace_at_any_ref(operator, world):
    url, folder = world.add_repository()
    commit = subprocess.check_output(["git", "-C", folder, "rev-parse", "v1"], text=True).strip()
    operator.set_policy(API)
    assert operator.create(repo=url).run("cat /workspace/version") == "two\n"
    for ref, version in (("next", "three"), ("v1", "one"), (commit, "one")):
        shown = operator.create(repo=url, ref=ref).run("cat version; git remote get-url origin")
        assert shown.split() == [version, url]


def test_a_private_repository_is_cloned_and_pushed_to_with_a_secret(operator, world):
    value = operator.set_secret("TOKEN")
    operator.set_secret("ELSEWHERE", host=OTHER)
    url, folder = world.add_repository(password=value)
    operator.set_policy(API, OTHER, secrets=["ELSEWHERE", "TOKEN"])
    operator.client.fail("sandbox_create", repo=url, secrets=["ELSEWHERE"])

    sandbox = operator.create(repo=url, secrets=["ELSEWHERE", "TOKEN"])
    sandbox.run("git -c user.name=A -c user.email=a@shop.test commit --allow-empty -m a; git push")
    assert (folder / "refs/heads/main").read_text() == sandbox.run("git rev-parse HEAD")
    sandbox.run("git config --list")
    assert value not in json.dumps(operator.client.received) + operator.instance.log()


def test_a_failed_clone_gives_gits_words_and_leaves_no_sandbox(operator, world):
    url, _ = world.add_repository()
    operator.set_policy(API)
    for arguments, words in (
        ({"repo": f"https://{API}/git/missing.git"}, "not found"),
        ({"repo": url, "ref": "no-such-ref"}, "no-such-ref"),
        ({"repo": url.replace(API, OTHER)}, f"paddock policy allow {OTHER}"),
        ({"repo": url, "allow": []}, API),
        ({"ref": "main"}, "repo"),
    ):
        assert words in operator.client.fail("sandbox_create", name="clone", **arguments).text
        assert operator.client.call("sandbox_list")["sandboxes"] == []
    operator.create(name="clone", repo=url)


def test_repo_and_ref_are_never_options_commands_or_paths_of_the_host(operator, world):
    url, folder = world.add_repository()
    sandbox = operator.sandbox(API)
    call = f"curl http://{API}/ran"
    for text in (f"--upload-pack={call}", f"$({call})", f"; {call}", f"ext::{call}", "--help"):
        operator.client.fail("sandbox_create", repo=text)
        operator.client.fail("sandbox_create", repo=url, ref=text)
    for path in (str(folder), f"file://{folder}"):
        operator.client.fail("sandbox_create", repo=path)
    assert "/ran" not in [seen.target for seen in world.requests]
    sandbox.run(f": $({call})")
    assert world.requests[-1].target == "/ran"
