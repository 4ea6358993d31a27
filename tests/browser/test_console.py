"""The web console, as a person uses it."""

import base64
import json
import socket
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from driver import MODE
from harness import Edge, Instance, Sandbox, eventually
from harness.vms import EMULATION

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501
MARKUP = "<img src=x onerror=alert(1)><b class=planted>"
FOCUSED = "document.querySelector(':focus')?.innerText ?? ''"


@pytest.fixture(scope="module")
def shared_instance():
    # A port of its own, which it keeps through a restart.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = {"listen": f"127.0.0.1:{listener.getsockname()[1]}", "spares": 1}
    with closing(Instance(MODE, {**config, "vm": EMULATION})) as instance:
        yield instance


@pytest.fixture
def instance(shared_instance):
    shared_instance.reset()
    return shared_instance


@pytest.fixture
def sandbox(instance):
    return Sandbox.create(instance.connect(), name="web")


@pytest.fixture
def console(browser, instance):
    """Signed in. No test may cause a script error, a cookie, or a request to another origin."""
    browser.page("setViewportSize", {"width": 1200, "height": 800})
    home = urlsplit(browser.sign_in(instance)).netloc
    yield browser
    seen = browser.seen()
    assert seen["errors"] == []
    assert {urlsplit(url).netloc for url in seen["urls"] if not url.startswith("data:")} == {home}
    assert not [url for url in seen["urls"] if "pdk_" in url]
    assert [cookie for cookie in browser.cookies() if cookie["name"] != "paddock_preview"] == []


def token_of(console):
    return json.loads(console.evaluate("sessionStorage['paddock.session']"))["token"]


def open_step(console, number):
    row = f"[data-step='{number}']"
    console.on(f"{row} summary", "click")
    return row


def open_shell(console, sandbox):
    console.visit(sandbox, "terminal")
    console.click("button", "Open a shell")
    console.expect(".xterm-rows:has-text('#')")


def run_in_shell(console, command, output):
    console.keyboard("type", f"{command}\n")
    console.expect(f".xterm-rows:has-text({json.dumps(output, ensure_ascii=False)})")


def tab_to(console, name):
    for _ in range(40):
        console.press("Tab")
        if name in console.evaluate(FOCUSED):
            return
    pytest.fail(f"Tab never reaches {name}")


def await_polls(console, tool, count=2):
    def polls():
        return sum(f"/{tool}?" in url for url in console.seen()["urls"])

    wanted = polls() + count
    eventually(lambda: polls() >= wanted, f"the page to call {tool}")


def test_a_link_signs_in_once_and_leaves_no_code_or_cookie(browser, instance):
    link = browser.sign_in(instance)
    browser.expect("text=paddock install claude")
    assert browser.evaluate("location.href") == link.partition("#")[0]
    assert browser.cookies() == [] and browser.evaluate("localStorage.length") == 0
    browser.page("reload")
    browser.expect("text=No sandboxes yet")

    browser.reset()
    browser.open(link)
    browser.expect("text=That link has been used")
    assert browser.evaluate("sessionStorage.length") == 0


def test_signing_out_ends_the_token_and_an_ended_token_signs_out(console, instance):
    token = token_of(console)
    assert Edge(instance).get("/v1/tools", token=token).status == 200
    console.click("button", "Sign out")
    console.expect("text=You have signed out")
    assert Edge(instance).get("/v1/tools", token=token).status == 401

    console.sign_in(instance)
    assert instance.run("token", "revoke", token_of(console)).returncode == 0
    console.expect("text=Your session has ended")
    assert console.evaluate("sessionStorage.length") == 0


def test_a_sandbox_is_created_stopped_forked_and_deleted(console, instance):
    client = instance.connect()

    def states():
        return [each["state"] for each in client.call("sandbox_list")["sandboxes"]]

    console.click("button", "New sandbox")
    console.on("role=textbox[name='Name']", "fill", "no spaces")
    console.press("Enter")
    console.expect("dialog [role=alert]:has-text('letters, digits')")
    console.on("role=textbox[name='Name']", "fill", "first")
    console.on("role=combobox[name='Isolation']", "selectOption", "vm")
    console.click("button", "Create", "dialog")
    console.expect("dialog [role=alert]:has-text('setup --vm')")
    console.on("role=combobox[name='Isolation']", "selectOption", "namespace")
    console.click("button", "Create", "dialog")
    console.expect("h1:text-is('first')")
    console.expect("dt:text-is('Isolation') + dd:text-is('Namespaces')")
    console.expect("figure:has-text('CPU'):has-text('%'):has(.line)")

    console.click("button", "Stop")
    console.expect(".head [data-state=stopped]")
    console.click("button", "Fork")
    console.expect("text=Forked from")
    assert states() == ["stopped", "started"]
    console.click("button", "Delete")
    console.click("button", "Delete", "dialog")
    console.click("button", "Start first")
    console.expect("td [data-state=started]")
    assert states() == ["started"]


