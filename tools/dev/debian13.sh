# shellcheck shell=bash disable=SC2154 # command_test sets $report
# Building and testing with the next release's compiler and libraries, in a root of its own.

NEXT_ROOT=build/debian13
NEXT_PACKAGES=(libllhttp-dev python3-pytest python3-pytest-xdist python3-jsonschema python3-fastapi
    python3-uvicorn python3-websockets python3-cryptography mount passwd procps busybox-static crun
    xz-utils zstd ca-certificates nftables iproute2 git curl openssl)

need_next_root() {
    [[ -d $NEXT_ROOT ]] && return
    need mmdebstrap
    local archive packages
    # shellcheck disable=SC2016 # apt's fields
    archive=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    [[ $archive ]] || die "apt knows no Debian archive. Run apt-get update"
    packages=$(printf '%s,' "${BUILD_PACKAGES[@]}" "${NEXT_PACKAGES[@]}")

    say "Making a root of Debian 13 in $NEXT_ROOT/"
    mkdir -p build
    apt-config dump --no-empty Acquire >"$NEXT_ROOT.conf"
    as_root rm -rf --one-file-system "$NEXT_ROOT.new"
    as_root unshare --mount mmdebstrap --mode=root --variant=apt --quiet \
        --aptopt="$NEXT_ROOT.conf" --dpkgopt=path-exclude=/usr/share/{info,locale}/'*' \
        --include="${packages%,}" trixie "$NEXT_ROOT.new" "deb $archive trixie main"
    as_root mv "$NEXT_ROOT.new" "$NEXT_ROOT"
}

# The checkout is /source there. Not a chroot, in which the kernel gives no user namespaces.
in_next_root() {
    # shellcheck disable=SC2016 # for the inner shell
    as_root unshare --mount sh -ec '
        root=$1 reports=$2
        shift 2
        mkdir -p "$root/source" "$root/host" "$root$reports"
        mount --bind "$root" "$root"
        mount --bind -o ro . "$root/source"
        mount --bind "$reports" "$root$reports"
        for folder in dev proc sys; do mount --rbind "/$folder" "$root/$folder"; done
        # Sandboxes there and here must not take the same ids.
        (umask 077 && touch /run/paddock-ids.lock "$root/run/paddock-ids.lock")
        mount --bind /run/paddock-ids.lock "$root/run/paddock-ids.lock"
        cd "$root"
        pivot_root . host
        umount --lazy /host
        cd /source
        exec env -i PATH=/usr/sbin:/usr/bin HOME=/root PYTHONDONTWRITEBYTECODE=1 PADDOCK_BUILD=/build "$@"
    ' sh "$PWD/$NEXT_ROOT" "${report%/*}" "$@"
}

# Without arguments, the end-to-end tests that are marked `core`.
suite_debian13() {
    can_be_root || die "the suite debian13 needs root or sudo"
    need_next_root
    (($#)) || set -- tests/e2e -m core --mode system
    say "Building for Debian 13"
    in_next_root cmake -B /build -G Ninja -DPADDOCK_TESTS=OFF -DPADDOCK_CONSOLE_TERMINAL=OFF \
        -DCMAKE_C_FLAGS_RELWITHDEBINFO=-O2 >/dev/null
    in_next_root cmake --build /build
    tally in_next_root python3 -m pytest -p no:cacheprovider --junitxml="$report" "$@"
}
