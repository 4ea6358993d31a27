"""A bucket that takes longer than a call may."""

import threading
from contextlib import closing

from harness import HANG_SECONDS, MODES, Instance, Sandbox, eventually
from harness.archives import KEYS, archive, serve_bucket, state


def test_calls_return_and_the_work_goes_on():
    with serve_bucket() as bucket:
        config = {"archive": f"http://127.0.0.1:{bucket.server_port}/bucket", "spares": 0}
        with closing(Instance(MODES["rootless"], config)) as instance:
            instance.env.update(KEYS)
            client = instance.connect()
            leaving, returning = Sandbox.create(client), Sandbox.create(client)
            returning.run("echo kept > note")
            archive(returning)
            leaving.control("stop")

            go = threading.Event()
            bucket.fault = lambda *_: go.wait(HANG_SECONDS) and None
            archiving = leaving.begin("sandbox_control", action="archive")
            error = returning.fail("exec", command="true")
            assert error.code == "unavailable" and error.details["retry_after_seconds"] > 0
            assert archiving.value()["state"] == "stopped"

            go.set()
            eventually(lambda: (state(leaving), state(returning)) == ("archived", "stopped"))
            assert returning.run("cat note") == "kept\n"