def test_typing_in_the_terminal(console, sandbox):
    open_shell(console, sandbox)
    run_in_shell(console, "echo naïve-$((6 * 7)) | tee typed", "naïve-42")
    assert sandbox.run("cat typed") == "naïve-42\n"

    run_in_shell(console, "old=$COLUMNS; echo noted-$?", "noted-0")
    console.page("setViewportSize", {"width": 700, "height": 800})
    wait = "until [ $(stty size | cut -d' ' -f2) -lt $old ]; do sleep 0.1; done"
    run_in_shell(console, f"{wait}; echo narrower-$?", "narrower-0")

    run_in_shell(console, "yes flood-$?", "flood-0")
    console.press("Control+c")
    eventually(lambda: sandbox.exec("pgrep -x yes")["exit_code"] == 1, "Ctrl-C to end it")
    console.keyboard("type", "exit 3\n")
    console.expect("text=The shell ended with code 3.")
    console.click("button", "New shell")
    console.expect(".xterm-rows:has-text('#')")
    run_in_shell(console, "cat typed", "naïve-42")

    console.click("link", "Sandboxes")
    eventually(lambda: sandbox.info()["usage"]["processes"] == 0, "the shell to end")


def test_no_command_passes_for_a_shell_or_for_ssh(console, sandbox, instance):
    instance.run("shell", "web", input="")
    instance.run("exec", "-t", "web", "echo", "$PADDOCK_PS1", "paddock-ssh", input="")
    console.visit(sandbox)
    console.expect("[data-step='1'] .title:has-text('A shell')")
    console.expect("[data-step='2'] .title code:has-text('echo')")


def test_a_step_shows_its_output_and_diff_and_is_rolled_back(console, sandbox):
    first = sandbox.exec("echo one > notes")["step"]
    console.visit(sandbox)
    second = sandbox.exec("echo two >> notes; echo said-$((1 + 1)); exit 3")["step"]
    sandbox.run("rm notes")

    row = open_step(console, second)
    console.expect(f"{row} .badge:text-is('exit 3')")
    console.expect(f"{row} pre:has-text('said-2')")
    assert console.text(f"{row} .patch pre").split() == "@@ -1 +1,2 @@ one +two".split()

    row = open_step(console, first)
    console.click("button", "Roll back to here", row)
    console.expect("dialog li:has-text('restored'):has-text('/workspace/notes')")
    console.click("button", "Cancel")
    assert sandbox.fail("file_read", path="notes").code == "not_found"

    console.click("button", "Roll back to here", row)
    console.click("button", "Roll back", "dialog")
    console.expect(f"[data-step='{second}'][data-undone]")
    assert sandbox.call("file_read", path="notes")["content"] == "one\n"

    console.click("button", "Undo")
    console.click("button", "Roll back", "dialog")
    console.expect(f"[data-step='{second}']:not([data-undone])")
    assert sandbox.fail("file_read", path="notes").code == "not_found"


def test_steps_that_overlap_each_show_their_own_changes(console, sandbox):
    def check(step, name):
        row = open_step(console, step)
        console.expect(f"{row} .patch >> nth=0")
        assert console.on(f"{row} figcaption code", "allInnerTexts") == [name]

    open_shell(console, sandbox)
    step = sandbox.exec("echo 1 > by-agent")["step"]
    console.visit(sandbox)
    check(step, "by-agent")
    console.visit(sandbox, "terminal")
    console.on(".xterm", "click")
    console.keyboard("type", "echo 2 > by-hand; exit\n")
    console.expect("text=The shell ended")
    console.visit(sandbox)
    check(step - 1, "by-hand")
    check(sandbox.exec("echo 3 > later")["step"], "later")
    sandbox.call("sandbox_rollback", step=0)
    check(sandbox.exec("echo 4 > anew")["step"], "anew")


