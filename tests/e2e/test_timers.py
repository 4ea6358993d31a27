"""`auto_stop_minutes` and `ttl_minutes`."""

import time

from harness import Sandbox, eventually

TWO_SECONDS = 2 / 60


def state(sandbox):
    """As `sandbox_list` shows it, which is no activity. None once the sandbox is deleted."""
    entries = sandbox.client.call("sandbox_list")["sandboxes"]
    return next((entry["state"] for entry in entries if entry["sandbox"] == sandbox.id), None)


def wait_stopped(sandbox):
    eventually(lambda: state(sandbox) == "stopped", "the sandbox to stop")


def test_a_silent_job_finishes_and_then_the_sandbox_stops_though_polled(client):
    sandbox = Sandbox.create(client, auto_stop_minutes=TWO_SECONDS)
    sandbox.spawn("sleep 6; echo finished > result")
    wait_stopped(sandbox)
    assert sandbox.run("cat result") == "finished\n"


def test_cpu_use_by_a_detached_process_is_activity(client):
    sandbox = Sandbox.create(client, auto_stop_minutes=TWO_SECONDS)
    sandbox.run("(while ((SECONDS < 6)); do :; done; echo finished > result) &>/dev/null &")
    wait_stopped(sandbox)
    assert sandbox.run("cat result") == "finished\n"


def test_that_also_holds_after_a_time_without_processes(client):
    sandbox = Sandbox.create(client, auto_stop_minutes=TWO_SECONDS)
    time.sleep(1)  # it is sampled twice meanwhile
    sandbox.run("(while ((SECONDS < 4)); do :; done; echo finished > result) &>/dev/null &")
    wait_stopped(sandbox)
    assert sandbox.run("cat result") == "finished\n"


def test_a_detached_process_that_only_sleeps_is_not(client, sleeper):
    sandbox = Sandbox.create(client, auto_stop_minutes=TWO_SECONDS)
    sandbox.run(f"{sleeper} &>/dev/null &")
    wait_stopped(sandbox)
    sleeper.wait_gone()
    assert sandbox.exec("true")["restarted"] is True


def test_calls_are_activity_and_zero_is_never(client):
    busy = Sandbox.create(client, auto_stop_minutes=2 * TWO_SECONDS)
    never = Sandbox.create(client, auto_stop_minutes=0)
    first = busy.exec("true")["process"]
    clock = Sandbox.create(client, auto_stop_minutes=3 * TWO_SECONDS)

    def touch_until_the_clock_stops():
        busy.call("sandbox_update", labels={})
        return state(clock) == "stopped"

    eventually(touch_until_the_clock_stops)
    assert state(never) == "started"
    assert busy.call("process_read", process=first)["exit_code"] == 0  # it is the same instance


def test_ttl_deletes_a_sandbox_busy_or_not(client, sleeper):
    busy = Sandbox.create(client, ttl_minutes=2 * TWO_SECONDS)
    busy.spawn(str(sleeper))
    stopped = Sandbox.create(client, ttl_minutes=2 * TWO_SECONDS)
    stopped.control("stop")
    kept = Sandbox.create(client)

    eventually(lambda: state(busy) is None and state(stopped) is None, "the deletions")
    sleeper.wait_gone()
    assert state(kept) == "started"


def test_update_sets_and_clears_timers(client):
    spared = Sandbox.create(client, ttl_minutes=2 * TWO_SECONDS)
    spared.call("sandbox_update", ttl_minutes=0)
    doomed = Sandbox.create(client)
    doomed.call("sandbox_update", ttl_minutes=2 * TWO_SECONDS)
    idle = Sandbox.create(client)
    idle.call("sandbox_update", auto_stop_minutes=TWO_SECONDS)

    eventually(lambda: state(doomed) is None, "the deletion")
    wait_stopped(idle)
    assert state(spared) == "started"


def test_timers_outlive_the_daemon(new_instance):
    instance = new_instance()
    client = instance.connect()
    idle = Sandbox.create(client, auto_stop_minutes=TWO_SECONDS)
    doomed = Sandbox.create(client, ttl_minutes=TWO_SECONDS)
    instance.kill("daemon")
    wait_stopped(idle)
    eventually(lambda: state(doomed) is None, "the deletion")


def test_a_process_that_keeps_changing_its_pid_is_never_overlooked(client):
    """A sandbox that seems to have none is not watched, and its files count as unchanged."""
    sandbox = Sandbox.create(client)
    sandbox.run("perl -e 'while (1) { exit if fork }' &>/dev/null &")
    assert all(sandbox.info()["usage"]["processes"] > 0 for _ in range(200))
    sandbox.call("sandbox_delete")
