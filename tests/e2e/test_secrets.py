"""Who gets a secret, where the gateway puts its value, and where that value is never found."""

import base64
import json
import os

import pytest
from harness import Sandbox, Sleeper
from harness.host import IS_ROOT, descendants, files_holding, memory_holds, proc_status, proc_text
from harness.instance import ALICE, BOB
from harness.world import API, OTHER, UNTRUSTED, WEB

BEARER = '-H "Authorization: Bearer $TOKEN"'


def granted(operator, *flags, host=API):
    """A secret's value, and a sandbox that has it as TOKEN."""
    value = operator.set_secret("TOKEN", *flags, host=host)
    operator.set_policy("*.shop.test:*", OTHER, "uncertified.test", secrets=["TOKEN"])
    return value, operator.create(secrets=["TOKEN"])


def status(sandbox, arguments):
    return sandbox.exec(f"curl -so /dev/null -w '%{{http_code}}' {arguments}")["stdout"]


def everything_in(requests):
    return "".join(f"{r.target}{r.headers}{r.password}{r.body}" for r in requests)


def test_secrets_are_set_listed_replaced_and_removed(operator, world):
    first, sandbox = granted(operator)
    (entry,) = operator.list_secrets()
    assert entry["name"] == "TOKEN" and API in json.dumps(entry["hosts"])
    assert first not in json.dumps(entry) + operator.paddock("secret", "list")
    assert sandbox.info()["secrets"] == ["TOKEN"]

    fetch = f"curl -sS -H 'X-Key: {sandbox.run('echo -n $TOKEN')}' https://{API}/"
    sandbox.run(fetch)
    second = operator.set_secret("TOKEN")
    sandbox.run(fetch)
    assert [seen.headers["X-Key"] for seen in world.requests] == [first, second]

    world.forget()
    operator.paddock("secret", "remove", "TOKEN")
    sandbox.exec(fetch)
    assert second not in everything_in(world.requests) and operator.list_secrets() == []


def test_a_secret_that_cannot_work_is_refused(operator):
    operator.set_policy()
    for args, value in (
        (["TOKEN"], "no-host-given"),
        (["TOKEN", "--host", "a b"], "a-bad-host"),
        (["NOT A NAME", "--host", API], "a-bad-name"),
        (["TOKEN", "--host", API], "line\r\nX-Injected: yes"),
        (["TOKEN", "--host", API], ""),
    ):
        done = operator.instance.run("secret", "set", *args, input=value + "\n")
        assert done.returncode != 0 and done.stderr and not (value and value in done.stderr), args
    assert operator.list_secrets() == []


def test_a_sandbox_gets_only_secrets_that_the_policy_lists_and_that_are_set(operator):
    operator.set_secret("TOKEN")
    operator.set_policy(API, secrets=["UNSET"])
    sandbox = operator.create()
    for name, code in (("TOKEN", "denied"), ("UNSET", "not_found")):
        for error in (
            operator.client.fail("sandbox_create", secrets=[name]),
            sandbox.fail("sandbox_update", secrets=[name]),
        ):
            assert error.code == code and name in error.text
    assert sandbox.run("echo -n $TOKEN") == ""
    operator.paddock("policy", "grant", "TOKEN")
    sandbox.call("sandbox_update", secrets=["TOKEN"])
    assert sandbox.run("echo -n $TOKEN") != ""


def test_a_placeholder_is_worthless_without_the_grant(operator, world):
    value, sandbox = granted(operator)
    fetch = f"curl -sS -H 'X-Key: {sandbox.run('echo -n $TOKEN')}' https://{API}/"
    operator.create(secrets=[]).exec(fetch)
    sandbox.call("sandbox_update", secrets=[])
    sandbox.exec(fetch)
    assert value not in everything_in(world.requests)

    sandbox.call("sandbox_update", secrets=["TOKEN"])
    sandbox.run(fetch)
    assert world.requests.pop().headers["X-Key"] == value
    operator.set_policy(API)
    sandbox.exec(fetch)
    assert value not in everything_in(world.requests)


