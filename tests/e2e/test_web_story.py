"""An agent writes a web service, starts it, looks after it, and shows it."""

import pytest
from harness import Edge, Sandbox, eventually

SERVICE = """
from fastapi import FastAPI, Request

app = FastAPI()


@app.get("/items/{number}")
def item(number: int, request: Request):
    return {"square": number * number, "query": str(request.query_params)}
"""
START = "nohup /usr/bin/python3 -m uvicorn main:app --port 8000 > server.log 2>&1 &"


def test_a_service_is_written_started_watched_and_shown(instance, client):
    edge = Edge(instance)
    sandbox = Sandbox.create(client)
    sandbox.call("file_write", path="main.py", content=SERVICE)

    early = sandbox.call("preview_link", port=8000)
    assert (early["listening"], early["ports"]) == (False, [])
    assert edge.get(early["url"]).status == 502

    sandbox.run(START)
    assert "uvicorn main:app" in sandbox.run("ps -eo args")
    eventually(lambda: 8000 in sandbox.info()["ports"], "the service to listen")
    assert sandbox.run("curl -fsS localhost:8000/items/7") == '{"square":49,"query":""}'
    log = lambda: sandbox.call("file_read", path="server.log")["content"]  # noqa: E731
    eventually(lambda: '"GET /items/7 HTTP/1.1" 200' in log(), "the request to be logged")

    link = sandbox.call("preview_link", port=8000, path="/items/12?unit=m")
    assert link["listening"]
    assert edge.get(link["url"]).json() == {"square": 144, "query": "unit=m"}
    assert edge.get(early["url"].replace("/?", "/openapi.json?")).json()["paths"]
    eventually(lambda: "GET /openapi.json" in log(), "the request to be logged")
    assert link["token"] not in log() and early["token"] not in log()


@pytest.mark.modes("system")
def test_a_links_path_is_encoded_and_keeps_its_fragment(sandbox):
    for path, target in {
        "docs": "/docs?paddock_token=T",
        "/a b/é?x=1#top": "/a%20b/%C3%A9?x=1&paddock_token=T#top",
        "/#/route?tab=2": "/?paddock_token=T#/route?tab=2",
    }.items():
        link = sandbox.call("preview_link", port=80, path=path)
        origin = f"http://80-{sandbox.id}.localhost:"
        assert link["url"].startswith(origin)
        rest = link["url"].removeprefix(origin).lstrip("0123456789")
        assert rest == target.replace("=T", "=" + link["token"])
    assert sandbox.call("preview_link", port=80, revoke=True)["revoked"] == 3
    assert sandbox.call("preview_link", port=80, revoke=True)["revoked"] == 0