def test_a_denial_comes_with_the_command_that_allows_it(console, instance, sandbox):
    step = sandbox.exec("getent hosts api.example.invalid")["step"]
    console.visit(sandbox)
    program, *words = console.text(f"[data-step='{step}'] .denial code").split()
    assert program == "paddock" and instance.run(*words).returncode == 0
    assert "api.example.invalid" in sandbox.info()["allow"]

    offer = "import('./timeline/denial.js').then((m) => m.allowCommand({}, 'standard'))".format
    assert "'[2001:db8::1]:22'" in console.evaluate(offer("'[2001:db8::1]:22'"))
    for host in ("a;reboot", "$(id)", "--public", "a b", "a\n", "*.example.invalid"):
        assert console.evaluate(offer(json.dumps(host))) == ""


def test_files_are_browsed_viewed_downloaded_and_uploaded(console, sandbox, tmp_path):
    sandbox.run("mkdir 'a #%b'; echo hello > 'a #%b/text'; ln -s 'a #%b' link")
    sandbox.call("file_write", path="a #%b/dot.png", content=PIXEL, encoding="base64")
    console.visit(sandbox, "files")
    console.on(".entries [data-type=symlink]", "click")
    console.on(".entries a:has-text('text')", "click")
    assert console.text(".source code") == "hello"
    console.click("link", "workspace/")
    console.click("link", "a #%b/")
    console.on(".entries a:has-text('dot.png')", "click")
    console.expect(".picture img")
    eventually(lambda: console.evaluate("document.images[1].naturalWidth") == 1, "the picture")
    assert console.save("role=button[name='Download']", tmp_path / "copy") == "dot.png"
    assert (tmp_path / "copy").read_bytes() == base64.b64decode(PIXEL)

    console.click("link", "a #%b/")
    console.expect(".entries")
    (tmp_path / "text").write_bytes(bytes(range(256)) * 4096)
    console.choose("input[type=file]", tmp_path / "text")
    console.click("button", "Replace")
    console.expect(".entries a:has-text('text'):has-text('1 MB')")
    read = sandbox.call("file_read", path="a #%b/text", encoding="base64", max_bytes=2_000_000)
    assert base64.b64decode(read["content"]) == (tmp_path / "text").read_bytes()

    # A link's end cuts its transfer, so it must outlast a large file on a slow line.
    calls = sandbox.call("trace_read", kind="call")["events"]
    links = [call["arguments"] for call in calls if call["tool"] == "file_link"]
    assert [link.get("expires_minutes", 60) for link in links] == [60, 60]


def test_a_process_is_followed_and_ended_and_its_agent_misses_nothing(console, sandbox):
    process = sandbox.spawn("read count; seq $count; sleep 1000")
    console.visit(sandbox)
    console.click("link", "Follow its output", open_step(console, 1))
    console.expect("text=It has written nothing")
    sandbox.call("process_write", process=process, input="300000\n")
    console.expect(".log pre:has-text('299999 300000')")
    console.click("button", "End it")
    console.click("button", "End it", "dialog")
    console.expect(".badge:visible:text-is('killed')")
    assert sandbox.finish(process)["stdout"].startswith("1\n2\n")


def test_a_preview_opens_in_a_tab_that_cannot_reach_the_token(console, instance, sandbox):
    sandbox.expect(sandbox.spawn("python3 -um http.server 8000"), "Serving")
    console.visit(sandbox, "previews")
    home = console.evaluate("location.origin")
    look = f"""(async () => ({{
        isHome: location.origin === "{home}",
        opener: window.opener,
        stored: sessionStorage.length,
        referrer: document.referrer,
        reads: await fetch("{home}/console/").then(() => true, () => false),
    }}))()"""
    assert console.evaluate(look).items() >= {"isHome": True, "stored": 1, "reads": True}.items()
    found = console.in_new_tab("role=button[name='Open port 8000 in a new tab']", look)
    assert found == {"isHome": False, "opener": None, "stored": 0, "referrer": "", "reads": False}

    url = console.on("a[target=_blank]", "getAttribute", "href")
    assert Edge(instance).get(url).status == 200
    console.click("button", "End the links to port 8000")
    console.expect("text=Ended 1 link")
    assert Edge(instance).get(url).status == 401


