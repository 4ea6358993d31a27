"""code_run: cells in Python and JavaScript. TypeScript's compilers are in tests/machines."""

import base64
import json

import pytest
from harness import HANG_SECONDS, Sandbox, eventually
from harness.code import GATED, Context, await_begun
from harness.network import blocked
from harness.world import API

system_only = pytest.mark.modes("system")
both_languages = pytest.mark.parametrize("language", ["python", "javascript"])

ENDLESS = {
    "python": [
        "while True: n += 1",
        "import time; time.sleep(1000)",
        "import asyncio\nwhile True:\n    n += 1\n    await asyncio.sleep(0.005)",
        "import subprocess; subprocess.run(['sleep', '1000'])",
    ],
    "javascript": [
        "while (true) n++",
        "await new Promise(() => {})",
        "await new Promise((go) => setTimeout(go, 1)); while (true) n++",
        "await new Promise(() => setTimeout(() => { while (true) n++ }))",
        "async function f() { for (;; n++) await new Promise((go) => setTimeout(go, 5)) }\nf()",
        "while (true) { n++; await null }",
        "require('child_process').execSync('sleep 1000')",
    ],
}
NAP = {
    "python": "import asyncio; await asyncio.sleep(0.05)",
    "javascript": "await new Promise((go) => setTimeout(go, 50))",
}


def test_python_keeps_its_state_and_gives_the_last_value(sandbox):
    sandbox.run("echo 'raise SystemExit' > select.py; echo 'def f(): return 7' > mine.py")
    python = Context(sandbox, "python")
    first = python.run("import os, sys\nx = 20\nprint('a'); os.system('echo b; echo c >&2'); x + 1")
    assert (first["stdout"], first["stderr"], first["result"]) == ("a\nb\n", "c\n", "21")
    assert first["fresh"] and first["step"] > 0
    sandbox.run("rm select.py")  # which the kernel has not taken for the standard one
    second = python.run("x * 2;")
    assert "result" not in second and "fresh" not in second and second["cell"] == 2
    assert python.value("import asyncio\nawait asyncio.sleep(0, x)") == "20"
    assert python.value("asyncio.run(asyncio.sleep(0, 'own loop'))") == "'own loop'"
    assert python.value("import mine; mine.f()") == "7"
    assert python.run("input()")["error"]["name"] == "EOFError"
    assert python.run("sys.exit(3)")["error"]["name"] == "SystemExit"
    python.run("import multiprocessing\ndef f(v): return v + x")
    assert python.value("with multiprocessing.Pool(2) as p: r = p.map(f, [1])\nr") == "[21]"
    assert python.value("[name for name in os.environ if name.startswith('PADDOCK_')]") == "[]"
    assert Context(sandbox, "python", "other").run("x")["error"]["name"] == "NameError"


def test_javascript_keeps_its_state_and_takes_both_kinds_of_module(sandbox):
    sandbox.run(
        "echo 'export default 1; export const two = 2' > m.mjs; echo 'exports.c = 3' > c.js"
    )
    node = Context(sandbox, "javascript")
    first = node.run(
        "const x = 20; console.log('a');\n"
        "require('child_process').execSync('echo b; echo c >&2; cat', {stdio: 'inherit'}); x + 1"
    )
    assert (first["stdout"], first["stderr"], first["result"]) == ("a\nb\n", "c\n", "21")
    assert node.value("const x = await Promise.resolve(5); x") == "5"
    assert node.value("Promise.resolve(x)") == "5"
    assert node.value("{a: x, b: 2n}") == "{ a: 5, b: 2n }"
    imports = """import one, {
        two as second, // a comment
    } from './m.mjs'
    import * as os from "node:os"; import 'node:fs'
    export const text = `
import no from 'here'; import(1)`
    const named = {import() { return 4 }};
    [one, second, require('./c.js').c, named.import(), (await import('./m.mjs')).two, os.EOL]"""
    assert node.value(imports) == r"[ 1, 2, 3, 4, 2, '\n' ]"
    assert node.value("text") == '''"\\nimport no from 'here'; import(1)"'''
    assert "same keyword" in node.run("let x")["error"]["traceback"]
    late = node.run("setTimeout(() => { throw new Error('late') }); " + NAP["javascript"])
    assert late["status"] == "finished" and "Error: late" in late["stderr"]
    assert node.value("Object.keys(process.env).filter((k) => k.startsWith('PADDOCK_'))") == "[]"


