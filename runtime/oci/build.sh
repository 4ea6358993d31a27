#!/bin/bash
# STEP ARGUMENT...: one step of a build, as root in the builder's sandbox. See build.c.
set -euo pipefail

# Overlays can't be stacked on the sandbox's own.
top=/var/lib/containers/build
store=$top/store
export TMPDIR=$top/tmp
# Nothing that the host's packages have configured applies.
export CONTAINERS_CONF=$top/containers.conf CONTAINERS_STORAGE_CONF=$top/storage.conf
export CONTAINERS_REGISTRIES_CONF=$top/registries.conf
policy=--signature-policy=$top/policy.json

fail() {
    echo "$*" >&2
    exit 1
}

# ENV: what RUN gets beside the image's own variables, as the elements of a JSON array.
prepare() {
    if ! command -v buildah || ! command -v crun || ! command -v tar; then
        fail "Building an image needs buildah, crun and tar in the host's /usr. The operator can" \
            "run: sudo apt-get install buildah crun"
    fi >/dev/null
    mkdir -p $TMPDIR $top/context
    cd $top
    touch containers.conf registries.conf mounts.conf
    cat >storage.conf <<END
[storage]
driver = "overlay"
graphroot = "$store"
runroot = "$top/run"
[storage.options.overlay]
mountopt = "userxattr"
END
    # Images come only from the daemon, which asks the policy.
    local yes='{"": [{"type": "insecureAcceptAnything"}]}'
    cat >policy.json <<END
{"default": [{"type": "reject"}], "transports": {"containers-storage": $yes, "docker-archive": $yes}}
END
    # buildah would keep in the image any variable that it knew of. Its JSON has no spaces.
    # A step stays in the sandbox's cgroup. In one without a freezer, crun would call it stopped,
    # and buildah would close its output.
    printf %s "$1" >variables
    cat >runtime <<END
#!/bin/bash
previous=
for argument; do
    if [ "\$previous" = --bundle ]; then
        spec=\$(<"\$argument/config.json") key='"env":['
        echo "\${spec%%"\$key"*}\$key\$(<$top/variables)\${spec#*"\$key"}" >"\$argument/config.json"
    fi
    previous=\$argument
done
exec /dev/.paddock/bin/runc --cgroup-manager=disabled "\$@"
END
    chmod +x runtime
}

# STRIP: how many folders the tar on stdin has around the context.
context() {
    tar -x -C $top/context --no-same-owner --warning=none --strip-components="$1"
    cat >/dev/null
}

# Takes it from stdin.
dockerfile_given() {
    cat >$top/Dockerfile
}

# PATH: in the context. Rules beside it take the place of the context's.
dockerfile_at() {
    cd $top/context
    [ -f "./$1" ] || fail "The context has no file \"$1\". Name the Dockerfile, or give its text."
    cp "./$1" $top/Dockerfile
    [ ! -f "./$1.dockerignore" ] || cp "./$1.dockerignore" $top/ignored
}

# NAME: of one that was packed beside the context. Whoever did that has applied the rules.
dockerfile_usual() {
    cd $top/context
    if [ -f "$1" ]; then
        mv "$1" $top/Dockerfile
        touch $top/ignored
    elif [ ! -f Dockerfile ] && [ -f Containerfile ]; then
        dockerfile_at Containerfile
    else
        dockerfile_at Dockerfile
    fi
}

# Takes an archive of a stand-in from stdin. See build_base.c.
stand_in() {
    cat >$top/stand-in.tar
    buildah pull -q $policy docker-archive:$top/stand-in.tar >/dev/null
}

# LAYER: fills the stand-in's layer from the tar on stdin.
fill() {
    local folder=$store/overlay/$1/diff
    [ -d "$folder" ] || fail "This version of buildah keeps its layers where Paddock can't find them."
    tar -x -C "$folder" --numeric-owner --xattrs --xattrs-include='*' --warning=none
    cat >/dev/null
}

# IMAGE NAME
tag() {
    buildah tag "$1" "$2"
}

# DIGEST NAME: takes the place of each name in the Dockerfile that has that digest.
replace() {
    sed -i "s|[^[:space:]=\"']*@$1|$2|g" $top/Dockerfile
}

# VARIABLES FLAG...: the names that lead tools to the trusted certificates, and more for buildah.
build() {
    local flags=("${@:2}")
    # Windows PowerShell saves text so, and buildah would only say that it finds no FROM.
    case $(od -An -tx1 -N2 $top/Dockerfile) in
    ' ff fe' | ' fe ff') fail "The Dockerfile is in UTF-16. Save it as UTF-8." 2>&1 ;;
    esac
    [ ! -e $top/ignored ] || flags+=("--ignorefile=$top/ignored")
    export PADDOCK_RUNC=crun PADDOCK_TRUST_VARIABLES=$1
    # OCI's format would ignore SHELL. The limits of buildah's default are above the sandbox's.
    exec buildah --default-mounts-file=$top/mounts.conf build $policy --pull-never --layers \
        --format=docker --isolation=oci --runtime=$top/runtime --network=host --http-proxy=false \
        --cgroup-manager=cgroupfs --ulimit="nofile=$(ulimit -Hn):$(ulimit -Hn)" \
        --iidfile=$top/built --file=$top/Dockerfile "${flags[@]}" $top/context 2>&1
}

# Writes the image to stdout.
save() {
    rm -rf $top/context
    buildah push -q $policy "$(<$top/built)" docker-archive:/dev/stdout | cat
}

"$@"