def test_markup_and_escapes_stay_text(console, instance):
    sandbox = Sandbox.create(instance.connect(), labels={MARKUP: MARKUP})
    name = f"{MARKUP}\x1b]0;x\x07\u202e.html"
    shown = f"{MARKUP}␛]0;x␇<U+202E>.html"
    done = sandbox.exec(f"echo '{name}' | tee '{name}'")

    def check(selector, text=shown):
        eventually(lambda: text in console.text(selector), f"{selector} to show it")
        assert console.on(".planted, img[src=x]", "count") == 0

    check("td .badge", MARKUP)
    console.visit(sandbox)
    row = open_step(console, done["step"])
    for selector in (f"{row} summary", f"{row} .stdout", f"{row} .patch pre"):
        check(selector)
    check("aside dl", MARKUP)
    console.click("button", "Roll back to here", open_step(console, 0))
    check("dialog .changes")
    console.press("Escape")
    console.visit(sandbox, f"processes/{done['process']}")
    check(".log pre")
    console.visit(sandbox, "files")
    check(".entries")
    console.on(".entries a", "click")
    check(".source")
    check(".crumbs")
    open_shell(console, sandbox)
    run_in_shell(console, "cat ./*", MARKUP)
    check(".xterm-rows", MARKUP)
    assert console.evaluate("document.title") == f"{sandbox.id} · Paddock"

    # Nor could a mistake in the page turn text into markup.
    attempt = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert console.evaluate(attempt) == "TypeError"
    console.forget_errors()


def test_escapes_and_pictures_can_do_nothing(console, sandbox):
    picture = "<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>"
    sandbox.call("file_write", path="picture.svg", content=picture)
    console.visit(sandbox, "files")
    console.on(".entries a", "click")
    assert console.text(".source code") == picture

    open_shell(console, sandbox)
    # The last query is answered, so an answer about the clipboard or the title would come first.
    queries = r"printf '\e]52;c;?\a\e[21t\e[c'; read -rsd c reply"
    run_in_shell(console, f'{queries}; echo "said ${{reply:1}}"', "said [?1;2")

    # By itself, xterm.js would open a dialog, which the fixture reports.
    link = r"\e]8;;http://example.invalid/\a%s\e]8;;\a\n"
    run_in_shell(console, f"clear; printf '{link}' link-$?", "link-0")
    first_cell = {"position": {"x": 4, "y": 4}}
    console.on(".xterm-screen", "hover", first_cell)
    console.expect(".xterm-cursor-pointer")
    console.on(".xterm-screen", "click", first_cell)
    run_in_shell(console, "echo after-$?", "after-0")


def test_a_patch_of_very_many_lines_is_cut(console, sandbox):
    step = sandbox.exec("yes '' | head -90000 > blank")["step"]
    console.visit(sandbox)
    row = open_step(console, step)
    console.expect(f"{row} .patch figcaption:has-text('+90000')")
    console.expect(f"{row} .patch .hunk:has-text('88,001 more lines')")


def test_a_link_to_a_folder_does_not_call_back_a_user_who_has_left(console, sandbox):
    sandbox.run("mkdir folder; ln -s folder link")
    console.visit(sandbox, "files")
    console.expect(".entries")
    # The page asks whether it is a folder, and the user leaves before the answer.
    console.evaluate(
        """{
        const real = fetch;
        window.fetch = async (url, options) => {
            if (!options.body.includes("link/.")) return real(url, options);
            location.hash = "#/pool";
            const answer = await (await real(url, options)).json();
            setTimeout(() => document.body.classList.add("answered"));
            return { ok: true, json: async () => answer };
        };
        null;
    }"""
    )
    console.on(".entries [data-type=symlink]", "click")
    console.expect("body.answered")
    assert console.evaluate("location.hash") == "#/pool"


def test_the_keyboard_alone_rolls_back_and_leaves_the_terminal(console, sandbox):
    sandbox.run("touch unwanted")
    console.expect("a.name")
    tab_to(console, "web")
    console.press("Enter")
    console.expect("[data-step='0']")
    tab_to(console, "Created from")
    console.press("Enter")
    tab_to(console, "Roll back to here")
    await_polls(console, "trace_read")
    console.press("Enter")
    console.expect("dialog button:focus:text-is('Cancel')")
    console.press("Tab", "Enter")
    console.expect("[data-step='1'][data-undone]")
    assert console.evaluate(FOCUSED) == "Roll back to here"
    assert sandbox.run("ls") == ""

    tab_to(console, "Timeline")
    console.press("ArrowRight")
    console.expect("text=Open a shell")
    console.press("Tab", "Enter")
    console.expect(".xterm-rows:has-text('#')")
    run_in_shell(console, "ech\tkeys-$?", "keys-0")
    console.press("F6")
    assert console.evaluate(FOCUSED) == "End the shell"