@system_only
def test_the_usual_lines_of_jupyter_work(sandbox):
    python = Context(sandbox, "python")
    done = python.run("%matplotlib inline\nif 1:\n    !echo 'a b'\n'''\n!kept''', (7\n% 4)")
    assert (done["stdout"], done["result"]) == ("a b\n", "('\\n!kept', 3)")
    sandbox.run("echo 'import sys; print(sys.argv[1:])' > pip.py")
    assert python.run("%pip install x")["stdout"] == "['install', 'x']\n"

    failed = python.run("!echo out; exit 3\nlines = !echo a; echo b\nlines")
    assert (failed["stdout"], failed["stderr"]) == ("out\n", "[exit code 3]\n")
    assert failed["result"] == "['a', 'b']"
    for code in ("%time x = 6\n%time x * 7", "\n%%time\ny = 7\nx * y"):
        timed = python.run(code)
        assert timed["result"] == "42" and "Wall time: " in timed["stdout"]
    assert python.value("def f(v):\n    w = %time v + y\n    return w\nf(1)") == "8"
    for code in ("%timeit -n 3 -r2 x", "%%timeit -n3 -r 2 z = x\nz + 1"):
        assert "best of 2 runs, 3 loops" in python.run(code)["stdout"]
    assert python.value("!mkdir 'a b'\n%cd 'a b'\n%env WHO=me\n%pwd") == "'/workspace/a b'"
    python.run("%%writefile note\nit's")
    ended = python.run("%%bash\ncat note\n[[ $WHO ]] && echo $WHO\nexit 4")
    assert ended["stdout"] == "it's\nme\n" and "exit status 4" in ended["error"]["message"]

    for code in ("print(1)\n%load_ext autoreload", "%%html\n<b>"):
        refused = python.run(code)
        assert refused["error"]["traceback"].startswith("UsageError: The magic %")
        assert "%%bash" in refused["error"]["message"] and refused["stdout"] == ""
    assert "first line" in python.run("1\n%%time\n2")["error"]["message"]
    assert python.run("x = 1\n% 2")["error"]["name"] == "SyntaxError"


@system_only
def test_odd_python_cells_are_described_rightly(sandbox):
    python = Context(sandbox, "python")
    assert python.value("kept = 1; kept  # a comment;") == "1"
    assert "result" not in python.run("'é';  # a comment")
    assert "    1 / 0" in python.run("'\u2028\f'\n1 / 0")["error"]["traceback"]
    odd = python.run("class Odd(Exception):\n def __getattr__(s, n): return {}[n]\nraise Odd('so')")
    assert odd["error"]["traceback"].endswith("Odd: so") and python.value("kept") == "1"
    chart = "class Chart:\n def _repr_png_(self): return 'iVBORw0KGgo=', {}\nChart()"
    assert python.run(chart)["image_count"] == 1

    python.run("import os; os.execlp('sh', 'sh', '-c', ': > begun; sleep 999')", wait_seconds=0)
    await_begun(sandbox)
    assert python.run(interrupt=True)["status"] == "died"


@system_only
def test_odd_javascript_cells_are_described_rightly(sandbox):
    node = Context(sandbox, "javascript")
    assert node.value("Array(3)") == "[ <3 empty items> ]"
    assert node.run("[{valueOf: 1}, {a: 2}]")["table"]["rows"] == [[1, None], [None, 2]]
    assert node.value("'a\u2028b\u2029'") == "'a\u2028b\u2029'"
    script = "#!/usr/bin/env node\nimport os from 'os'\nexport * from 'fs'\nos.EOL.length"
    assert node.value(script) == "1"
    cloned = node.run("structuredClone(() => 1)")["error"]
    assert cloned["name"] == "DataCloneError" and "node:" not in cloned["traceback"]
    several = node.run("await Promise.any([Promise.reject(new Error('inner'))])")
    assert "Caused by Error: inner" in several["error"]["traceback"]
    odd = "Object.defineProperty(new Error(), 'cause', {get() { throw 1 }})"
    late = node.run(f"setTimeout(() => {{ throw {odd} }}); " + NAP["javascript"])
    assert late["status"] == "finished" and "Uncaught" in late["stderr"]


