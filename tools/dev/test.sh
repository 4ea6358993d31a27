# shellcheck shell=bash
# ./dev test: runs each function suite_NAME that is asked for, and adds up the results.

PYTEST_PACKAGES=(python3 python3-pytest python3-pytest-xdist python3-jsonschema python3-fastapi
    python3-uvicorn python3-websockets mount procps nodejs busybox-static crun tmux zsh fish man-db
    python3-cryptography xz-utils zstd jq)
NETWORK_TEST_PACKAGES=(ca-certificates nftables iproute2 git curl openssl openssh-client
    default-jdk-headless)

passed=0 failed=0 skipped=0

junit_count() {
    grep -om1 "\\b$1=\"[0-9]*\"" "$report" 2>/dev/null | head -n1 | tr -dc 0-9 | grep . || echo 0
}

# Runs a command that writes JUnit XML to $report, and adds that to the totals.
tally() {
    local status=0 bad left_out
    rm -f "$report"
    "$@" || status=$?
    bad=$(($(junit_count failures) + $(junit_count errors)))
    left_out=$(junit_count skipped)
    passed=$((passed + $(junit_count tests) - bad - left_out))
    skipped=$((skipped + left_out))
    # A runner that fails without blaming a test is a failure too.
    failed=$((failed + (bad == 0 && status != 0 ? 1 : bad)))
}

run_ctest() {
    tally ctest --test-dir "$1" --output-junit "$report" --output-on-failure --no-tests=error \
        --parallel "$(nproc)" --timeout 300 "${@:2}"
}

# As root, the tests cover both modes.
run_pytest() {
    need "${PYTEST_PACKAGES[@]}" "${NETWORK_TEST_PACKAGES[@]}"
    need_npm
    compile build all
    local pytest=("$PYTHON" -m pytest --junitxml="$report" "$@")
    if can_be_root; then
        tally as_root "${pytest[@]}"
    else
        say "Without root or sudo, only the rootless mode is tested"
        tally "${pytest[@]}"
    fi
}

command_test() {
    local suite suites=(unit sanitize e2e compatibility soak)
    if [[ ${1-} == --full ]]; then
        suites+=(slow machines sdk languages clients ssh s3 browser desktop registries vm qemu
            packages examples fronted debian13 kubernetes stated_limits fuzz)
        shift
        (($# == 0)) || die "--full runs every suite, so it takes no name"
    elif (($#)); then
        suites=("$1")
        shift
    fi

    report=$(mktemp -d)/junit.xml
    trap 'rm -rf "${report%/*}"' EXIT
    for suite in "${suites[@]}"; do
        say "Testing: $suite"
        if declare -F "suite_$suite" >/dev/null; then
            "suite_$suite" "$@"
        elif [[ -f tests/e2e/test_$suite.py ]]; then
            run_pytest "tests/e2e/test_$suite.py" "$@"
        else
            die "\"$suite\" is not a suite, or a topic in tests/e2e"
        fi
    done

    ((skipped == 0)) || say "$skipped skipped"
    echo "$passed passed, $failed failed"
    ((failed == 0))
}