def test_watching_neither_keeps_awake_nor_wakes_nor_is_traced(console, sandbox):
    done = sandbox.exec("echo hello | tee file")
    console.visit(sandbox)
    console.expect(f"{open_step(console, done['step'])} .patch")
    console.visit(sandbox, f"processes/{done['process']}")
    console.expect(".log pre:has-text('hello')")
    console.visit(sandbox, "files")
    console.expect(".entries")
    # Longer than the page waits between its calls.
    sandbox.call("sandbox_update", auto_stop_minutes=4 / 60)
    console.expect(".head [data-state=stopped]")

    for tab in ("files", "processes", "previews"):
        console.visit(sandbox, tab)
        console.expect("h2:visible:text-is('It is stopped')")
    console.visit(sandbox, "terminal")
    await_polls(console, "sandbox_info")
    calls = [event["tool"] for event in sandbox.call("trace_read", kind="call")["events"]]
    assert calls == ["sandbox_create", "exec", "sandbox_update"]
    assert sandbox.info()["state"] == "stopped"


def test_it_rides_out_restarts(console, instance, sandbox):
    open_shell(console, sandbox)
    instance.kill("daemon")
    console.expect("role=button[name='New shell']")
    console.visit(sandbox)
    sandbox.run("echo after a crash")
    console.expect("summary:has-text('echo after a crash')")

    instance.shutdown()
    console.expect("#offline:has-text('Trying again')")
    Sandbox(instance.connect(), sandbox.id).run("echo after a shutdown")
    console.expect("summary:has-text('echo after a shutdown')")
    console.on("#offline", "waitFor", {"state": "hidden"})
    eventually(lambda: console.on(".problem", "count") == 0, "the errors to go")


def test_many_pages_of_sandboxes_and_of_steps(console, instance):
    client = instance.connect()
    for number in range(120):
        Sandbox.create(client, name=f"idle-{number}").control("stop")
    busy = Sandbox.create(client, name="busy", undo=False)
    for number in range(1, 1201):
        busy.call("exec", argv=["true", f"number-{number}-" + "x" * 1000])

    console.expect("text=1 started, of 121 sandboxes")
    assert console.on("tbody tr", "count") == 50
    console.on("role=searchbox", "fill", "idle-119")
    assert console.on("a.name", "allInnerTexts") == ["idle-119"]

    console.visit(busy)
    console.expect("text=1,200 steps")
    assert console.on("[data-step]", "count") == 50
    console.click("button", "Show older steps")
    assert console.on("[data-step]", "count") == 100
    console.on("role=searchbox", "fill", "number-7-")
    assert console.on("[data-step] .number", "allInnerTexts") == ["7"]
    console.expect(f"{open_step(console, 7)} >> text=no checkpoint")


def test_the_pool_shows_what_is_ready_and_warms_more(console, instance):
    console.click("link", "Warm pool")
    console.expect("tr:has-text('host') >> text=1 ready")
    console.expect("text=paddock template add")
    template = {"name": "shop", "image": "host", "pool": {"min": 2, "max": 4}}
    assert instance.run("template", "add", instance.write("shop.json", template)).returncode == 0
    console.expect("tr:has-text('shop') >> text=2 ready")
    console.click("button", "Warm one more of shop")
    console.expect("tr:has-text('shop') >> text=3 ready")


def test_both_themes_and_a_narrow_window(console, sandbox):
    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = console.evaluate(background)
    console.page("emulateMedia", {"colorScheme": "dark"})
    assert console.evaluate(background) != light
    console.click("button", "Theme: auto")
    assert console.evaluate(background) == light

    word = "long" * 50
    step = sandbox.exec(f"echo {word} | tee {word}; getent hosts {word[:60]}.invalid")["step"]
    console.page("setViewportSize", {"width": 360, "height": 700})
    overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    console.expect("a.name")
    assert console.evaluate(overflow) == 0
    console.visit(sandbox)
    console.expect(f"{open_step(console, step)} .patch")
    assert console.evaluate(overflow) == 0
    console.visit(sandbox, "files")
    console.expect(".entries")
    assert console.evaluate(overflow) == 0