@system_only
def test_output_goes_on_after_an_interrupt_in_the_middle_of_a_write(sandbox):
    node = Context(sandbox, "javascript")
    for write in ["console.log(1)", "process.stdout.write('')", "console.error(1)"] * 2:
        assert node.run(f"while (1) {write}", timeout_seconds=0.01)["status"] == "timed_out"
        after = node.run("console.log('a'); console.error('b')")
        assert (after["stdout"], after["stderr"]) == ("a\n", "b\n")
    piped = node.run(
        "await new Promise((go) => process.stdout.write('c3a9', 'hex', go))\n"
        "const source = stream.Readable.from(['x', Buffer.from('y')])\n"
        "await stream.promises.pipeline(source, process.stdout)"
    )
    assert piped["stdout"] == "éxy"


@system_only
def test_an_interrupt_ends_the_loop_of_an_earlier_cells_callback(sandbox):
    node = Context(sandbox, "javascript")
    spin = "if (fs.existsSync('go')) { fs.writeFileSync('begun', ''); while (1) {} }"
    node.run(f"kept = 1; const timer = setInterval(() => {{ {spin} }}, 20)")
    sandbox.run("touch go")
    await_begun(sandbox)
    sandbox.run("rm go")
    assert node.run("await new Promise(() => {})", timeout_seconds=0.1)["status"] == "timed_out"
    assert node.value(NAP["javascript"] + "; kept") == "1"


@system_only
def test_a_cell_may_take_names_that_the_kernel_uses(sandbox):
    assert Context(sandbox, "python").value("import json; json.dumps = json.loads = 0; 1") == "1"
    node = Context(sandbox, "javascript")
    node.run("function process() {}; class Set {}; class Symbol {}; JSON.parse = Buffer = null")
    assert node.run("[{a: 1}]")["table"]["rows"] == [[1]]
    assert node.value("typeof process") == "'function'"


@system_only
def test_a_traceback_shows_only_the_users_lines(sandbox):
    python = Context(sandbox, "python")
    python.run("import json\ndef parse(text):\n    return json.loads(text)")
    failed = python.run("1\nparse('{')")
    assert (failed["status"], failed["error"]["name"]) == ("error", "JSONDecodeError")
    lines = failed["error"]["traceback"].splitlines()
    assert [line.strip() for line in lines if "File" in line] == [
        'File "<cell 2>", line 2, in <module>',
        'File "<cell 1>", line 3, in parse',
    ]
    assert "    return json.loads(text)" in lines
    assert 'File "<cell 3>", line 2' in python.run("1\n2 +* 3")["error"]["traceback"]

    node = Context(sandbox, "javascript")
    node.run("function read(name) {\n  return require('fs').readFileSync(name)\n}")
    assert node.run("import os from 'os'\nread('none')")["error"]["traceback"].splitlines() == [
        "Error: ENOENT: no such file or directory, open 'none'",
        "    at read (<cell 1>:2:24)",
        "      return require('fs').readFileSync(name)",
        "    at <cell 2>:2:1",
        "      read('none')",
    ]
    assert "<cell 3>:2:4" in node.run("1\n2 +* 3")["error"]["traceback"]
    assert node.run("throw 5")["error"]["traceback"] == "Uncaught 5"
    rejected = node.run("Promise.reject(1); async function main() { throw 2 }\nmain()")
    assert (rejected["stderr"], rejected["error"]["traceback"]) == ("Uncaught 1\n", "Uncaught 2")


@system_only
def test_rows_come_as_a_table(sandbox):
    for language, code in [
        ("python", "[{'n': i, 'city': 'Zürich', 'v': float('nan')} for i in range(500)]"),
        ("javascript", "Array.from({length: 500}, (_, n) => ({n, city: 'Zürich', v: NaN}))"),
    ]:
        done = Context(sandbox, language).run(code)
        table = done["table"]
        assert (table["columns"], table["rows"][1]) == (["n", "city", "v"], [1, "Zürich", None])
        assert (len(table["rows"]), table["total_rows"], done["truncated"]) == (100, 500, True)
        lines = [line.rstrip() for line in done["result"].splitlines()]
        assert lines[:2] == ["n   city    v", "0   Zürich"]
        assert lines[-1] == "[500 rows x 3 columns, the first 100 shown]"


