"""Which images a policy grants, and where a pull may connect. All hosts are the World's."""

import json
from contextlib import closing

import pytest

from harness.instance import ALICE
from harness.registry import Registry, assert_refused, basic, fresh_image, pulled
from harness.world import API, METADATA, OTHER, OWN, PRIVATE, PROXY, PUBLIC, SERVICES, TUNNELLED
from harness.world import UNTRUSTED, WEB

INNER = "inner.shop.test"

once = pytest.mark.modes("rootless")


@pytest.fixture
def registry(world, monkeypatch):
    """It answers on ports 80 and 443 of every address, so only Paddock can refuse."""

    def secured(world, connection):
        registry.serve(world.identities["trusted"].wrap_socket(connection, server_side=True))

    with closing(Registry(API)) as registry:
        monkeypatch.setitem(SERVICES, 443, secured)
        monkeypatch.setitem(SERVICES, 80, lambda world, connection: registry.serve(connection))
        world.names[INNER] = [PRIVATE]
        registry.add("app", fresh_image())
        yield registry


def pull(instance, host, *images, **network):
    policy = instance.write("images.json", {"images": images, "network": network})
    return instance.run("image", "pull", f"{host}/app", "--json", "--policy", policy)


def test_a_short_name_is_pulled_from_docker_hub(operator, world, registry):
    for name in ("registry-1", "auth", "cdn"):
        world.names[f"{name}.docker.io"] = [PUBLIC]
    registry.auth, registry.user, registry.password = "bearer", "alice", "dckr_pat_1"
    registry.realm, registry.store = "https://auth.docker.io/token", "https://cdn.docker.io/store"
    image = fresh_image()
    registry.add("library/alpine", image, "3.20")
    entry = {"auth": basic(registry.user, registry.password)}
    instance = operator.instance
    instance.write("config.json", {"auths": {"https://index.docker.io/v1/": entry}})

    done = instance.run("image", "pull", "alpine:3.20", "--json", env={"DOCKER_CONFIG": "."})
    assert pulled(done) == image.digest
    assert {seen.headers["Host"] for seen in registry.asked("/v2/")} == {"registry-1.docker.io"}


@once
@once
def test_a_registry_whose_name_is_unknown_says_so(operator, world):
    assert "resolve" in pull(operator.instance, "nowhere.shop.test", "nowhere.shop.test/*").stderr


def test_the_policy_grants_images_by_pattern(operator, world, registry):
    name = f"{API}/app"
    done = operator.instance.run("image", "pull", name)
    assert_refused(done, 'policy "standard"', f"paddock policy allow --image {name}")
    assert operator.client.fail("sandbox_create", image=name).code == "denied"
    assert_refused(
        operator.instance.run("image", "pull", "alpine", "--policy", "offline"), "offline"
    )
    assert world.queries == world.hits == []

    said = operator.paddock("policy", "allow", "--image", name, "--image", "Quay.io", "--docker")
    assert f"now allows pulling {name}" in said and "already allows pulling quay.io/*" in said
    shown = json.loads(operator.paddock("policy", "show"))
    assert name in shown["images"] and shown["docker"] is True
    operator.paddock("image", "pull", name)

    operator.paddock("policy", "remove", "--image", name, "--docker")
    shown = json.loads(operator.paddock("policy", "show"))
    assert name not in shown["images"] and shown["docker"] is False
    assert_refused(operator.instance.run("image", "pull", name), "not allowed")
    assert_refused(operator.instance.run("policy", "remove", "--image", name), "has no pattern")
    assert_refused(operator.instance.run("policy", "allow", "--image", f"{name}:1"), "the tag")


@pytest.mark.modes("system")
def test_a_users_policy_only_narrows(operator, world, registry):
    def pull_as_alice(host, *images, **network):
        policy = operator.instance.write("own.json", {"images": images, "network": network})
        argv = ["image", "pull", f"{host}/app", "--json", "--policy", policy]
        return operator.instance.run(*argv, **ALICE)

    operator.paddock("policy", "allow", "--image", "*.shop.test")
    assert_refused(pull_as_alice(OTHER, "*"), "not allowed")
    assert_refused(pull_as_alice(API, f"{WEB}/*"), "--policy that leaves it out")
    assert_refused(pull_as_alice(API), "not allowed")
    assert_refused(pull_as_alice(INNER, f"{INNER}/*", hosts={INNER: PRIVATE}), "no public address")
    assert world.hits == []
    pulled(pull_as_alice(API, "*"))
    assert operator.instance.run("image", "rm", f"{API}/app", **ALICE).returncode == 0


