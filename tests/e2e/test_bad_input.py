"""Bad input gets a clear error, and the connection goes on."""

import json

import pytest
from harness import RpcError, Sandbox
from harness.host import proc_status

MIB = 1 << 20
BOM = b"\xef\xbb\xbf"


def assert_goes_on(client):
    assert "sandboxes" in client.call("sandbox_list")


def line_of(request):
    return json.dumps(request.message).encode()


@pytest.mark.parametrize(
    "line, code",
    [
        (b"{", -32700),
        (b"not json", -32700),
        (b'{"jsonrpc": "2.0", "id": "a", "method": "tools/list"} trailing', -32700),
        (b'{"jsonrpc": "2.0", "id": "a", "method": "tools/\xff"}', -32700),
        (b"\0", -32700),
        (b"17", -32600),
        (b"{}", -32600),
        (b'{"jsonrpc": "1.0", "id": "a", "method": "tools/list"}', -32600),
        (b'{"jsonrpc": "2.0", "id": "a", "method": 7}', -32600),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "tools/list"}', -32600),
    ],
)
def test_a_malformed_message(client, line, code):
    error = client.exchange(line)["error"]
    assert error["code"] == code and error["message"]
    assert_goes_on(client)


@pytest.mark.parametrize("params", [{}, {"name": 7}, {"name": "exec\0x"}])
def test_a_call_that_names_no_tool(client, params):
    with pytest.raises(RpcError, match="-32602"):
        client.request("tools/call", params)
    assert_goes_on(client)


def test_an_unknown_tool_is_told_the_nearest(client):
    with pytest.raises(RpcError, match="-32602.*sandbox_create"):
        client.call("sandbox_craete")
    assert_goes_on(client)


@pytest.mark.parametrize(
    "tool, arguments, mentions",
    [
        ("exec", {"comand": "true"}, ["comand", "command"]),
        ("exec", {"command": ["true"]}, ["command", "string"]),
        ("exec", {"command": "true\0; false"}, ["command", "NUL"]),
        ("exec", {"command": "true", "wait_seconds": "soon"}, ["wait_seconds", "number"]),
        ("exec", {"command": "true", "wait_seconds": -1}, ["wait_seconds", "0"]),
        ("exec", {"command": "true", "env": {"A=B": "c"}}, ["env", "="]),
        ("exec", {"command": "x" * 200_000}, ["command"]),
        ("exec", {"argv": []}, ["argv"]),
        ("process_read", {}, ["process"]),
        ("sandbox_control", {"action": "halt"}, ["action", "stop", "pause"]),
        ("sandbox_create", {"memory_mb": 100.5}, ["memory_mb"]),
        ("sandbox_create", {"memory_mb": 1e30}, ["memory_mb"]),
        ("sandbox_create", {"name": "../up"}, ["name"]),
        ("sandbox_list", {"cursor": "made up"}, ["cursor"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_argument_is_named_and_nothing_is_made(client, tool, arguments, mentions):
    error = client.fail(tool, **arguments)
    assert error.code == "invalid_argument" and len(error.text) < 1000
    assert [word for word in mentions if word not in error.text] == []
    assert client.call("sandbox_list")["sandboxes"] == []


def test_half_a_surrogate_pair_fails_no_more_than_its_own_call(sandbox):
    result = sandbox.result("exec", command="echo a\ud83db")
    assert result.get("isError") or result["structuredContent"]["stdout"] == "a\ufffdb\n"


def test_a_message_over_32_mib_is_refused_in_bounded_memory(new_instance):
    instance = new_instance()
    client = instance.connect()
    client.send_bytes(b'{"jsonrpc": "2.0", "id": "big", "method": "ping", "params": {"pad": "')
    for _ in range(300):
        client.send_bytes(b"x" * MIB)
    client.send_bytes(b'"}}\n')

    (reply,) = client.wait(lambda: client.received)
    assert reply["error"]["code"] == -32600 and "32" in reply["error"]["message"]
    assert_goes_on(client)
    for pid in (instance.status()["daemon_pid"], client.process.pid):
        assert int(proc_status(pid)["VmHWM"][0]) < 128 * 1024


def test_a_message_just_under_32_mib_is_served(sandbox):
    size = 32 * MIB - 1000
    assert sandbox.run("wc -c", stdin="x" * size) == f"{size}\n"


@pytest.mark.parametrize("depth, refused", [(64, False), (65, True), (1_000_000, True)])
def test_nesting_is_limited_to_64(client, depth, refused):
    line = line_of(client.prepare("tools/list", {"_meta": {"deep": "HERE"}}))
    arrays = depth - 3  # within the message, its params and their _meta
    reply = client.exchange(line.replace(b'"HERE"', b"[" * arrays + b"]" * arrays))
    assert reply.get("error", {}).get("code") == (-32600 if refused else None)
    assert_goes_on(client)


def test_brackets_in_a_string_are_no_nesting(sandbox):
    assert sandbox.run("wc -c", stdin='\\"' + "[{" * 100) == "202\n"


def test_a_bom_crlf_and_blank_lines_are_accepted(client):
    first, second = client.prepare("tools/list"), client.prepare("tools/list")
    client.send_bytes(BOM + line_of(first) + b"\r\n\r\n\n  \t\r\n" + line_of(second) + b"\r\n")
    assert first.result() == second.result()
    assert len(client.received) == 2


def test_a_message_may_come_in_pieces_and_lack_its_final_newline(client):
    request = client.prepare("tools/list")
    for byte in line_of(request):
        client.send_bytes(bytes([byte]))
    client.close()
    assert request.result()["tools"]


def test_config_and_policies_may_be_saved_as_windows_saves_them(new_instance):
    instance = new_instance(policies={"p": BOM + b'\r\n{\r\n"defaults": {"pids": 77}\r\n\r\n}\r\n'})
    config = BOM + b'{\r\n\r\n  "policies": {"default": "p"}\r\n}\r\n\r\n'
    instance.write(instance.home / "config.json", config)
    assert Sandbox.create(instance.connect()).info()["limits"]["pids"] == 77


@pytest.mark.parametrize(
    "file, text, mentions",
    [
        ("config.json", '{\n  "storage": "folders",\n  "sparse": 2\n}', ["sparse", "spares"]),
        ("config.json", '{\n  "storage": "folders",\n  "spares": "many"\n}', ["spares"]),
        ("config.json", '{\n  "spares": 1,\n}', []),
        ("policies/p.json", '{\n  "limits": {\n    "memory": 1}}', ["memory_mb"]),
        ("policies/p.json", '{\n  "defaults": {\n    "cpus": -1}}', ["cpus"]),
    ],
)
def test_a_config_error_names_the_file_the_line_and_the_key(new_instance, file, text, mentions):
    instance = new_instance()
    instance.write(instance.home / file, text)
    done = instance.run("call", "sandbox_list")
    assert done.returncode != 0
    assert [word for word in [file, "line 3", *mentions] if word not in done.stderr] == []
