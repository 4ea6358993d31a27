"""`paddock policy`, and what a start learns from the host: mirrors, trust and the proxy."""

import json
import shutil
import subprocess

import pytest
from harness import HANG_SECONDS, Sandbox, eventually, require

MIRRORS = {"network": {"package_mirrors": True}}


@pytest.fixture
def own(new_instance):
    return new_instance(policies={"mirrors": MIRRORS})


def policy(instance, *args, code=0, **options):
    done = instance.run("policy", *args, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def stored(instance, name):
    return json.loads((instance.home / "policies" / f"{name}.json").read_text())


def script(instance, path, text):
    path = instance.write(path, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def handed_over(instance, **env):
    """What `paddock serve` gives a stand-in for the launcher: both configs, and its variables."""
    keep = f"cd {instance.work}; cat /dev/fd/3 >daemon; cat /dev/fd/5 >gateway; env >env"
    script(instance, instance.bin / "paddock-launcher", keep)
    done = instance.run("serve", env=env)
    assert done.returncode == 0, done.stderr
    daemon = (instance.work / "daemon").read_bytes()[8:]
    gateway = (instance.work / "gateway").read_text()
    return json.loads(daemon), json.loads(gateway), (instance.work / "env").read_text()


def test_allow_starts_from_the_shipped_policy_and_starts_no_daemon(own):
    assert "paddock policy allow example.org" in policy(own, "check", "example.org", code=1)
    policy(own, "allow", "HTTPS://Example.org./", "example.org")
    assert stored(own, "standard")["network"]["allow"].count("example.org") == 1
    assert "rule example.org" in policy(own, "check", "example.org:80")
    assert "rule github.com:22" in policy(own, "check", "github.com:22")
    assert not own.socket.exists()


def test_an_edit_keeps_all_else(new_instance):
    mine = {"limits": {"cpus": 0.1}, "network": {"deny": ["*.a.test"], "allow": ["B.test."]}}
    own = new_instance({"policies": {"default": "mine"}})
    target = own.write("mine.json", json.dumps(mine).encode("utf-16"))
    target.chmod(0o600)
    (own.home / "policies" / "mine.json").symlink_to(target)

    assert "*.a.test still wins" in policy(own, "allow", "x.a.test", "b.test")
    mine["network"]["allow"].append("x.a.test")
    assert target.read_text() == json.dumps(mine, indent=2) + "\n"
    assert target.stat().st_mode & 0o777 == 0o600
    assert "deny rule *.a.test" in policy(own, "check", "x.a.test", code=1)


def test_edits_at_the_same_time_are_all_kept(own):
    hosts = [f"h{number}.test" for number in range(12)]
    edits = [
        own.popen("policy", "allow", host, "--policy", "offline", stdout=subprocess.DEVNULL)
        for host in hosts
    ]
    assert [edit.wait(HANG_SECONDS) for edit in edits] == [0] * len(hosts)
    assert sorted(stored(own, "offline")["network"]["allow"]) == sorted(hosts)


def test_remove_says_what_still_allows_a_host(new_instance):
    own = new_instance(policies={"p": {"network": {"allow": ["a.test", "a.test:22", "*.test"]}}})
    assert "*.test still applies" in policy(own, "remove", "A.test", "--policy", "p")
    assert stored(own, "p")["network"]["allow"] == ["*.test"]
    assert "has no rule" in policy(own, "remove", "a.test", "--policy", "p", code=1)


def test_grant_also_makes_the_secret_a_default(own):
    for _ in range(2):
        policy(own, "grant", "TOKEN", "--policy", "offline")
    granted = stored(own, "offline")
    assert granted["secrets"] == granted["defaults"]["secrets"] == ["TOKEN"]


@pytest.mark.parametrize(
    "args, code, said",
    [
        (["allow", "good.test", "*"], 1, '"public"'),
        (["allow", "a.test", "--policy", "../typo"], 1, "Existing:"),
        (["grant", "not a name"], 1, "secret's name"),
        (["check", "*.a.test"], 1, "one host"),
        (["allow"], 2, "Usage"),
        (["permit"], 2, 'no action "permit"'),
        (["alow", "a.test"], 2, 'Did you mean "allow"'),
        ([], 2, "allow, remove"),
        (["revoke", "TOKEN"], 1, "doesn't grant TOKEN"),
    ],
)
def test_a_refused_command_writes_nothing(own, args, code, said):
    assert said in policy(own, *args, code=code)
    assert [path.name for path in (own.home / "policies").iterdir()] == ["mirrors.json"]


def test_check_names_the_file_line_and_key(own):
    assert "valid" in policy(own, "check")
    bad = own.write(own.home / "policies" / "bad.json", {"network": {"allow": ["a.test", "*.com"]}})
    for args in (["check"], ["check", bad], ["reload"]):
        assert f'{bad}, line 5: "network.allow"' in policy(own, *args, code=1)


@pytest.mark.parametrize("file", ["unused.json", "w.json.txt"])
def test_a_broken_policy_that_is_bound_to_nobody_holds_up_no_other(new_instance, file):
    own = new_instance(policies={"standard": {"network": {"allow": ["a.test", "b.test"]}}})
    client = own.connect()
    sandbox = Sandbox.create(client)
    own.write(own.home / "policies" / file, "{")
    own.write(own.home / "policies" / "standard.json", {"network": {"allow": ["b.test"]}})
    eventually(lambda: sandbox.info()["allow"] == ["b.test"], "the hand edit")

    assert file in policy(own, "remove", "b.test")
    assert client.fail("sandbox_create", allow=["b.test"]).code == "denied"
    assert "left out" in policy(own, "reload", code=1)
    assert file in policy(own, "check", code=1)
    assert file in policy(own, "allow", "a.test", "--policy", file.split(".")[0], code=1)


def test_a_policy_that_is_left_out_allows_nothing(new_instance):
    own = new_instance(policies={"p": {"network": {"allow": ["a.test"]}}})
    client = own.connect("--policy", "p")
    Sandbox.create(client)
    own.write(own.home / "policies" / "p.json", "{")
    assert "Running sandboxes follow" in policy(own, "reload", code=1)
    client.fail("sandbox_create", allow=["a.test"])


@pytest.mark.parametrize(
    "bound, file",
    [
        ({"default": "p"}, "p.json"),
        ({"users": {"61001": "p"}}, "p.json"),
        ({"groups": {"61001": "p"}}, "p.json.txt"),
        ({}, "public.json"),
    ],
)
def test_a_broken_policy_that_is_bound_or_shipped_refuses_all(new_instance, bound, file):
    own = new_instance({"policies": bound}, policies={"p": {}})
    own.write(own.home / "policies" / file, "{")
    said = policy(own, "allow", "a.test", "--policy", "offline", code=1)
    assert file in said and "Nothing has changed" in said


@pytest.mark.parametrize("text", [b"", b" \n", b"\xef\xbb\xbf", "\r\n".encode("utf-16")])
def test_an_empty_policy_is_an_error(own, text):
    own.write(own.home / "policies" / "standard.json", text)
    assert "standard.json is empty; write {}" in policy(own, "reload", code=1)


def test_a_default_secret_must_be_granted(own):
    path = own.write("p.json", '{"secrets": ["A"],\n"defaults": {"secrets": ["A",\n"B"]}}')
    assert f'{path}, line 3: "defaults.secrets": B is not' in policy(own, "check", path, code=1)


def test_grant_warns_of_an_unset_secret_and_revoke_undoes_it(own):
    said = policy(own, "grant", "A")
    assert "sandbox_update" in said and "no secret" not in said
    assert own.run("secret", "set", "B", "--host", "a.test", input="value-of-b\n").returncode == 0
    said = policy(own, "grant", "B", "C")
    assert "no secret C is set" in said and "no secret B" not in said
    assert "Running sandboxes" not in said

    policy(own, "revoke", "A", "C")
    left = stored(own, "standard")
    assert left["secrets"] == left["defaults"]["secrets"] == ["B"]
    assert "There is no secret of that name." in own.run("secret", "remove", "A").stderr


def test_a_policy_can_be_chosen_as_soon_as_it_is_written(own):
    own.connect().call("sandbox_list")
    own.write(own.home / "policies" / "new.json", {})
    done = own.run("run", "--policy", "new", "true")
    assert done.returncode == 0, done.stderr
    assert "No policy named" in own.run("run", "--policy", "absent", "true").stderr
    own.write(own.home / "policies" / "bad.json", "{")
    assert "bad.json is not valid" in own.run("run", "--policy", "bad", "true").stderr


def test_allowing_localhost_shows_the_pin(own):
    said = policy(own, "allow", "localhost:5432")
    assert '["host.internal:5432"], "hosts": {"host.internal": "127.0.0.1"}' in said


@pytest.mark.parametrize(
    "url, code, said",
    [
        ("https://github.com/a/b.json?c=d@e#f", 0, "github.com:443 is allowed"),
        ("http://me:hunter2@github.com/a", 0, "github.com:80 is allowed"),
        ("docker.io", 0, "docker.io:443 is allowed"),  # dockerd looks it up before each pull
        ("https://github.com:8443/a", 1, "github.com:8443 is not allowed"),
    ],
)
def test_check_takes_a_url(own, url, code, said):
    assert policy(own, "check", url, code=code).startswith(said)


def test_public_does_not_allow_a_private_address(own):
    assert '"public"' in policy(own, "check", "any.test:5432", "--policy", "public")
    assert "not a public" in policy(own, "check", "10.0.0.1", "--policy", "public", code=1)


@pytest.mark.modes("system")
def test_only_the_operator_changes_a_policy(own):
    for args in (["allow", "a.test"], ["remove", "github.com"], ["grant", "A"], ["reload"]):
        assert "Only the operator" in policy(own, *args, uid=61001, code=1)
    policy(own, "check", "github.com", uid=61001)


def test_a_change_reaches_the_daemon_unless_it_is_malformed(own):
    client = own.connect()
    assert client.fail("sandbox_create", allow=["a.test"]).code == "denied"
    assert "Running sandboxes" in policy(own, "allow", "a.test")
    client.call("sandbox_create", allow=["a.test"])

    path = own.write(own.home / "policies" / "standard.json", {"network": {"allow": ["*"]}})
    assert "Nothing has changed" in policy(own, "reload", code=1)
    client.call("sandbox_create", allow=["a.test"])
    path.unlink()


def test_run_can_not_widen_the_policy(instance):
    assert instance.run("run", "--allow", "github.com", "true").returncode == 0
    for flags in (["--allow", "github.com", "--allow", "a.test"], ["--secret", "UNGRANTED"]):
        done = instance.run("run", *flags, "true")
        assert done.returncode == 125 and flags[-1] in done.stderr


def test_mirrors_are_found_without_their_credentials(own):
    require(shutil.which("npm", path=own.env["PATH"]), "npm")
    own.write(".npmrc", "registry=https://npm.test:4873/r/\n@corp:registry=https://corp.test/\n")
    own.write(".npmrc", (own.work / ".npmrc").read_text() + "proxy=http://proxy.test:3128/\n")
    own.write("pip.conf", "[global]\nindex-url = https://me:hunter2@pip.test/simple\n")
    script(
        own,
        own.bin / "pip3",
        r"""printf '%s\n' "global.index-url='https://me:hun/t,ter2;x@pip.test/simple?key=hunter2'" \
            "global.extra-index-url='\nhttps://x.test/a\nhttp://localhost:3141/'" """,
    )
    script(own, own.bin / "conda", "echo channels:; echo '  - https://conda.test/t/hunter2/c'")
    script(own, own.bin / "cargo", "exit 1")
    script(own, own.bin / "apt-get", f"echo http://apt.test/; echo mirror+file:{own.work}/list/")
    script(own, own.bin / "apt-config", """echo 'Acquire::http::Proxy "http://cache.test:3142";'""")
    own.write("list", "# http://commented.test/\nhttps://listed.test/\tpriority:1\n")
    (own.work / ".cargo").mkdir()
    own.write(".cargo/config.toml", '[source.m]\nregistry = "sparse+https://cargo.test/i/"\n')

    path = f"{own.bin}:{own.env['PATH']}"
    daemon, _, _ = handed_over(own, PATH=path, PIP_CONFIG_FILE=str(own.work / "pip.conf"))
    allow, env = daemon["mirrors"]["allow"], daemon["mirrors"]["env"]
    assert {rule for rule in allow if ".test" in rule} == {
        *("npm.test:4873", "corp.test", "pip.test", "x.test", "conda.test", "cargo.test"),
        *("apt.test", "listed.test"),
    }
    assert "pypi.org" not in allow
    assert env["npm_config_registry"] == "https://npm.test:4873/r/"
    assert env["PIP_INDEX_URL"] == "https://pip.test/simple"
    assert env["PIP_EXTRA_INDEX_URL"] == "https://x.test/a"
    assert env["CONDA_CHANNELS"] == "https://conda.test/c"
    assert "ter2" not in json.dumps(daemon) + (own.home / "mirrors.json").read_text()


def test_a_manager_is_asked_again_only_after_a_change(own):
    script(own, own.bin / "npm", f"pwd >>{own.work}/asked; cat ~/.npmrc")
    env = {"PATH": f"{own.bin}:{own.env['PATH']}"}
    policy(own, "show", "offline", env=env)
    for host in ("one.test", "one.test", "two.test"):
        own.write(".npmrc", f"registry=https://{host}/\n")
        assert host in json.loads(policy(own, "show", "mirrors", env=env))["network"]["allow"]
    assert (own.work / "asked").read_text() == "/\n/\n"
    assert "package_mirrors" in policy(own, "check", "two.test", "--policy", "mirrors", env=env)


def pem(kind, body):
    return f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n"


def test_only_the_gateway_gets_the_proxy_and_only_certificates_are_trusted(own):
    one, two = pem("CERTIFICATE", "b25l"), pem("CERTIFICATE", "dHdv")
    env = {
        "SSL_CERT_FILE": str(own.write("host.pem", pem("PRIVATE KEY", "a2V5") + one + one)),
        "HTTPS_PROXY": "http://me:hunter2@env.test:3128",
        "no_proxy": "a.test",
    }
    _, gateway, variables = handed_over(own, **env)
    assert gateway == {"trust": one, "proxy": env["HTTPS_PROXY"], "no_proxy": "a.test"}
    assert "hunter2" not in variables

    config = {"proxy": "http://me:hunter2@config.test", "no_proxy": ""}
    own.write(own.home / "config.json", {**config, "ca_file": str(own.write("ca.pem", two))})
    daemon, gateway, _ = handed_over(own, **env)
    assert gateway == {"trust": one + two, "proxy": config["proxy"]}
    assert "hunter2" not in json.dumps(daemon)
