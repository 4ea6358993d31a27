"""Commands with `tty`."""


def type_in(sandbox, process, text):
    sandbox.call("process_write", process=process, input=text)


def test_only_a_command_with_tty_has_a_terminal(sandbox):
    probe = "for fd in 0 1 2; do [ -t $fd ] && printf $fd; done; (: </dev/tty) 2>&- && printf c; :"
    assert sandbox.run(probe, tty=True) == "012c"
    assert sandbox.run(probe) == ""


def test_all_output_of_a_terminal_is_stdout(sandbox):
    done = sandbox.exec("echo out; echo err >&2; exit 6", tty=True)
    assert (done["stdout"].split(), done["stderr"], done["exit_code"]) == (["out", "err"], "", 6)


def test_no_output_is_lost_when_the_command_ends(sandbox):
    assert len(sandbox.run("seq 20000", tty=True, max_bytes=200_000).split()) == 20000


def test_a_repl_can_be_driven(sandbox):
    process = sandbox.spawn("python3 -q", tty=True)
    sandbox.expect(process, ">>> ", cursor=0)
    type_in(sandbox, process, "6 * 7\n")
    sandbox.expect(process, "42")
    type_in(sandbox, process, "raise SystemExit(9)\n")
    assert sandbox.finish(process)["exit_code"] == 9


def test_control_c_interrupts_the_foreground_job(sandbox, sleeper):
    process = sandbox.spawn("bash --norc", tty=True)
    type_in(sandbox, process, f"{sleeper}\n")
    sleeper.wait_running()
    type_in(sandbox, process, "\x03")
    sleeper.wait_gone()
    type_in(sandbox, process, "echo status=$?\n")
    assert sandbox.expect(process, "status=130")["status"] == "running"


def test_a_terminal_can_be_resized(sandbox):
    process = sandbox.spawn("read; stty size", tty=True)
    sandbox.call("process_write", process=process, rows=31, cols=137)
    type_in(sandbox, process, "\n")
    assert "31 137" in sandbox.finish(process)["stdout"]


def test_close_is_the_end_of_file_key(sandbox):
    process = sandbox.spawn("wc -l", tty=True)
    sandbox.call("process_write", process=process, input="a\nb\n", close=True)
    done = sandbox.finish(process)
    assert (done["exit_code"], done["stdout"].split()[-1]) == (0, "2")


def test_a_command_can_open_terminals_of_its_own(sandbox):
    opened = sandbox.run("python3 -c 'import os; print(os.ttyname(os.openpty()[1]))'")
    assert opened.startswith("/dev/pts/")