@system_only
def test_the_http_api_gives_every_chart(edge):
    png = b"\x89PNG\r\n\x1a\n"
    wide = png + b"\0\0\0\rIHDR" + (8001).to_bytes(4, "big") * 2
    code = f"""
class Chart:
    def __init__(self, data): self.data = data
    def _repr_png_(self): return self.data
display(Chart(b'no picture'), Chart({wide!r}), *[Chart({png!r} + bytes([n])) for n in range(9)])"""
    token = edge.token("charts")
    done = edge.request("POST", "/v1/tools/code_run", {"code": code}, token=token).json()
    edge.request("POST", "/v1/tools/sandbox_delete", {"sandbox": done["sandbox"]}, token=token)
    shown = [base64.b64decode(image["data"]) for image in done["images"]]
    assert shown == [png + bytes([n]) for n in range(6)] and done["image_count"] == 6
    assert "Pictures left out: 5" in done["note"]


@both_languages
def test_an_interrupt_stops_the_cell_and_keeps_the_state(sandbox, language):
    context = Context(sandbox, language)
    context.run("n = 0; kept = 'yes'")
    for code in ENDLESS[language]:
        assert context.run(code, timeout_seconds=0.1)["status"] == "timed_out", code
        count = context.value("n")
        assert context.value(NAP[language] + "; n") == count, code

    assert context.run(ENDLESS[language][0], wait_seconds=0)["status"] == "running"
    assert context.run(interrupt=True)["status"] == "interrupted"
    assert context.run(interrupt=True)["status"] == "idle"

    request = context.begin(GATED[language])
    await_begun(sandbox)
    request.cancel()
    assert context.value("kept") == "'yes'"


@system_only
@both_languages
def test_a_long_cell_is_waited_for_again(sandbox, language):
    context = Context(sandbox, language)
    context.run("n = 0")
    first = context.run(GATED[language], wait_seconds=0)
    await_begun(sandbox)
    second = context.run(wait_seconds=0)
    assert (first["status"], second["status"]) == ("running", "running")
    refused = sandbox.fail("code_run", language=language, code="n = 9", wait_seconds=0)
    assert refused.code == "conflict" and "cell 2" in refused.text

    sandbox.run("touch go")
    last = context.run()
    assert (last["status"], last["result"], last["cell"]) == ("finished", "1", 2)
    assert first["stdout"] + second["stdout"] + last["stdout"] == "begun\nended\n"
    requests = [context.begin("n += 1") for _ in range(5)]
    assert sorted(request.value()["cell"] for request in requests) == [3, 4, 5, 6, 7]
    assert context.value("n") == "6"


@system_only
def test_a_call_without_code_or_language_goes_to_the_running_cell(sandbox):
    def bare(**arguments):
        done = sandbox.call("code_run", **arguments)
        return done["language"], done["context"], done["status"]

    python, node = Context(sandbox, "python"), Context(sandbox, "javascript", "web")
    assert bare() == ("python", "default", "idle")
    python.run("n = 0")
    target = '{"language":"javascript","context":"web"}'
    assert target in node.run("n = 0; while (1) {}", wait_seconds=0)["note"]
    assert target in sandbox.fail("code_run", reset=True).text
    assert target in sandbox.fail("code_run", **node.arguments, code="1", wait_seconds=0).text
    assert bare(wait_seconds=0) == ("javascript", "web", "running")
    assert bare(language="python", interrupt=True) == ("python", "default", "idle")

    python.run(GATED["python"], wait_seconds=0)
    several = sandbox.fail("code_run", interrupt=True).text
    assert target in several and '{"language":"python","context":"default"}' in several
    interrupt = {"interrupt": True, "wait_seconds": HANG_SECONDS * 0.9}
    assert bare(context="web", **interrupt) == ("javascript", "web", "interrupted")
    assert bare(**interrupt) == ("python", "default", "interrupted")

    node.run(GATED["javascript"] + "; fs.writeFileSync('done', '')", wait_seconds=0)
    sandbox.run("touch go; until [ -e done ]; do sleep 0.02; done")
    assert bare() == ("javascript", "web", "finished")
    assert bare() == ("python", "default", "idle")