def test_a_secret_opens_no_host_that_the_policy_does_not_allow(operator, world):
    _, sandbox = granted(operator)
    operator.set_policy(OTHER, secrets=["TOKEN"])
    assert sandbox.exec(f"curl {BEARER} https://{API}/")["blocked"] == [{"host": API, "port": 0}]
    assert world.hits == []


@pytest.mark.modes("system")
def test_an_owners_secret_is_that_owners_alone(operator, world):
    value = operator.set_secret("TOKEN", "--owner", ALICE["uid"])
    operator.set_policy(API, secrets=["TOKEN"])
    alice, bob = operator.instance.connect(**ALICE), operator.instance.connect(**BOB)
    hers = Sandbox.create(alice, secrets=["TOKEN"])
    fetch = f"curl -sS -H 'X-Key: {hers.run('echo -n $TOKEN')}' https://{API}/"
    assert bob.fail("sandbox_create", secrets=["TOKEN"]).code == "not_found"

    shared = operator.set_secret("TOKEN")
    his = Sandbox.create(bob, secrets=["TOKEN"])
    his.exec(fetch)
    assert value not in everything_in(world.requests)
    his.run(f'curl -sS -H "X-Key: $TOKEN" https://{API}/')
    hers.run(fetch)
    assert [seen.headers["X-Key"] for seen in world.requests[-2:]] == [shared, value]

    for args in (["list"], ["remove", "TOKEN"], ["set", "MINE", "--host", API]):
        assert operator.instance.run("secret", *args, input="a-long-value", **BOB).returncode != 0


def test_the_value_goes_into_headers_and_nowhere_else(operator, world):
    value, sandbox = granted(operator)
    placeholder = sandbox.run("echo -n $TOKEN")
    url = f"https://{API}/$TOKEN?key=$TOKEN"
    sandbox.run(f'curl -fsS {BEARER} -H "X-Key: a=$TOKEN; b=$TOKEN" -d "$TOKEN" "{url}"')
    sandbox.run(f'curl -fsS -u "me:$TOKEN" https://{API}/')
    first, second = world.requests
    assert first.headers["Authorization"] == f"Bearer {value}"
    assert first.headers["X-Key"] == f"a={value}; b={value}"
    assert (first.target, first.body.decode()) == (f"/{placeholder}?key={placeholder}", placeholder)
    assert second.password == value


def test_the_value_goes_to_no_other_host_and_never_in_the_clear(operator, world):
    value, sandbox = granted(operator)
    operator.set_secret("SECOND", host=WEB)  # so that this host's TLS is opened too
    operator.paddock("policy", "grant", "SECOND")
    sandbox.call("sandbox_update", secrets=["TOKEN", "SECOND"])
    for url in (f"https://{OTHER}/", f"https://{WEB}/", f"http://{API}/"):
        sandbox.exec(f"curl {BEARER} {url}")
    assert world.requests and value not in everything_in(world.requests)

    world.forget()
    sandbox.run(f"curl -sS --location-trusted {BEARER} https://{API}/redirect?to=https://{OTHER}/")
    assert [value in everything_in([seen]) for seen in world.requests] == [True, False]


@pytest.mark.parametrize("host", [f"{API}:{UNTRUSTED}", "uncertified.test"])
def test_the_value_goes_to_no_server_that_cannot_be_verified(operator, world, host):
    world.names["uncertified.test"] = world.names[API]
    _, sandbox = granted(operator, host=host)
    done = sandbox.exec(f"curl --insecure --fail {BEARER} https://{host}/")
    assert done["exit_code"] != 0 and world.hits and world.requests == []
    assert done["blocked"] == [] and "certificate" in done["note"]
    assert operator.create(secrets=[]).run(f"curl -sS --insecure https://{host}/") == "hello\n"


def test_a_secret_may_be_limited_to_methods_and_paths(operator, world):
    value, sandbox = granted(operator, "--method", "GET", "--path", "/repos/mine/")
    site = f"--path-as-is https://{API}"
    assert status(sandbox, f"{BEARER} -X DELETE {site}/repos/mine/a") == "403"
    outside = ["/", "/repos/mine-not/", "/repos/mine/../theirs", "/repos/mine/%2e%2e/theirs"]
    for path in (*outside, "/repos/mine/..%2ftheirs", "/other?/repos/mine/"):
        assert status(sandbox, f"{BEARER} {site}{path}") == "403", path
    assert world.requests == []

    assert status(sandbox, f"-X DELETE {site}/") == "200"
    assert status(sandbox, f"{BEARER} {site}/repos/mine/a?b=c") == "200"
    assert [seen.headers["Authorization"] for seen in world.requests] == [None, f"Bearer {value}"]


