"""What a sandbox costs while nothing runs in it."""

import time
from contextlib import closing

from harness import MODES, Instance, Sandbox, Sleeper, eventually
from harness.host import descendants, proc_status

# With that, a sandbox that has processes is asked for its activity every 20 seconds.
AUTO_STOP_MINUTES = 80 / 60


def test_one_without_processes_keeps_only_its_init_which_sleeps_until_the_stop():
    with closing(Instance(MODES["rootless"], {"spares": 0})) as instance:
        client, sleeper = instance.connect(), Sleeper()
        sandbox = Sandbox.create(client, auto_stop_minutes=AUTO_STOP_MINUTES)
        process = sandbox.spawn(str(sleeper))
        init = sleeper.find_init()
        sandbox.call("process_kill", process=process)

        eventually(lambda: not descendants(init), "the keeper's end")
        time.sleep(15)  # for the sample that finds it empty
        wake_ups = proc_status(init)["voluntary_ctxt_switches"]
        time.sleep(25)
        assert proc_status(init)["voluntary_ctxt_switches"] == wake_ups

        def is_stopped():
            return client.call("sandbox_list")["sandboxes"][0]["state"] == "stopped"

        eventually(is_stopped, "the stop")


def test_a_command_runs_after_the_keeper_has_gone():
    with closing(Instance(MODES["rootless"], {"spares": 0})) as instance:
        sandbox, sleeper = Sandbox.create(instance.connect()), Sleeper()
        process = sandbox.spawn(str(sleeper))
        init = sleeper.find_init()
        sandbox.call("process_kill", process=process)
        eventually(lambda: not descendants(init), "the keeper's end")
        result = sandbox.exec("echo still here")
        assert result["stdout"] == "still here\n" and not result.get("restarted")
