"""
What the distribution spec allows a registry, and what Docker Hub, GHCR and Artifact Registry are
described as doing. The scripted registry on loopback plays each of them. The sources:

Any                https://github.com/opencontainers/distribution-spec/blob/main/spec.md
Docker Hub         In https://github.com/docker/docs/tree/main/content:
                   reference/api/registry/auth.md and manuals/docker-hub/usage/_index.md
GHCR               Its users' reports, https://github.com/release-argus/Argus/issues/459 on Accept
                   and https://github.com/openai/tunnel-client/issues/75 on tokens
Artifact Registry  https://cloud.google.com/artifact-registry/docs/docker/authentication, and on
                   redirects https://github.com/ahmetb/serverless-registry-proxy/issues/8
"""

import base64
import hashlib
import json
import time
from email.utils import formatdate
from urllib.parse import parse_qs, urlsplit

import pytest

from harness.images import INDEX_TYPE, MANIFEST_TYPE, descriptor
from harness.registry import assert_refused, basic, fresh_image, pull, pulled
from harness.registry import refusal

pytestmark = pytest.mark.modes("rootless")


def challenging(challenge):
    """Asks for a token in these words, unless the request has a good one."""

    def act(handler):
        if handler.is_logged_in():
            handler.answer()
        else:
            handler.refuse(401, "UNAUTHORIZED", {"WWW-Authenticate": challenge})

    return act


def queries(registry):
    return [parse_qs(urlsplit(seen.target).query) for seen in registry.asked("/token")]


def test_the_specs_optional_headers(instance, registry):
    image = fresh_image()
    name = registry.add("a__b/c--d.e", image, "_V1.0-x")
    for headers in (
        {"Content-Type": f"{MANIFEST_TYPE}; charset=utf-8"},
        {"Docker-Content-Digest": "sha512:" + hashlib.sha512(image.manifest).hexdigest()},
        {"Warning": '299 - "This image is deprecated."'},
    ):
        registry.script("/manifests/", lambda h: h.reply(200, image.manifest, headers), times=1)
        assert pulled(pull(instance, registry, name)) == image.digest


def test_the_spec_lets_an_index_have_entries_of_unknown_types(instance, registry):
    image = fresh_image()
    registry.add("app", image, "plain")
    unknown = descriptor("application/xml", b"<catalog/>", platform=image.platform)
    entries = [unknown, descriptor(MANIFEST_TYPE, image.manifest, platform=image.platform)]
    registry.put("app", "latest", {"schemaVersion": 2, "manifests": entries}, INDEX_TYPE)
    assert pulled(pull(instance, registry, f"{registry.host}/app")) == image.digest


def test_a_layers_other_sources_are_left_alone(instance, registry):
    image = fresh_image()
    registry.add("app", image, "plain")
    manifest = json.loads(image.manifest)
    manifest["layers"][0]["urls"] = [f"http://{registry.host}/mirror"]
    registry.put("app", "latest", manifest)
    assert pulled(pull(instance, registry, f"{registry.host}/app"))
    assert not registry.asked("/mirror")


def test_the_spec_lets_any_request_be_redirected(instance, registry):
    image = fresh_image()
    registry.add("new", image)

    def move(handler):
        handler.reply(301, b"moved", {"Location": handler.path.replace("/old/", "/new/")})

    registry.script("/old/", move)
    assert pulled(pull(instance, registry, f"{registry.host}/old")) == image.digest


def test_the_specs_retry_after_may_be_a_date(instance, registry):
    date = formatdate(time.time() + 7200, usegmt=True)
    registry.script("/manifests/", refusal(429, "A_FUTURE_CODE", Retry_After=date))
    done = pull(instance, registry, registry.add("app", fresh_image()))
    assert_refused(done, "429 A_FUTURE_CODE", "Wait 7")
    assert len(registry.requests) == 1


def test_docker_hub_gives_a_token_also_for_what_it_then_refuses(instance, registry):
    registry.auth, registry.realm = "bearer", f"http://{registry.listen()}/token"
    challenge = f'Bearer realm="{registry.realm}",service="test registry"'
    registry.script("/manifests/", refusal(401, WWW_Authenticate=challenge), times=1)
    challenge += ',error="insufficient_scope"'
    registry.script("/manifests/", refusal(401, "UNAUTHORIZED", WWW_Authenticate=challenge))
    done = pull(instance, registry, f"{registry.host}/library/alpin")
    assert_refused(done, "401 UNAUTHORIZED", "private, or its name is wrong")
    assert len(registry.tokens) == 1


def test_docker_hubs_abuse_limit_is_plain_text_and_also_holds_for_tokens(instance, registry):
    registry.auth, registry.realm = "bearer", f"http://{registry.listen()}/token"
    name = registry.add("library/alpine", fresh_image())
    for part in ("/token", "/manifests/", "/blobs/"):
        registry.script(part, lambda handler: handler.reply(429, b"Too Many Requests"), times=1)
    pulled(pull(instance, registry, name))
    assert len(registry.asked("/token")) == 2


def test_ghcr_wants_oci_types_accepted_and_refuses_at_its_token_service(instance, registry):
    registry.auth, registry.store = "bearer", f"http://{registry.listen()}/store"
    image = fresh_image()
    name = registry.add_index("acme/app", [(image, {})])
    assert pulled(pull(instance, registry, name)) == image.digest
    assert {seen.headers["Authorization"] for seen in registry.asked("/store/")} == {None}

    registry.script("/token", refusal(401, "UNAUTHORIZED"))
    assert_refused(pull(instance, registry, name), "401", f"docker login {registry.host}")
    assert len(registry.asked("/token")) == 2


@pytest.mark.parametrize("user", ["oauth2accesstoken", "_json_key_base64"])
def test_artifact_registry_names_no_service_and_redirects_to_a_path(instance, registry, user):
    registry.auth, registry.user = "bearer", user
    registry.password = base64.b64encode(json.dumps({"private_key": "k" * 2400}).encode()).decode()
    image = fresh_image()
    name = registry.add("project/repository/app", image)

    def give_token(handler):
        if not handler.has_password():
            return handler.refuse(403, "DENIED")
        registry.tokens.add("t" * 1500)
        handler.reply(200, json.dumps({"token": "t" * 1500}).encode())

    def send_on(handler):
        path = f"/artifacts-downloads/{'s' * 1100}/{handler.path.rpartition('/')[2]}"
        handler.reply(302, b'<a href="">Found</a>.', {"Location": path})

    registry.script("/v2/token", give_token)
    registry.script("/manifests/", challenging(f'Bearer realm="http://{registry.host}/v2/token"'))
    registry.script("/blobs/", send_on)
    registry.script("/artifacts-downloads/", lambda h: h.send_blob(h.path.rpartition("/")[2]))
    assert_refused(pull(instance, registry, name), "403 DENIED", "No credentials were used")

    entry = {"auth": basic(user, registry.password)}
    instance.write("config.json", {"auths": {f"https://{registry.host}": entry}})
    assert pulled(pull(instance, registry, name, env={"DOCKER_CONFIG": "."})) == image.digest
    assert queries(registry) == [{"scope": ["repository:project/repository/app:pull"]}] * 2
