"""Images from Dockerfiles, by the host's buildah inside sandboxes."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest
from harness import MODES, Edge, Instance, Sandbox, eventually, require
from harness.builds import build, builders, context, grant, try_build
from harness.host import IS_ROOT
from harness.http_client import HttpClient
from harness.images import Image, busybox, file, hard_link, listed, load, stored_layers, whiteout
from harness.network import Operator
from harness.registry import Registry, assert_refused, basic
from harness.templates import NO_POOL, add
from harness.world import API, GREETER, OTHER, World

BASE = Image(
    [
        busybox(),
        [
            file("etc/gone", "x"),
            file("etc/owned", "kept\n", owner=1000, mode=0o4750),
            hard_link("etc/twin", "etc/owned"),
        ],
        [whiteout("etc/gone")],
    ],
    env={"PATH": "/bin", "FROM_BASE": "yes"},
)
WAITING = "FROM base\nRUN echo begun; until [ -e /go ]; do sleep 0.1; done\n"


def marked(text):
    return Image([busybox(), [file("mark", text)]])


@pytest.fixture(scope="module", params=["system", "rootless-subuids"])
def shared(request):
    require(IS_ROOT, "root", expected=True)
    require(shutil.which("buildah"), "buildah")
    with closing(Instance(MODES[request.param], {"spares": 0})) as instance:
        yield instance


@pytest.fixture
def machine(shared):
    """An Instance that may build, and has the image "base"."""
    load(shared, BASE, "base")
    grant(shared)
    yield shared
    shared.reset()


@pytest.fixture
def client(machine):
    return machine.connect()


def run_on(client, image, command):
    return Sandbox.create(client, image=image).run(command)


def assert_nothing_left(machine, client):
    eventually(lambda: not builders(client), "the builder to go")
    assert listed(client).keys() == {"base"}
    layers = {layer.digest for layer in BASE.layers}
    eventually(lambda: stored_layers(machine) == layers, "other layers to go")


def test_an_image_has_its_bases_files_and_its_own_settings(machine, client):
    dockerfile = """
        FROM base
        RUN test ! -e /etc/gone && [ "$(stat -c '%u %a %h' /etc/twin)" = '1000 4750 2' ]
        RUN mkdir /workspace /app && rm /bin/vi && chown app /app && echo $FROM_BASE >/app/seen
        COPY --chown=app note /app/
        ENV GREETING="hello there"
        WORKDIR /app
        USER app
        SHELL ["/bin/ash", "-c"]
        RUN echo $0 $(id -un) >made
    """
    done = build(machine, dockerfile, "--json", files={"note": "a note\n"})
    assert "RUN echo $0" in done.stderr and "not known" not in done.stderr
    assert json.loads(done.stdout) == {
        "image": "built",
        "digest": listed(client)["built"]["digest"],
    }
    assert builders(client) == []
    sandbox = Sandbox.create(client, image="built")
    shown = sandbox.run("id -un; pwd; echo $GREETING $FROM_BASE; cat seen note made")
    assert shown == "app\n/app\nhello there yes\nyes\na note\n/bin/ash app\n"
    assert sandbox.run("ls /bin/vi /etc/gone 2>/dev/null; cat /etc/owned") == "kept\n"


def test_an_image_shares_its_bases_layers_and_outlives_it(machine, client):
    build(machine, "FROM base\nRUN echo one >/one", name="first")
    build(machine, "FROM first\nRUN cat /one >/two", name="second")
    build(machine, "FROM second", name="same")
    assert len(stored_layers(machine)) == len(BASE.layers) + 2
    assert machine.run("image", "rm", "base", "first", "second").returncode == 0
    assert run_on(client, "same", "cat /two /etc/owned") == "one\nkept\n"


def test_prune_spares_what_a_template_holds(machine, client):
    client.call("image_build", name="private", dockerfile="FROM base\nRUN touch /private")
    add(machine, image="private", pool=NO_POOL)
    definition = {"name": "proj", "dockerfile": "Dockerfile", "pool": NO_POOL}
    folder = context(machine, {"t.json": definition, "Dockerfile": "FROM base\nRUN touch /proj"})
    done = machine.run("template", "add", folder / "t.json")
    assert done.returncode == 0, done.stderr

    def prune():
        return sorted(
            json.loads(machine.run("image", "prune", "--all", "--json").stdout)["deleted"]
        )

    assert prune() == ["base"]
    assert [each["in_use"] for each in listed(client).values()] == [True, True]
    for name in ("shop", "proj"):
        assert machine.run("template", "rm", name).returncode == 0
    assert prune() == ["private", "template/proj"]


def test_stages_arguments_and_targets(machine, client):
    load(machine, marked("other"), "tools:2")
    dockerfile = """
        ARG START=nonesuch
        FROM $START AS base
        ARG WORD UNSET=default
        RUN echo "$WORD $UNSET" >/word && echo ran-$((6 * 7))
        FROM example.invalid/unused AS unused
        FROM scratch AS small
        COPY --from=base /word /
        COPY --from=tools:2 /mark /
        COPY --from=base /bin/busybox /bin/sh
        FROM base
        RUN false
    """
    flags = "--target", "small", "--build-arg", "START=base", "--build-arg", "WORD"
    done = build(machine, dockerfile, *flags, "--build-arg", "UNSET", env={"WORD": "a, 'b'=c"})
    assert done.stderr.count("ran-42") == 1
    shown = run_on(client, "built", 'read w </word; read m </mark; echo "$w $m" /bin/*')
    assert shown == "a, 'b'=c default other /bin/sh\n"
    assert_refused(try_build(machine, "FROM base", "--target", "nonesuch"), "nonesuch")


def test_a_step_mounts_an_image_a_cache_and_the_context(machine, client):
    load(machine, marked("a"), "tools:2")
    load(machine, marked("b"), "bare")
    dockerfile = """
        FROM base
        RUN --mount=type=bind,from=tools:2,target=/m --mount=type=cache,target=/c cp /m/mark /c
        RUN --mount=type=bind,from=bare,target=/m --mount=type=cache,target=/c cat /?/mark >/all
        RUN --mount=type=bind,target=/m cat /m/note >>/all
    """
    build(machine, dockerfile, files={"note": "c"})
    assert run_on(client, "built", "cat /all") == "abc"


def test_names_that_end_alike_are_different_images(machine, client):
    load(machine, marked("theirs"), "example.invalid/acme/app")
    load(machine, marked("ours"), "app")
    dockerfile = "FROM example.invalid/acme/app AS a\nFROM app\nCOPY --from=a /mark /other"
    build(machine, dockerfile)
    assert run_on(client, "built", "cat /mark /other") == "ourstheirs"


@pytest.mark.parametrize("form", ["FROM {}", "ARG BASE={}\nFROM $BASE", "ARG GIVEN\nFROM $GIVEN"])
@pytest.mark.parametrize("by_digest", [False, True])
def test_a_base_is_pulled_by_tag_or_by_digest(machine, client, registry, form, by_digest):
    image = marked("pulled")
    name = registry.add("app", image) + (f"@{image.digest}" if by_digest else "")
    grant(machine, images=[registry.pattern])
    build(machine, form.format(name) + "\nRUN cp /mark /copy", f"--build-arg=GIVEN={name}")
    assert run_on(client, "built", "cat /copy") == "pulled"


def test_a_base_that_the_policy_does_not_grant_is_never_asked_for(machine, client, registry):
    name = registry.add("app", marked("x"))
    for dockerfile in (f"FROM {name}", f"FROM base\nCOPY --from={name} /mark /"):
        error = client.fail("image_build", name="built", dockerfile=dockerfile)
        assert error.code == "denied" and "paddock policy allow --image" in error.text
    client.fail("image_build", name="built", dockerfile=f"FROM docker://{name}")
    assert "snapshot_create" in client.fail("image_build", name="a", dockerfile="FROM host").text
    assert registry.requests == []
    assert_nothing_left(machine, client)


def test_a_login_goes_to_its_registry_and_not_into_the_sandbox(machine, client, registry):
    with closing(Registry(auth="basic", user="me", password="hunter2-x")) as private:
        names = private.add("app", marked("private")), registry.add("app", marked("open"))
        grant(machine, images=[private.pattern, registry.pattern])
        auth = basic("me", "hunter2-x").split()[-1]
        docker = context(machine, {"config.json": {"auths": {private.host: {"auth": auth}}}})
        folder = context(
            machine,
            {"Dockerfile": f"FROM {names[0]}\nCOPY --from={names[1]} /mark /b\nRUN sleep 600\n"},
        )
        options = {"env": {"DOCKER_CONFIG": str(docker)}, "stderr": subprocess.PIPE, "text": True}
        with machine.popen("image", "build", folder, "-t", "built", **options) as command:
            try:
                assert any("RUN sleep" in line for line in command.stderr)
                places = "/var/lib/containers /root /etc /tmp /proc/[0-9]*/{environ,cmdline}"
                halves = {"A": "hunter", "B": "2-x", "C": auth[:5], "D": auth[5:]}
                search = f"printf '%s\\n' $A$B $C$D | grep -rlsF -D skip -f - {places}; true"
                assert Sandbox(client, *builders(client)).run(search, env=halves) == ""
            finally:
                command.kill()
    assert not any("Authorization" in seen.headers for seen in registry.requests)


def test_a_failed_step_shows_its_command_and_its_last_lines(machine, client):
    dockerfile = r"""
        FROM base
        RUN echo fine >/fine
        RUN seq 5000 >&2; printf '\033[2Jlast %s\n' words >&2; exit 3
    """
    error = client.fail("image_build", name="built", dockerfile=dockerfile)
    assert error.code == "invalid_argument" and "\033" not in error.text
    assert "failed at STEP 3/3: RUN seq 5000" in error.text
    assert "5000\n" in error.text and "last words" in error.text and "status 3" in error.text
    assert_refused(try_build(machine, dockerfile), "STEP 3/3", "last words")
    assert_refused(try_build(machine, "FROM base\nCOPY nonesuch /"), "nonesuch", "no such file")
    assert_refused(try_build(machine, "FROM base\nRUM true"), "RUM")
    assert_refused(try_build(machine, "FROM base".encode("utf-16")), "Save it as UTF-8")
    assert_nothing_left(machine, client)


def test_slips_in_a_dockerfile_are_named(machine, client):
    done = try_build(machine, "FROM base AS build\nFROM base\nCOPY --from=biuld /a /")
    assert_refused(done, "failed at [2/2] STEP 2/2: COPY", '"biuld" is neither an earlier stage')

    for step in ("RUN <<EOF", "RUN cat <<-'EOF' >/a", "COPY <<EOF /a"):
        done = try_build(machine, f"FROM base\n{step}\necho a\nEOF\n")
        assert_refused(done, f"{step}\n  The host's buildah has no here-documents")
        assert "imagebuilder" not in done.stderr
    done = try_build(machine, "FROM base\nRUN echo $((1 << 2))\nRUM true")
    assert "Unknown instruction" in done.stderr and "here-doc" not in done.stderr

    sandbox = Sandbox.create(client)
    sandbox.run("touch a; echo a >.dockerignore")
    hint = ".dockerignore leaves it out"
    for source in ("a", "a*"):
        dockerfile = f"FROM base\nCOPY {source} /"
        assert_refused(try_build(machine, dockerfile, files={"a": "", ".dockerignore": "a"}), hint)
        assert hint in sandbox.fail("image_build", name="b", path=".", dockerfile=dockerfile).text
    assert hint not in try_build(machine, "FROM base\nCOPY --from=base /absent /").stderr


def test_a_name_that_is_being_built_is_not_pulled(machine, client, registry):
    name = registry.add("app", marked("theirs"))
    grant(machine, images=[registry.pattern])
    client.call("image_build", name=name, dockerfile=WAITING, wait_seconds=0)
    for error in (
        client.fail("sandbox_create", image=name),
        client.fail("image_build", name="child", dockerfile=f"FROM {name}"),
    ):
        assert error.code == "conflict" and "still building" in error.text
    assert registry.requests == []
    client.call("image_build", name=name, dockerfile=f"FROM {name}\nRUN echo ' too' >>/mark")
    assert run_on(client, name, "cat /mark") == "theirs too\n"


def test_a_step_is_heard_to_its_end(machine):
    step = "RUN sleep 1; echo out-$((1 + 1)) >/dev/stdout; echo err-$((2 + 2)) >/dev/stderr"
    log = build(machine, f"FROM base\n{step}\nUSER app\n{step}").stderr
    assert (log.count("out-2"), log.count("err-4")) == (2, 2)


def test_a_failure_keeps_the_image_that_had_the_name(machine, client):
    client.fail("image_build", name="base", dockerfile="FROM base\nRUN false")
    assert listed(client)["base"]["digest"] == BASE.digest
    client.call("image_build", name="base", dockerfile="FROM base\nRUN touch /new")
    assert run_on(client, "base", "ls /new") == "/new\n"


def test_the_command_honours_dockerignore(machine, client):
    rules = "# a comment\n*.log\n!keep.log\n/secret/\n**/*.o\ndocs\n!docs/a/readme\n./x/../y\n"
    kept = ["keep.log", "src/deep.log", "src/secret/a", "docs/a/readme", "x", "n" * 200]
    left = ["a.log", "secret/key", "b.o", "src/c.o", "docs/a/other", "docs/b", "y"]
    files = dict.fromkeys(kept + left, "") | {".dockerignore": rules}
    build(machine, "FROM base\nCOPY . /c", files=files)
    found = run_on(client, "built", "cd /c; find * .[a-z]* -type f").split()
    assert sorted(found) == sorted([*kept, "Dockerfile", ".dockerignore"])

    files |= {"Dockerfile.dockerignore": "*\n!a.log\n"}
    build(machine, "FROM base\nCOPY . /c", files=files)
    assert run_on(client, "built", "ls -A /c") == "a.log\n"


def test_the_command_keeps_links_and_modes_and_reads_stdin(machine, client):
    folder = context(machine, {"run": "#!/bin/sh\necho ran", "big": b"x" * (40 << 20)})
    (folder / "run").chmod(0o755)
    (folder / "link").symlink_to("/etc/hostname")
    done = machine.run("image", "build", "-t", "a:1", "-f-", cwd=folder, input="FROM base\nADD . /")
    assert done.returncode == 0, done.stderr
    shown = run_on(client, "a:1", "/run; readlink /link; stat -c '%u %s' /big")
    assert shown == f"ran\n/etc/hostname\n0 {40 << 20}\n"


def test_the_tool_takes_a_context_from_a_sandbox(machine, client):
    sandbox = Sandbox.create(client)
    sandbox.run(
        "mkdir -p app/ci; cd app; echo one >a; echo two >b; ln a twin; echo b >.dockerignore;"
        "printf 'FROM base\\nCOPY . /c' >Dockerfile;"
        "printf 'FROM base\\nARG N\\nCOPY a /$N' >ci/other"
    )
    done = sandbox.call("image_build", name="usual", path="app")
    assert (done["image"], done["status"]) == ("usual", "built")
    assert run_on(client, "usual", "ls /c; cat /c/twin") == "Dockerfile\na\nci\ntwin\none\n"
    sandbox.call("image_build", name="other", path="app", file="ci/other", args={"N": "n"})
    assert run_on(client, "other", "cat /n") == "one\n"
    sandbox.call("image_build", name="text", path="app/", dockerfile="FROM base\nCOPY [ab] /t/")
    assert run_on(client, "text", "ls /t") == "a\n"

    assert "must be a folder" in sandbox.fail("image_build", name="x", path="app/a").text
    assert sandbox.fail("image_build", name="x", path="nonesuch").code == "not_found"
    assert 'no file "Dockerfile"' in sandbox.fail("image_build", name="x", path="app/ci").text
    assert builders(client) == []


def await_begun(client):
    def has_begun():
        return "\nbegun" in client.call("image_build", name="built", wait_seconds=0.1)["log"]

    eventually(has_begun, "the step")


def test_the_tool_returns_while_the_build_goes_on(machine, client):
    begun = client.call("image_build", name="built", dockerfile=WAITING, wait_seconds=0)
    assert begun["status"] == "building"
    await_begun(client)
    client.close()

    client = machine.connect()
    (builder,) = builders(client)
    again = client.call("image_build", name="built", dockerfile=WAITING, wait_seconds=0)
    assert "STEP 2/2" in again["log"] and builders(client) == [builder]
    Sandbox(client, builder).run(
        "touch /proc/$(pgrep -f '^/bin/sh -c echo begun' | head -1)/root/go"
    )
    done = client.call("image_build", name="built")
    assert (done["status"], done["digest"]) == ("built", listed(client)["built"]["digest"])
    assert client.call("image_build", name="built:latest") == done


def test_another_owner_finds_neither_the_build_nor_its_image(machine):
    edge = Edge(machine)
    alice, bob = (HttpClient(edge, edge.token(owner)) for owner in ("alice", "bob"))
    alice.call("image_build", name="hers", dockerfile="FROM base\nRUN touch /private")
    assert bob.fail("image_build", name="hers").code == "not_found"
    assert bob.fail("image_build", name="his", dockerfile="FROM hers").code == "denied"
    alice.call("catalog_delete", kind="image", name="hers")


def test_the_operators_agent_builds_for_nobody_else(machine, client):
    edge = Edge(machine)
    alice = HttpClient(edge, edge.token("alice"))
    build(machine, "FROM base\nENV BY=command", name="common")
    client.call("image_build", name="ubuntu", dockerfile="FROM base\nENV BY=agent")
    assert listed(client).keys() == {"base", "common", "ubuntu"}
    assert listed(alice).keys() == {"base", "common"}


def test_a_changed_build_takes_the_place_of_one_under_way(machine, client):
    client.call("image_build", name="built", dockerfile=WAITING, wait_seconds=0)
    await_begun(client)
    client.call("image_build", name="built", dockerfile="FROM base\nENV NEW=1")
    assert run_on(client, "built", "echo $NEW") == "1\n"
    eventually(lambda: not builders(client), "the builder to go")


def test_cancelling_the_call_ends_the_build(machine, client):
    request = client.begin("image_build", name="built", dockerfile=WAITING)
    eventually(lambda: builders(client), "the builder")
    await_begun(client)
    request.cancel()
    assert_nothing_left(machine, client)


@pytest.mark.parametrize("victim", ["command", "daemon"])
def test_a_build_ends_with_its_command_or_the_daemon(machine, client, victim):
    folder = context(machine, {"Dockerfile": WAITING})
    with machine.popen("image", "build", folder, "-t", "a", stderr=subprocess.PIPE) as command:
        assert b"begun" in map(bytes.strip, command.stderr) and builders(client)
        if victim == "daemon":
            machine.kill("daemon")
            assert command.wait() == 1
        command.kill()
    assert_nothing_left(machine, machine.connect())


def test_a_build_has_the_policys_limits(machine, client):
    grant(machine, limits={"disk_mb": 64})
    dockerfile = "FROM base\nRUN head -c 200000000 /dev/urandom >/big && sleep 600"
    assert "disk_mb" in client.fail("image_build", name="built", dockerfile=dockerfile).text
    assert_nothing_left(machine, client)


def test_steps_have_the_policys_allowlist_and_trust(shared):
    mode = shared.mode
    with closing(World()) as world, closing(world.adopt(Instance(mode, {"spares": 0}))) as instance:
        instance.env["npm_config_registry"] = f"https://{API}/npm/"
        load(instance, BASE, "base")
        Operator(instance).set_secret("TOKEN")
        network = {"allow": [API, f"{API}:{GREETER}"], "package_mirrors": True}
        grant(instance, network=network, secrets=["TOKEN"])
        client = instance.connect()
        trusted = Sandbox.create(client).run("md5sum <$SSL_CERT_FILE")
        dockerfile = f"""
            FROM base
            USER app
            RUN nc {API} {GREETER} </dev/null | head -1 | grep greeter
            RUN md5sum <$NODE_EXTRA_CA_CERTS >/tmp/sum && test -s /etc/ssl/certs/ca-certificates.crt
            RUN test -z "$TOKEN" && env | grep -i npm_config_registry=https://{API}/npm
        """
        build(instance, dockerfile)
        assert run_on(client, "built", "cat /tmp/sum") == trusted
        grant(instance, network={"allow": [API]})
        assert "npm" not in run_on(client, "built", "env")

        error = client.fail("image_build", name="a", dockerfile=f"FROM base\nRUN wget {OTHER}")
        assert error.code == "denied" and f"paddock policy allow {OTHER}" in error.text
        assert not any(seen.headers.get("Host") == OTHER for seen in world.requests)


def test_a_template_builds_its_dockerfile(machine, client):
    definition = {"name": "shop", "dockerfile": "Dockerfile", "build_args": {"WORD": "hi"}}
    definition |= {"setup": ["cp /word /copy"], "pool": {"max": 0}}
    dockerfile = "FROM base\nARG WORD\nRUN echo $WORD >/word"
    folder = context(machine, {"Dockerfile": dockerfile, "shop.json": definition})
    done = machine.run("template", "add", folder / "shop.json")
    assert done.returncode == 0 and "STEP 3/3" in done.stderr, done.stderr
    assert Sandbox.create(client, template="shop").run("cat /copy") == "hi\n"


def test_a_devcontainer_builds_its_dockerfile(machine, client):
    section = {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"N": "n"}}
    files = {
        ".devcontainer/devcontainer.json": {"build": section, "remoteUser": "app"},
        ".devcontainer/Dockerfile": "FROM base AS dev\nARG N\nCOPY top /$N\nFROM base\nRUN false",
        "top": "from the top\n",
    }
    path = context(machine, files) / ".devcontainer/devcontainer.json"
    done = machine.run("template", "add", path, "--name", "dev")
    assert done.returncode == 0, done.stderr
    assert Sandbox.create(client, template="dev").run("id -un; cat /n") == "app\nfrom the top\n"


def test_what_dockerignore_names_never_leaves_the_client(machine, client):
    """Since buildah honours the file too, an image can't show that."""
    files = {
        "Dockerfile": WAITING,
        ".dockerignore": "probe.left",
        "probe.left": "",
        "probe.sent": "",
    }
    folder = context(machine, files)
    with machine.popen("image", "build", folder, "-t", "a", stderr=subprocess.PIPE) as command:
        try:
            assert b"begun" in map(bytes.strip, command.stderr)
            search = (
                "find / '(' -path /proc -o -path /sys -o -path /usr ')' -prune -o -printf '%f\\n'"
            )
            found = Sandbox(client, *builders(client)).run(f"{search} | grep '^probe[.]'")
            assert set(found.split()) == {"probe.sent"}
        finally:
            command.kill()
