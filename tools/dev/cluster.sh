# shellcheck shell=bash
# The suite that runs the tests of one machine through a cluster's front.

FRONTED_TOPICS=(api streamable websocket commands processes shells terminals files file_links
    previews preview_http lifecycle snapshots bundles forks volumes undo diff trace code templates
    services cli_sandboxes cli_cp)

suite_fronted() {
    local topic files=()
    for topic in "${FRONTED_TOPICS[@]}"; do
        files+=("tests/e2e/test_$topic.py")
    done
    run_pytest "${files[@]}" --fronted --numprocesses 2 "$@"
}