@once
@pytest.mark.parametrize("address", ["127.0.0.1", PRIVATE, METADATA, OWN, TUNNELLED[0]])
def test_only_an_exact_host_may_have_a_private_address(operator, world, registry, address):
    world.names[INNER] = [address]
    literal = f"[{address}]" if ":" in address else address
    for host in (INNER, literal):
        done = pull(operator.instance, host, "*", f"{host}:444/*")
        assert_refused(done, "no public address", f"allow --image '{host}/*'")
    assert world.hits == []
    pulled(pull(operator.instance, INNER, f"{INNER}/app"))


@once
def test_docker_hub_may_have_a_private_address_as_any_named_registry(operator, world, registry):
    world.names["registry-1.docker.io"] = [PRIVATE]
    registry.add("library/app", fresh_image())
    done = pull(operator.instance, "docker.io", "*")
    assert_refused(done, "no public address", "allow --image 'registry-1.docker.io/*'")
    pulled(pull(operator.instance, "docker.io", "registry-1.docker.io/*"))


@once
@pytest.mark.parametrize("role", ["realm", "store"])
def test_a_registry_cannot_point_inside(operator, world, registry, role):
    registry.auth = "bearer"
    path = "token" if role == "realm" else "store"
    for origin in (f"https://{INNER}", f"http://{METADATA}", "http://0x7f.1", "http://[::1]"):
        setattr(registry, role, f"{origin}/{path}")
        assert_refused(pull(operator.instance, API, API, "*"), "no public address")
    setattr(registry, role, f"https://{INNER}/{path}")
    # Nor can a stranger's point at a host that the operator does pull from.
    assert_refused(pull(operator.instance, API, "*", INNER), "no public address")
    assert {address for address, _ in world.hits} == {PUBLIC}
    pulled(pull(operator.instance, API, API, INNER))


@once
def test_a_pin_takes_the_place_of_a_look_up(operator, world, registry):
    pulled(pull(operator.instance, WEB, "*.shop.test", hosts={WEB: PRIVATE}))
    assert world.queries == [] and set(world.hits) == {(PRIVATE, 443)}


@once
def test_tls_is_checked_and_never_given_up_unasked(operator, world, registry):
    instance = operator.instance
    assert_refused(pull(instance, f"{API}:{UNTRUSTED}", "*"), "is not trusted", "ca_file")
    assert_refused(pull(instance, f"{API}:80", "*"), "plain_http_registries")
    assert registry.requests == []
    registry.store = f"http://{WEB}/store"
    assert_refused(pull(instance, API, "*"), f"{WEB} would be asked over plain HTTP")
    assert registry.asked("/store/") == []


@once
def test_plain_http_and_the_proxy_follow_the_config(new_instance, world, registry):
    plain = f"{INNER}:80"
    config = {"proxy": f"http://bob:pw@{PRIVATE}:{PROXY}", "no_proxy": INNER}
    instance = world.adopt(new_instance({**config, "plain_http_registries": [plain]}))
    pulled(pull(instance, plain, plain))
    assert world.tunnels == []

    # The proxy looks up only a name that the operator wrote.
    pulled(pull(instance, API, "*"))
    del world.names[API]
    assert_refused(pull(instance, API, "*"), "can't be looked up")
    pulled(pull(instance, API, API))
    assert [head[0].split()[1] for head in world.tunnels] == [f"{PUBLIC}:443", f"{API}:443"]
    assert f"Proxy-Authorization: Basic {basic('bob', 'pw')}" in world.tunnels[0]

    world.names[WEB] = [PRIVATE]
    assert_refused(pull(instance, WEB, "*"), "no public address")
    world.proxy_refuses = True
    assert_refused(pull(instance, API, API), "The proxy answered 403")
