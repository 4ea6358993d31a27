"""An app behind a preview gets no credential that isn't its own, now or later."""

import base64

import pytest
from harness.preview import Preview, read_response, start_app, with_fields

pytestmark = pytest.mark.modes("system")


@pytest.fixture
def preview(edge, sandbox):
    start_app(sandbox)
    return Preview(edge, sandbox)


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def seen_of(name, answer):
    return [value for field, value in answer.json()["fields"] if field.lower() == name]


def test_an_owners_token_is_dropped_from_each_field_on_every_host(edge, preview):
    token = edge.token("alice")
    owners = [f"Bearer {token}", f"bearer  {token}", token, basic(f":{token}"), basic(f"{token}:x")]
    apps = ["Bearer apps-own", basic("user:password")]
    for preview.host in (preview.host, "localhost"):
        for values in [[value] for value in owners + apps] + [owners + apps, apps + owners]:
            fields = [f"Authorization: {value}" for value in values]
            with preview.send("GET /", *fields) as connection:
                seen = seen_of("authorization", read_response(connection))
            assert seen == [value for value in values if value in apps]

        offers = [f"Sec-WebSocket-Protocol: {each}" for each in (f"chat, {token}, v2", token)]
        with preview.send("GET /", *offers, f"Authorization: {apps[0]}") as connection:
            answer = read_response(connection)
        assert seen_of("sec-websocket-protocol", answer) == ["chat, v2"]
        assert seen_of("authorization", answer) == apps[:1]


def test_cookies_and_site_data_cross_only_on_the_previews_own_host(edge, preview):
    headers = {"X-Paddock-Token": preview.token, "Cookie": "sso=secret"}
    path = with_fields("Set-Cookie: sso=app", 'Clear-Site-Data: "storage"')
    for origin, crosses in ((preview.origin, True), (edge.url, False)):
        assert seen_of("cookie", edge.get(origin + "/", headers)) == ["sso=secret"] * crosses
        answer = edge.get(origin + path, headers)
        assert answer.status == 200
        assert ("Set-Cookie" in answer.headers) == ("Clear-Site-Data" in answer.headers) == crosses


def test_an_app_leaves_nothing_in_the_browser_that_sees_later_links(edge, preview):
    for origin in (preview.origin, edge.url):
        headers = {"X-Paddock-Token": preview.token, "Service-Worker": "script"}
        answer = edge.get(origin + "/worker.js", headers)
        assert answer.status == 403 and "service worker" in answer.json()["error"]["message"]
    assert preview.get("/worker.js").status == 200
    assert preview.count("GET /worker.js") == 1

    headers = preview.get(with_fields('NEL: {"success_fraction": 1}', "Other: 1")).headers
    assert "NEL" not in headers and "Other" in headers
