# shellcheck shell=bash
# Load while Paddock's programs are killed.

run_soak() {
    need "${PYTEST_PACKAGES[@]}" "${NETWORK_TEST_PACKAGES[@]}" python3-lmdb
    compile build all
    as_root env PYTHONPATH=tests/e2e "$PYTHON" tests/soak/soak.py "$@"
}

command_soak() {
    can_be_root || die "the soak needs root or sudo"
    run_soak "$@"
}

suite_soak() {
    if ! can_be_root; then
        say "Without root or sudo, the soak is left out"
        skipped=$((skipped + 1))
    elif run_soak --seed 1 --clients 8 --kills 20 --calm-calls 50 --hasty "$@"; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
    fi
}
