"""An MCP server on stdio, for templates. Its argument chooses a way to misbehave."""

import base64
import json
import os
import queue
import sys
import threading
import time

MOOD = sys.argv[1] if len(sys.argv) > 1 else ""
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
lock = threading.Lock()
answers = queue.Queue()
seen = []


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def tool_state():
    return text({"seen": seen, "cwd": os.getcwd(), "env": [os.getenv("OWN"), os.getenv("MINE")]})


def tool_mixed(size=1):
    blocks = [
        {"type": "text", "text": "x" * size},
        {"type": "image", "mimeType": "image/png", "data": PNG},
        {"type": "image", "mimeType": "image/png", "data": "bm8gcGljdHVyZQ=="},
        {"type": "resource", "resource": {"uri": "note://a", "text": "inside"}},
        {"type": "audio", "mimeType": "audio/wav", "data": ""},
    ]
    return {"content": blocks, "structuredContent": {"pad": "x" * size}}


def tool_gated(name):
    with open(f"/tmp/{name}.runs", "a") as runs:
        print("ran", file=runs)
    while not os.path.exists(f"/tmp/{name}"):
        time.sleep(0.02)
    return text(name)


def tool_ask():
    print("a stray line", flush=True)
    send(method="notifications/message", params={"level": "info", "data": "asking"})
    send(id=1, method="ping")
    send(id="two", method="sampling/createMessage", params={})
    return text([answers.get(), answers.get()])


def tool_chatter():
    for _ in range(70):
        print("x" * 2**20, file=sys.stderr, flush=True)
    return text("said")


def tool_refuse():
    return {**text("no"), "isError": True}


def tool_deep():
    return {"content": [], "structuredContent": json.loads('{"a":' * 62 + "1" + "}" * 62)}


def tool_leak():
    return {"content": [], "structuredContent": {os.environ["KEY"]: [os.environ["KEY"]]}}


def tool_die():
    print("fatal: out of luck", file=sys.stderr, flush=True)
    os._exit(7)


TOOLS = {name[5:]: tool for name, tool in globals().items() if name.startswith("tool_")}


def serve(id, method, params):
    if method == "initialize" and MOOD == "stateless":
        send(id=id, error={"code": int(sys.argv[2]), "message": "no handshake"})
    elif MOOD == "refusing":
        send(id=id, error={"code": -32602, "message": "no licence"})
    elif method == "initialize":
        send(id=id, result={"protocolVersion": "2025-06-18", "instructions": "Be brief."})
    elif method == "server/discover" and MOOD != "stateless":
        send(id=id, error={"code": -32601, "message": "no such method"})
    elif MOOD == "stateless" and "io.modelcontextprotocol/protocolVersion" not in params["_meta"]:
        send(id=id, error={"code": -32602, "message": "no version"})
    elif method == "server/discover":
        send(id=id, result={"supportedVersions": ["2026-07-28"], "capabilities": {}})
    elif method == "tools/list" and MOOD == "endless":
        tool = {"name": "again", "inputSchema": {"enum": [{}] * 60000}}
        send(id=id, result={"tools": [tool], "nextCursor": "more"})
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        names = list(TOOLS)[start:][:5]
        page = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
        send(id=id, result={**page, "nextCursor": "5"} if start == 0 else page)
    elif params["name"] == "unfinished":
        send(id=id, result={"resultType": "input_required", "requestState": "half"})
    elif params["name"] in TOOLS:
        step = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 2}
        send(method="notifications/progress", params={**step, "message": "Half done"})
        send(id=id, result=TOOLS[params["name"]](**params["arguments"]))
    else:
        send(id=id, error={"code": -32602, "message": f"Unknown tool: {params['name']}"})


if MOOD == "broken":
    print("Usage: server [options]")
    sys.exit("ImportError: no module named mcp")
for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        answers.put(message)
        continue
    seen.append(message["method"])
    if "id" in message:
        arguments = (message["id"], message["method"], message["params"])
        threading.Thread(target=serve, args=arguments).start()
