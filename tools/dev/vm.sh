# shellcheck shell=bash
# The suites that run sandboxes as VMs, always under emulation.

# The topics of tests/e2e that run against VMs too.
VM_TOPICS=(commands processes shells terminals files allowlist denials secrets secret_clients
    previews preview_http port_streams limits lifecycle snapshots forks undo diff trace volumes code
    templates image_sandboxes)

# Leaves the guest's kernel in build/vm-kernel.
need_vm_kernel() {
    [[ $(uname -m) == x86_64 ]] || return 0 # the tests are then skipped
    need qemu-system-x86
    compile build all
    PADDOCK_HOME=$PWD/build build/paddock setup --vm >/dev/null
}

suite_vm_only() {
    need_vm_kernel
    run_pytest tests/vm --numprocesses 2 "$@"
}

suite_vm_topics() {
    local topic files=()
    for topic in "${VM_TOPICS[@]}"; do
        files+=("tests/e2e/test_$topic.py")
    done
    need_vm_kernel
    run_pytest "${files[@]}" --vms required --numprocesses 2 "$@"
}

suite_vm() {
    suite_vm_only "$@"
    suite_vm_topics "$@"
}
