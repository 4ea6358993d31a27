# shellcheck shell=bash
# The container image, and the suite that runs it on Kubernetes.

IMAGES=$PWD/build/images

# With a store of its own, and with mounts that the host never sees.
run_buildah() {
    as_root unshare --mount buildah --root "$IMAGES/store" --runroot "$IMAGES/run" \
        --storage-driver overlay "$@"
}

# Sets $base_image: PADDOCK_BASE_IMAGE, or else the host's Debian release, made from its mirrors.
# That needs no image registry.
need_base_image() {
    need buildah
    can_be_root || die "building an image needs root or sudo"
    mkdir -p "$IMAGES"
    apt-config dump --no-empty Acquire >"$IMAGES/apt.conf"
    base_image=${PADDOCK_BASE_IMAGE:-localhost/paddock-base}
    [[ ${PADDOCK_BASE_IMAGE-} || $(run_buildah images --quiet "$base_image" 2>/dev/null) ]] && return

    need mmdebstrap
    say "Making a base image from this host's Debian mirrors"
    local sources release container
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt's fields
    mapfile -t sources < <(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' \
        'Origin: Debian' | sort -u)
    ((${#sources[@]})) || die "apt knows no Debian archive. Run apt-get update, or set PADDOCK_BASE_IMAGE"
    # shellcheck disable=SC2016 # the hook's own argument
    as_root unshare --mount mmdebstrap --mode=root --variant=apt --quiet \
        --aptopt="$IMAGES/apt.conf" --dpkgopt=path-exclude=/usr/share/{doc,info,locale,man}/'*' \
        --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        --customize-hook='cd "$1" && rm etc/hostname etc/resolv.conf' \
        --customize-hook=': >"$1/etc/apt/apt.conf.d/99mmdebstrap"' \
        "$release" "$IMAGES/base.tar" "${sources[@]}"
    container=$(run_buildah from scratch)
    run_buildah add --quiet "$container" "$IMAGES/base.tar" /
    run_buildah commit --quiet --rm "$container" "$base_image" >/dev/null
    rm -f "$IMAGES/base.tar"
}

# build_image NAME CONTAINERFILE CONTEXT [OPTION...]
# The host's settings for apt, such as its proxy, serve the build and stay out of the image.
build_image() {
    run_buildah build --quiet --layers --isolation chroot --build-arg "BASE=$base_image" \
        --volume "$IMAGES/apt.conf:/etc/apt/apt.conf.d/99mmdebstrap:ro" \
        --tag "$1" --file "$2" "${@:4}" "$3" >/dev/null
}

# save_image NAME FILE
save_image() {
    rm -f "$2"
    run_buildah push --quiet "$1" "docker-archive:$2:$1"
    as_root chown "$EUID" "$2"
}

package_image() {
    local image=$PACKAGES/paddock-image.tar recipe=integrations/kubernetes/Containerfile
    compile build all
    if [[ -f $image && ! ${PADDOCK_BASE_IMAGE-} && -d $IMAGES &&
        ! $(find build/paddock* packaging "$recipe" -newer "$image") ]]; then
        return
    fi
    need_base_image
    package_deb
    say "Building the image"
    build_image localhost/paddock "$recipe" "$PACKAGES"
    save_image localhost/paddock "$image"
}

# The image that holds a pod's namespaces, and the sandboxes' default one.
need_test_images() {
    local recipe=tests/kubernetes/Containerfile
    [[ $IMAGES/pause.tar -nt $recipe ]] && return
    need busybox-static
    need_base_image
    say "Building the images of the test's cluster"
    mkdir -p "$IMAGES/context"
    cp /bin/busybox "$IMAGES/context/"
    build_image localhost/sandbox "$recipe" "$IMAGES/context" --target sandbox
    run_buildah push --quiet localhost/sandbox "oci:$IMAGES/sandbox:latest"
    build_image localhost/pause "$recipe" "$IMAGES/context" --target pause
    save_image localhost/pause "$IMAGES/pause.tar"
}

need_kubernetes() {
    [[ -x build/kubernetes-env/bin/kubelet ]] && return
    conda_create build/kubernetes-env "Kubernetes" "that need Kubernetes" \
        kubernetes-{server,node,client}=1.34 etcd
}

suite_kubernetes() {
    need skopeo
    need_kubernetes
    need_s3_env
    need_unpacked containerd containerd
    need_unpacked runc runc
    need_unpacked docker-registry docker-registry
    [[ -d build/containernetworking-plugins/usr/lib/cni ]] ||
        need_unpacked containernetworking-plugins ptp
    need_qemu
    stage_sdk python
    package_image
    need_test_images
    run_pytest tests/kubernetes "$@"
}

lint_yamllint() {
    need yamllint
    yamllint --strict --config-data '{extends: default, rules: {document-start: disable,
        line-length: {max: 100}}}' integrations/kubernetes tests/kubernetes
}