@system_only
@both_languages
def test_only_a_running_cell_keeps_the_sandbox_awake(client, sandbox, language):
    def state_of(sandbox):
        return {each["sandbox"]: each["state"] for each in listed()}[sandbox.id]

    def listed():
        return client.call("sandbox_list")["sandboxes"]

    context = Context(sandbox, language)
    wait = {"python": "import time; time.sleep(1000)", "javascript": "await new Promise(() => {})"}
    assert context.run(wait[language], wait_seconds=0.2)["status"] == "running"
    sandbox.call("sandbox_update", auto_stop_minutes=0.005)
    control = Sandbox.create(client, auto_stop_minutes=0.02)
    eventually(lambda: state_of(control) == "stopped")
    assert state_of(sandbox) == "started"

    assert context.run(interrupt=True)["status"] == "interrupted"
    eventually(lambda: state_of(sandbox) == "stopped")
    woken = context.run("1")
    assert woken["fresh"] and "a stop or a rollback" in woken["note"]


@system_only
@both_languages
def test_output_is_bounded(sandbox, language):
    flood = "printf 'first\\0\\377'; head -c 50000000 /dev/zero | tr '\\0' x; echo last"
    code = {
        "python": f"import os; os.system({flood!r}); 'y' * 10**6",
        "javascript": f"child_process.execSync({flood!r}, {{stdio: 'inherit'}}); 'y'.repeat(1e6)",
    }
    done = Context(sandbox, language).run(code[language], max_bytes=200)
    assert done["stdout"].startswith("first\ufffd\ufffdx") and done["stdout"].endswith("xlast\n")
    assert done["truncated"] and len(json.dumps(done)) < 1000


@system_only
def test_blocked_hosts_are_named_and_secrets_masked(operator):
    operator.set_policy(API, secrets=["KEY"])
    value = operator.set_secret("KEY", "--expose")
    context = Context(operator.create(secrets=["KEY"]), "python")
    done = context.run("import socket; socket.create_connection(('unlisted.example', 443))")
    assert [host for host, _ in blocked(done)] == ["unlisted.example"]
    shown = context.begin("import os; print(os.environ['KEY']); [dict(os.environ)]").result()
    assert shown["structuredContent"]["stdout"] == "*" * len(value) + "\n"
    assert value not in json.dumps(shown)


@system_only
@pytest.mark.one_machine("each runner has a host image of its own")
def test_cells_are_replayed(instance, client):
    def replay():
        report = json.loads(instance.run("trace", "replay", "--json", sandbox.id).stdout)
        return [step["result"] for step in report["steps"] if step.get("tool") == "code_run"]

    sandbox = Sandbox.create(client, undo=True)
    context = Context(sandbox, "python")
    context.run("import os, time; print('x' * 8000); open('f', 'w').write('a')")
    context.run("print(1); time.sleep(0.3); 1 / 0", wait_seconds=0.1)
    context.run()
    context.run("while True: print(time.time())", wait_seconds=0.05)
    context.run(interrupt=True)
    context.run("'x' * 4000 + os.urandom(8).hex() + 'x' * 4000")
    Context(sandbox, "javascript").run("while (1) console.log(Math.random())", wait_seconds=0.3)
    sandbox.call("code_run", interrupt=True)
    assert replay() == ["matched"] * 5 + ["differs"] + ["matched"] * 2


@system_only
def test_an_interrupt_reaches_a_child_that_began_just_after_it(sandbox):
    context = Context(sandbox, "javascript")
    context.run("const { execSync, spawnSync } = require('child_process')")
    # The signal ends the first child, and the second begins before any break-in.
    code = "spawnSync('sleep', ['1000']); execSync('sleep 1000')"
    assert context.run(code, timeout_seconds=0.1)["status"] == "timed_out"
