#!/bin/sh
# The part of `paddock setup --vm` that drives the host's own tools. setup_vm.c runs it as:
#
#     qemu PATH
#     kernel PRESENT NEW FORMAT IMAGE MODULES NEED...
#
# The second makes the folder NEW, as runtime/vm/kernel.h lays it out, unless PRESENT is the same
# already. IMAGE and MODULES may be empty. Why it failed goes to descriptor 3.
set -eu
export LC_ALL=C PATH="${PATH:+$PATH:}/usr/sbin:/usr/bin:/sbin:/bin"
umask 022

fail() {
    printf %s "$*" >&3
    exit 1
}

has() { command -v "$1" >/dev/null; }
is_root() { [ "$(id -u)" = 0 ]; }

apt_get() {
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" </dev/null 3>&-
}

# Fresh package lists cure most of apt's failures, and only root can get them.
with_fresh_lists() {
    "$@" && return
    is_root && echo "Updating apt's package lists" && apt_get update && "$@"
}

install_qemu() {
    has apt-get || fail "VMs also need $1. Install your distribution's qemu for x86-64."
    is_root ||
        fail "VMs also need qemu: sudo apt-get install --no-install-recommends qemu-system-x86"
    echo "Installing qemu-system-x86"
    with_fresh_lists apt_get install -y --no-install-recommends qemu-system-x86 ||
        fail "apt could not install qemu-system-x86, which VMs need."
    [ -x "$1" ] || fail "$1 is missing. Run: apt-get install --reinstall qemu-system-x86"
}

# --- The distribution's kernel, which is only unpacked, so that the host never boots it

dependencies() { apt-cache depends "$1" 2>/dev/null | sed -n 's/^ *Depends: //p'; }

# Sets $release and $packages, from Debian's name for its kernel for VMs, or Ubuntu's.
find_packages() {
    for name in linux-image-cloud-amd64 linux-image-virtual; do
        release=$(dependencies "$name" | sed -n 's/^linux-image-\([0-9].*\)/\1/p' | head -n1)
        [ -n "$release" ] || continue
        # The modules may have a package of their own.
        packages="linux-image-$release $(dependencies "linux-image-$release" |
            awk -v release="$release" '$0 ~ /^linux-/ && index($0, release)')"
        return
    done
    return 1
}

download() {
    find_packages || return
    echo "Downloading the kernel $release"
    # shellcheck disable=SC2086 # a list of words
    (cd "$scratch/download" && rm -f ./*.deb && apt_get download $packages)
}

unpack_packages() {
    mkdir "$scratch/download"
    if is_root; then # apt drops to this user, if that can write there
        chmod 711 "$scratch"
        chown _apt "$scratch/download" 2>/dev/null || true
    fi
    with_fresh_lists download ||
        fail "apt could not download the kernel $release. Try again after: sudo apt-get update"
    for package in "$scratch"/download/*.deb; do
        dpkg-deb --extract "$package" "$scratch/root" || fail "Could not unpack ${package##*/}."
    done
}

# --- A kernel's files

first_present() {
    for path; do
        [ -e "$path" ] && echo "$path" && return
    done
}

# find_modules ROOT, and then find_image ROOT, for $release
find_modules() {
    modules=$(first_present "$1/lib/modules/$release" "$1/usr/lib/modules/$release") ||
        fail "There is no /lib/modules/$release. Name the kernel's modules with --modules FOLDER."
}

find_image() {
    image=$(first_present "$1/boot/vmlinuz-$release" "$modules/vmlinuz") ||
        fail "There is no /boot/vmlinuz-$release. Name the kernel with --kernel FILE."
}

image_bytes() { dd if="$image" bs=1 skip="$1" count="$2" 2>/dev/null; }

# Sets $release from the header of the x86 boot protocol.
read_release() {
    [ -f "$image" ] || fail "The kernel $image is not a file."
    [ -r "$image" ] || fail "You may not read $image. Name a copy with --kernel FILE."
    release=
    if [ "$(image_bytes 514 4 | tr -d '\0')" = HdrS ]; then
        offset=$(image_bytes 526 2 | od -An -tu2)
        release=$(image_bytes $((${offset:-0} + 512)) 65 | tr '\0 ' '\n' | head -n1)
    fi
    case $release in
    '' | [!0-9]* | *[!A-Za-z0-9._+~-]*)
        fail "$image is not a Linux kernel for x86-64, as /boot/vmlinuz-* are."
        ;;
    esac
}

# --- Modules. In their names, - and _ are the same.

# Each line of the index has a name, and then its file, or nothing if it is built in.
index_modules() {
    [ -d "$modules" ] || fail "$modules is not a folder, such as /lib/modules/$release."
    {
        sed 's|.*/||; s/\.ko$//; y/-/_/' "$modules/modules.builtin" 2>/dev/null || true
        (cd "$modules" && find . -name '*.ko' -o -name '*.ko.[gx]z' -o -name '*.ko.zst') | sort |
            awk -F/ '{ name = $NF; sub(/\.ko.*/, "", name); gsub(/-/, "_", name); print name, $0 }'
    } >"$scratch/index"
}

