# shellcheck shell=bash
# Installing what is missing, and building.

BUILD_PACKAGES=(gcc clang libc6-dev cmake ninja-build pkg-config libjansson-dev libseccomp-dev
    liblmdb-dev libuv1-dev libssl-dev libpcre2-dev libbpf-dev libnftnl-dev libmnl-dev zlib1g-dev
    node-llhttp libwebsockets-dev libgit2-dev nettle-dev libarchive-dev libzstd-dev libxxhash-dev
    libcurl4-openssl-dev libexpat1-dev libisal-dev libcjose-dev libcmocka-dev btrfs-progs uidmap)

can_be_root() {
    ((EUID == 0)) && return
    command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

# sudo clears the environment, so the variables that our programs read are handed over by name.
as_root() {
    if ((EUID == 0)); then
        "$@"
        return
    fi
    local name kept=()
    for name in CI MCP_SCHEMAS PYTHONDONTWRITEBYTECODE "${!PADDOCK_@}"; do
        [[ -v $name ]] && kept+=("$name=${!name}")
    done
    sudo env "${kept[@]}" "$@"
}

need() {
    if ! command -v apt-get >/dev/null; then
        say "Without apt, it is up to you to install the equivalents of: $*"
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    can_be_root || die "as root, run: apt-get install ${missing[*]}"
    say "Installing ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    as_root "${apt[@]}" update || say "Going on with the package lists as they are"
    as_root mkdir -p /usr/share/man/man1 # slim images lack it, and Java's package then fails
    as_root "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

need_npm() {
    need nodejs
    command -v npm >/dev/null || need npm ca-certificates # some builds of nodejs bring their own
}

# need_node_modules FOLDER
need_node_modules() {
    need_npm
    if [[ ! $1/node_modules/.package-lock.json -nt $1/package-lock.json ]]; then
        say "Installing the npm packages of $1"
        (cd "$1" && npm ci --loglevel=error)
    fi
}

# need_unpacked PACKAGE PROGRAM: in build/PACKAGE, since installing it would start a server.
need_unpacked() {
    [[ -x build/$1/usr/sbin/$2 || -x build/$1/usr/bin/$2 ]] && return
    command -v apt-get >/dev/null || return 0 # the host's own then serves
    say "Unpacking $1 in build/$1/"
    rm -rf "build/$1"
    mkdir -p "build/$1"
    (
        cd "build/$1" || exit
        apt-get -qq download "$1" || { as_root apt-get -qq update && apt-get -qq download "$1"; }
        dpkg-deb --extract "$1"_*.deb .
    )
}

# need_downloaded NAME PACKAGE...: leaves in build/machines/NAME the files of these packages, and of
# those that they need and the host lacks. Tests install them inside sandboxes.
need_downloaded() {
    local folder=build/machines/$1 lacking
    [[ -d $folder ]] && return
    command -v apt-get >/dev/null || return 0
    say "Downloading ${*:2} into $folder/"
    local plan=(apt-get -qq --simulate install --no-install-recommends "${@:2}")
    "${plan[@]}" >/dev/null 2>&1 || as_root apt-get -qq update
    mapfile -t lacking < <("${plan[@]}" | awk '$1 == "Inst" { print $2 }')
    rm -rf "$folder.new"
    mkdir -p "$folder.new"
    (cd "$folder.new" && apt-get -qq download "${@:2}" "${lacking[@]}")
    mv "$folder.new" "$folder"
}

# compile FOLDER TARGET [CMAKE_OPTION...]
compile() {
    need "${BUILD_PACKAGES[@]}"
    [[ -f /usr/share/llhttp/llhttp.c ]] || need libllhttp-dev # from Debian 13 on
    [[ $1 != build ]] || need_console_terminal
    say "Building $1/"
    [[ -f $1/build.ninja ]] || cmake -S . -B "$1" -G Ninja "${@:3}" >/dev/null
    cmake --build "$1" --target "$2"
}

# conda_create FOLDER WHAT WHICH_TESTS ARG...: installs packages of conda-forge there.
conda_create() {
    if ! command -v micromamba >/dev/null; then
        say "Without micromamba, the tests $3 are skipped"
        return
    fi
    say "Installing $2 in $1"
    micromamba create -qy -p "$PWD/$1" --override-channels -c conda-forge "${@:4}"
}
