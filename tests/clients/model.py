"""
A scripted model behind Anthropic's, OpenAI's and Google's APIs. It calls Paddock's `exec` once,
under whatever name the client offers it, and then says that it is done.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = "All done."


def find_all(value, is_wanted):
    """The objects at any depth of a request that `is_wanted`."""
    if isinstance(value, dict) and is_wanted(value):
        yield value
    elif isinstance(value, (dict, list)):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from find_all(inner, is_wanted)


def is_result(value):
    kinds = ("tool_result", "function_call_output")
    return value.get("type") in kinds or "functionResponse" in value


def find_exec(request):
    """The members of a call that name the tool. OpenAI's API groups tools in namespaces."""
    for tool in find_all(request.get("tools"), lambda value: "paddock" in str(value.get("name"))):
        if tool["name"].endswith("_exec"):
            return {"name": tool["name"]}
        if any(inner["name"] == "exec" for inner in tool.get("tools", [])):
            return {"namespace": tool["name"], "name": "exec"}
    return None


def anthropic_events(tool, arguments):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}
    if tool:
        block = {"type": "tool_use", "id": "toolu_1", "input": {}, **tool}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    stop = {"stop_reason": "tool_use" if tool else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_events(tool, arguments):
    text = {"type": "output_text", "text": DONE}
    item = {"type": "message", "role": "assistant", "id": "m", "content": [text]}
    if tool:
        item = {"type": "function_call", "call_id": "c", "arguments": json.dumps(arguments), **tool}
    return [
        {"type": "response.created", "response": {"id": "r"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r"}},
    ]


def google_events(tool, arguments):
    part = {"functionCall": {"args": arguments, **tool}} if tool else {"text": DONE}
    content = {"role": "model", "parts": [part]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


APIS = {
    "/v1/messages": anthropic_events,
    "/v1/responses": openai_events,
    ":streamGenerateContent": google_events,
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        write = next((write for end, write in APIS.items() if path.endswith(end)), None)
        if not write:
            self.send_error(404)
            return

        model = self.server
        model.requests.append(request)
        model.results += find_all(request, is_result)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in write(None if model.results else find_exec(request), model.arguments):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """`results` is what the client has shown it of the call."""

    def __init__(self, command):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.arguments = {"command": command}
        self.requests, self.results = [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
