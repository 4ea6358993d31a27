# shellcheck shell=bash
# What earlier releases stored and offered: see tests/compatibility/.

suite_compatibility() {
    need hostname
    run_pytest tests/compatibility --numprocesses 2 "$@"
}

command_freeze() {
    need "${PYTEST_PACKAGES[@]}" curl hostname
    compile build all
    can_be_root || die "that needs root or sudo"
    as_root env PYTHONPATH=tests/e2e "$PYTHON" tests/compatibility/freeze.py
    as_root chown -R "$EUID" tests/compatibility/releases
}