def test_a_value_that_the_server_echoes_is_masked(operator, world):
    value, sandbox = granted(operator)
    for path in ("echo", "echo/split", "echo/gzip"):
        for credentials in (BEARER, '-u "me:$TOKEN"'):
            shown = sandbox.run(f"curl -fsSi --compressed {credentials} https://{API}/{path}")
            seen = world.requests.pop()
            assert value in everything_in([seen])
            scheme, sent = seen.headers["Authorization"].split()
            assert sent not in shown and f"X-Echo: {scheme} " in shown and f"<{scheme} " in shown


@pytest.mark.namespaces("it reads processes from the host; tests/vm/test_secrets.py reads qemu")
@pytest.mark.parametrize("exposed", [False, True], ids=["guard", "control"])
def test_the_value_is_in_no_environment_file_memory_reply_or_log(operator, world, exposed):
    value, sandbox = granted(operator, *["--expose"] * exposed)
    sleeper = Sleeper()
    script = f"env > env; curl -fsSi {BEARER} https://{API}/echo | tee /tmp/reply; {sleeper}"
    process = sandbox.spawn(script)
    init = sleeper.find_init()
    assert world.requests[0].headers["Authorization"] == f"Bearer {value}"

    (pid,) = sleeper.pids()
    places = [f"/proc/{pid}/root/{name}" for name in "etc root run tmp workspace dev/shm".split()]
    processes = descendants(init) + [init] * IS_ROOT  # only root may read init's memory
    assert (value in proc_text(pid, "environ")) == exposed
    assert bool(files_holding(value, *places)) == exposed
    assert any(memory_holds(each, value) for each in processes) == exposed

    sandbox.expect(process, "<Bearer", cursor=0)
    sandbox.info()
    assert value not in json.dumps(operator.client.received) + operator.instance.log()


@pytest.mark.modes("system")
def test_only_the_gateway_can_read_the_value(operator):
    value, sandbox = granted(operator)
    sandbox.run(f"curl -fsS {BEARER} https://{API}/echo")
    status = operator.instance.status()
    roles = ("launcher", "daemon", "gateway")
    assert [role for role in roles if memory_holds(status[f"{role}_pid"], value)] == ["gateway"]

    gateway = int(proc_status(status["gateway_pid"])["Uid"][0])
    for form in (value, base64.b64encode(value.encode()).decode()):
        for path in files_holding(form, operator.instance.home):
            assert (os.stat(path).st_uid, os.stat(path).st_mode & 0o077) == (gateway, 0)


def test_an_exposed_secret_is_a_plain_variable_that_replies_mask(operator):
    value = "an-exposed-password"
    said = operator.paddock("secret", "set", "DB", "--host", f"{API}:5432", "--expose", input=value)
    assert "expose" in said.lower() and value not in said
    operator.set_policy(f"{API}:5432", secrets=["DB"])
    sandbox, mask = operator.create(secrets=["DB"]), "*" * len(value)

    assert sandbox.run("echo $DB | tr a-z A-Z") == value.upper() + "\n"
    done = sandbox.exec("echo a $DB b | tee file; echo $DB >&2")
    assert (done["stdout"], done["stderr"]) == (f"a {mask} b\n", f"{mask}\n")
    assert sandbox.call("file_read", path="file")["content"] == f"a {mask} b\n"
    assert mask in json.dumps(sandbox.call("file_search", pattern="exposed")["matches"])
    sandbox.fail("file_edit", path="file", old_text="a an-exposed-passwort b", new_text="")
    operator.paddock("secret", "remove", "DB")
    assert sandbox.run("cat file") == f"a {mask} b\n"
    assert value not in json.dumps(operator.client.received) + operator.instance.log()
