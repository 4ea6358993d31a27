"""A refusal explains itself, in the result of the command that met it."""

import re

from harness.network import blocked, reach
from harness.world import API, GREETER, OTHER, OTHER_PUBLIC


def test_an_unlisted_name_is_named_with_a_fix_that_works(operator):
    sandbox = operator.sandbox(API)
    for port, refused in ((80, (OTHER, 0)), (GREETER, (OTHER, GREETER))):
        attempt = reach(sandbox, OTHER, port)
        assert not attempt.ok and attempt.blocked == [refused]
        fix = re.search(r"paddock (policy allow [\w.:-]*\w)", attempt.note)
        assert fix and fix[0] in attempt.text
        operator.paddock(*fix[1].split())
        attempt = reach(sandbox, OTHER, port)
        assert attempt.ok and attempt.blocked == [] and "policy" not in attempt.text


def test_denials_come_without_repeats_and_only_once(operator):
    sandbox, neighbour = operator.sandbox(API), operator.create()
    done = sandbox.exec(f"curl -s http://{{{OTHER},{OTHER_PUBLIC}}}/[1-3]")
    assert blocked(done) == [(OTHER, 0), (OTHER_PUBLIC, 80)]
    assert blocked(sandbox.exec("true")) == blocked(neighbour.exec("true")) == []
    assert sorted(blocked(sandbox.info())) == sorted(blocked(done))
    assert blocked(sandbox.exec(f"curl -s http://{OTHER}/")) == [(OTHER, 0)]


def test_a_background_commands_denial_comes_with_the_next_read(operator):
    sandbox = operator.sandbox(API)
    process = sandbox.spawn(f"read; curl -s http://{OTHER}/")
    sandbox.call("process_write", process=process, input="\n")
    assert blocked(sandbox.finish(process)) == [(OTHER, 0)]


def test_an_allowed_host_that_fails_is_not_called_blocked(operator):
    sandbox = operator.sandbox("missing.shop.test", f"{API}:9")
    for host, port in (("missing.shop.test", 80), (API, 9)):
        attempt = reach(sandbox, host, port)
        assert not attempt.ok and attempt.blocked == []
        assert host in attempt.note and "policy allow" not in attempt.note


def test_looking_up_its_own_names_blocks_nothing(operator):
    done = operator.sandbox().exec("getent hosts localhost && getent ahosts $HOSTNAME")
    assert (done["exit_code"], done["blocked"]) == (0, [])
