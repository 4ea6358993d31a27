# shellcheck shell=bash
# The limits that the manual states, where reaching one takes too long for the end-to-end tests.

suite_stated_limits() {
    need buildah crun
    run_pytest tests/limits "$@"
}