look_up() { grep -m1 -E "^$1( |\$)" "$scratch/index"; }

decompress() {
    case $1 in
    *.xz) tool=xz ;;
    *.zst) tool=zstd ;;
    *.gz) tool=gzip ;;
    *) tool= ;;
    esac
    if [ -z "$tool" ]; then
        cat "$1" || fail "Could not read $1."
    else
        has "$tool" || fail "The kernel's modules are compressed. Install the program $tool."
        "$tool" -dc <"$1" || fail "Could not decompress $1."
    fi
}

# modinfo NAME KEY. A package has no modules.dep until it is installed, so each module is asked.
modinfo() { tr '\0' '\n' <"$scratch/$1.ko" | grep -ao "$2=[ -~]*\$" | cut -d= -f2-; }

# A soft dependency names what any of several modules can give. The generic one suits every CPU.
provider() {
    wanted=$(echo "${1#crypto-}" | tr - _)
    others=$(awk -v alias="$1" '$2 == alias { print $3 }' "$modules/modules.alias" 2>/dev/null |
        tr - _)
    for candidate in "$wanted" "${wanted}_generic" $others; do
        if look_up "$candidate" >/dev/null; then
            echo "$candidate"
            return
        fi
    done
}

# add_soft NAME pre|post
add_soft() {
    for alias in $(modinfo "$1" softdep | tr ' ' '\n' |
        awk -v when="$2:" '/:$/ { is_on = $0 == when; next } is_on'); do
        name=$(provider "$alias")
        [ -z "$name" ] || add_module "$name"
    done
}

# Adds it to the load order, after all that it needs. Only its argument outlasts the recursion.
add_module() {
    [ ! -e "$scratch/$1.ko" ] || return 0
    entry=$(look_up "$1") ||
        fail "The kernel $release has no module $1 in $modules, and VMs need it. Name another" \
            "kernel with --kernel FILE --modules FOLDER."
    [ "$entry" != "$1" ] || return 0
    file=$modules/${entry#* ./}
    decompress "$file" >"$scratch/$1.ko"
    built_for=$(modinfo "$1" vermagic | cut -d' ' -f1)
    [ -n "$built_for" ] || fail "$file is not a kernel module."
    [ "$built_for" = "$release" ] ||
        fail "$file is for the kernel $built_for, but $image is $release."

    add_soft "$1" pre
    for dependency in $(modinfo "$1" depends | tr ,- ' _'); do
        add_module "$dependency"
    done
    echo "$1" >>"$scratch/order"
    add_soft "$1" post
}

# --- The folder

sums() { (cd "$1" && find release vmlinuz modules -type f | sort | xargs sha256sum); }

is_present() {
    [ "$(cat "$present/release" 2>/dev/null)" = "$(printf '%s\n' "$format" "$release")" ] &&
        [ -s "$present/sums" ] && [ "$(sums "$present" 2>/dev/null)" = "$(cat "$present/sums")" ]
}

write_folder() {
    mkdir "$new" "$new/modules"
    count=0
    while read -r name; do
        count=$((count + 1))
        cat "$scratch/$name.ko" >"$new/modules/$(printf %02d "$count")-$name.ko"
    done <"$scratch/order"
    cat "$image" >"$new/vmlinuz"
    printf '%s\n' "$format" "$release" >"$new/release"
    sums "$new" >"$new/sums"
}

prepare_kernel() {
    present=$1 new=$2 format=$3 image=$4 modules=$5
    shift 5
    scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/paddock-setup.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' HUP INT TERM

    root=
    if [ -z "$image$modules" ] && has apt-get; then
        with_fresh_lists find_packages ||
            fail "apt knows neither linux-image-cloud-amd64 nor linux-image-virtual. Run" \
                "\"sudo apt-get update\", or name a kernel with --kernel FILE."
        ! is_present || return 0
        unpack_packages
        root=$scratch/root
    elif [ -n "$modules" ]; then
        release=$(basename "$modules")
    else
        release=$(uname -r)
    fi
    [ -z "$image" ] || read_release
    [ -n "$modules" ] || find_modules "$root"
    [ -n "$image" ] || { find_image "$root" && read_release; }

    index_modules
    : >"$scratch/order"
    for need; do
        add_module "$need"
    done
    write_folder
    if is_present && [ "$(cat "$present/sums")" = "$(cat "$new/sums")" ]; then
        rm -r "$new"
    fi
}

step=$1
shift
case $step in
qemu) install_qemu "$@" ;;
kernel) prepare_kernel "$@" ;;
esac
