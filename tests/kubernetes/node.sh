# shellcheck shell=bash
# The first process of the test's Kubernetes node: see isolate.py. It makes the node's mounts,
# network and certificates in the working folder. Then it runs each script that comes on standard
# input, and answers with the exit code, a space and the output. Each message ends with a NUL.
set -euo pipefail

ADDRESS=10.0.0.1

assert_isolated() {
    ((BASHPID == 1))
    [[ $(stat -c %u /proc/version) != 0 ]] # the host's root is nobody here
    [[ $(ip -brief link | cut -d' ' -f1) == lo ]]
}

# Privileged containers get all of the node's devices, so it has none but these.
mount_devices() {
    local name
    mkdir dev
    mount -t tmpfs -o mode=755 none dev
    for name in null zero full random urandom tty; do
        touch "dev/$name"
        mount --bind "/dev/$name" "dev/$name"
    done
    mkdir dev/{pts,shm}
    mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
    ln -s pts/ptmx /proc/self/fd dev/
    mount --rbind dev /dev
}

# Each hierarchy again, from the cgroup that was made for the node.
mount_cgroups() {
    local controllers folder
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
        mount -t sysfs none /sys
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        return
    fi
    mount -t sysfs none /sys
    mount -t tmpfs -o mode=755 none /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        folder=/sys/fs/cgroup/${controllers#name=}
        if [[ $controllers ]]; then
            mkdir "$folder"
            mount -t cgroup -o "$controllers" cgroup "$folder"
        else
            mkdir "$folder/unified"
            mount -t cgroup2 cgroup2 "$folder/unified"
        fi
    done </proc/self/cgroup
}

mount_folders() {
    mkdir -p var/{lib,log,tmp} logs
    mount --bind var /var
    mount -t tmpfs -o mode=755 none /run
    ln -s /run /var/run
    mount --make-rshared /
}

# The default route leads nowhere. Without one, no packet for a Service reaches kube-proxy's rules.
make_network() {
    hostname node
    ip link set lo up
    ip link add nowhere up type bridge
    ip address add "$ADDRESS/24" dev nowhere
    ip route add default dev nowhere
    echo 1 >/proc/sys/net/ipv4/ip_forward
}

# make_certificate NAME SUBJECT [OPTION...]
make_certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "$2" \
        -keyout "pki/$1.key" -out "pki/$1.crt" "${@:3}" 2>/dev/null
}

# make_user NAME SUBJECT: its certificate, and its kubeconfig.
make_user() {
    make_certificate "$1" "$2" -CA pki/ca.crt -CAkey pki/ca.key -addext basicConstraints=CA:FALSE \
        -addext "subjectAltName=IP:$ADDRESS,IP:10.96.0.1"
    cat >"pki/$1.conf" <<END
clusters: [{name: test, cluster: {server: "https://$ADDRESS:6443", certificate-authority: ca.crt}}]
users: [{name: test, user: {client-certificate: $1.crt, client-key: $1.key}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
END
}

make_users() {
    mkdir pki
    make_certificate ca /CN=ca
    make_user admin /O=system:masters/CN=admin
    make_user kube-apiserver /O=system:masters/CN=kube-apiserver
    make_user kubelet /O=system:nodes/CN=system:node:node
    make_user kube-controller-manager /CN=system:kube-controller-manager
    make_user kube-scheduler /CN=system:kube-scheduler
    make_user kube-proxy /CN=system:kube-proxy
    openssl ecparam -name prime256v1 -genkey -noout -out pki/accounts.key
}

assert_isolated
mount_devices
mount_cgroups
mount_folders
make_network
make_users
for folder in {kubernetes-env,s3-env,containerd/usr,docker-registry/usr}/bin runc/usr/sbin; do
    PATH=$PWD/build/$folder:$PATH
done

while IFS= read -rd '' script; do
    code=0
    bash -euc "$script" </dev/null &>output || code=$?
    printf '%s %s\0' "$code" "$(<output)"
done
