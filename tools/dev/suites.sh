# shellcheck shell=bash
# The suites that test the runtime, each with what it needs.

# shellcheck disable=SC2154 # command_test sets $report
suite_unit() {
    compile build all
    run_ctest build "$@"
    # These skip their cases on btrfs unless they are root.
    if (($# == 0 && EUID != 0)) && can_be_root; then
        tally as_root ctest --test-dir build --output-junit "$report" --output-on-failure \
            --timeout 300 -R '^(frozen|btrfs)$'
        as_root chown -R "$EUID" build/Testing
    fi
}

suite_sanitize() {
    compile build-sanitize unit_tests -DPADDOCK_SANITIZE=ON
    run_ctest build-sanitize "$@"
}

# These tests mostly wait, so more of them run at once than there are CPUs.
suite_e2e() { run_pytest tests/e2e --numprocesses "$(($(nproc) < 6 ? $(nproc) + 1 : 6))" "$@"; }

suite_slow() { run_pytest tests/slow "$@"; }

# Debian 12 has only Compose 1.
need_compose() {
    [[ -x build/machines/compose/bin/docker-compose ]] && return
    conda_create build/machines/compose "Docker Compose" "that need Docker Compose" \
        --no-deps docker-compose=2
}

suite_machines() {
    need buildah podman iptables python3-pandas python3-matplotlib
    need_unpacked docker-registry docker-registry
    need_sdk_env
    [[ -d build/typescript/node_modules ]] ||
        npm install --silent --ignore-scripts --prefix build/typescript typescript@5.9 esbuild@0.28
    need_downloaded docker docker.io
    need_downloaded servers postgresql redis-server curl
    need_compose
    run_pytest tests/machines "$@"
}

# Debian has neither the Python SDK nor a Node as new as the conformance suite needs. What the host
# lacks goes into build/sdk-env.
need_sdk_env() {
    local PATH=$PWD/build/sdk-env/bin:$PATH missing=() verb=create
    node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' || missing+=(nodejs=22)
    (cd tests/sdk && python3 -c "import drive") 2>/dev/null || missing+=(mcp=1.28.1 websockets)
    ((${#missing[@]})) || return 0

    if ! command -v micromamba >/dev/null; then
        say "Without micromamba, the tests that need these are skipped: ${missing[*]}"
        return
    fi
    say "Installing ${missing[*]} in build/sdk-env"
    [[ -d build/sdk-env/conda-meta ]] && verb=install
    micromamba "$verb" -qy -p "$PWD/build/sdk-env" --override-channels -c conda-forge "${missing[@]}"
}

suite_sdk() {
    need_node_modules tests/sdk
    need_sdk_env
    run_pytest tests/sdk "$@"
}

suite_clients() {
    need libwrap0
    need_unpacked openssh-server sshd
    need_node_modules tests/clients
    need_sdk_env
    run_pytest tests/clients "$@"
}

# Debian has no S3 server, so SeaweedFS goes into build/s3-env unless the host has it.
need_s3_env() {
    if [[ -x build/s3-env/bin/weed ]] || command -v weed >/dev/null; then
        return
    fi
    conda_create build/s3-env seaweedfs "that need SeaweedFS" seaweedfs
}

suite_s3() {
    need_s3_env
    run_pytest tests/s3 "$@"
}

suite_browser() {
    need chromium
    need_node_modules tests/browser
    need_vm_kernel
    run_pytest tests/browser "$@"
}

suite_registries() { run_pytest tests/registries "$@"; }

need_qemu() {
    local packages
    read -ra packages <<<"$(sed 's/#.*//' tests/qemu/packages.txt | tr '\n' ' ')"
    need "${packages[@]}"
}

suite_qemu() {
    need_qemu
    need_vm_kernel
    run_pytest tests/qemu "$@"
}
