"""Named shells: commands that share a name share a working folder and variables."""


def test_a_shell_keeps_its_folder_and_variables(sandbox):
    sandbox.run("cd /tmp; export EXPORTED='a b'; PLAIN=$'two\\nlines'", shell="main")
    shown = sandbox.run('echo "$PWD|$(printenv EXPORTED)|$PLAIN"', shell="main")
    assert shown == "/tmp|a b|two\nlines\n"

    sandbox.run("unset EXPORTED", shell="main")
    assert sandbox.run('echo "${EXPORTED-unset}"', shell="main") == "unset\n"


def test_other_shells_and_plain_commands_share_nothing(sandbox):
    sandbox.run("cd /tmp; export KEPT=yes", shell="one")
    assert sandbox.run('echo "$PWD ${KEPT-no}"', shell="two") == "/workspace no\n"
    assert sandbox.run('echo "$PWD ${KEPT-no}"') == "/workspace no\n"


def test_a_here_document_without_a_final_newline_finishes(sandbox):
    body = "first $HOME\n\n  'third' \\n\n"
    sandbox.run(f"cat > note <<'EOF'\n{body}EOF", shell="main")
    assert sandbox.run("cat note", shell="main") == body


def test_a_shell_outlives_exit_and_a_syntax_error(sandbox):
    assert sandbox.exec("cd /tmp; exit 7", shell="main")["exit_code"] == 7
    assert sandbox.exec("echo 'never closed", shell="main")["exit_code"] == 2
    assert sandbox.run("pwd", shell="main") == "/tmp\n"


def test_a_shell_outlives_a_timeout(sandbox):
    sandbox.run("export KEPT=yes", shell="main")
    assert sandbox.exec("sleep 9999", shell="main", timeout_seconds=0.2)["status"] == "timed_out"
    assert sandbox.run("echo $KEPT", shell="main") == "yes\n"


def test_a_shell_outlives_the_removal_of_its_folder(sandbox):
    sandbox.run("mkdir gone; cd gone", shell="main")
    sandbox.run("rmdir gone")
    assert sandbox.run("cd /tmp && pwd", shell="main") == "/tmp\n"


def test_cwd_and_env_apply_over_the_shells_own(sandbox):
    sandbox.run("mkdir -p /tmp/a/b; cd /tmp/a; export X=shell", shell="main")
    shown = sandbox.run('echo "$PWD $X"', shell="main", cwd="b", env={"X": "call"})
    assert shown == "/tmp/a/b call\n"


def test_a_shell_adds_nothing_to_the_output(sandbox):
    done = sandbox.exec("printf 'no newline'; false", shell="main")
    assert (done["stdout"], done["stderr"], done["exit_code"]) == ("no newline", "", 1)


def test_a_running_command_does_not_block_its_shell(sandbox):
    sandbox.run("cd /tmp", shell="main")
    sandbox.spawn("cat", shell="main")
    assert sandbox.run("pwd", shell="main") == "/tmp\n"
