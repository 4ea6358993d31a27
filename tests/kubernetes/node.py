"""Real Kubernetes with one node, an S3 server and an image registry, all inside isolate.py's."""

import ctypes
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, HANG_SECONDS, eventually
from isolate import IS_V2

HERE = Path(__file__).parent
CLONE_NEWNET = 0x40000000
SCOPE = ["systemd-run", "--scope", "--quiet", "--property=Delegate=yes"]

ADDRESS = "10.0.0.1"
REGISTRY = f"{ADDRESS}:5000"
S3 = f"http://{ADDRESS}:8333"
KEY_ID, SECRET = "paddock-test", "not/a+real:secret"
PODS = "10.244.0.0/24"

# They run in the node's folder.
SERVICES = {
    "weed": f"""weed server -master.telemetry=false -ip={ADDRESS} -dir=s3 -volume.max=32
        -master.volumeSizeLimitMB=256 -volume.minFreeSpace=0 -filer.localSocket=/run/filer.sock
        -s3 -s3.config=s3.json -s3.localSocket=/run/s3.sock -s3.port.iceberg=0""",
    "etcd": "etcd --data-dir=/run/etcd",
    "kube-apiserver": f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379
        --advertise-address={ADDRESS} --service-cluster-ip-range=10.96.0.0/24
        --authorization-mode=Node,RBAC --allow-privileged --client-ca-file=pki/ca.crt
        --tls-cert-file=pki/kube-apiserver.crt --tls-private-key-file=pki/kube-apiserver.key
        --kubelet-client-certificate=pki/kube-apiserver.crt
        --kubelet-client-key=pki/kube-apiserver.key --kubelet-preferred-address-types=InternalIP
        --service-account-issuer=https://kubernetes.default.svc
        --service-account-key-file=pki/accounts.key
        --service-account-signing-key-file=pki/accounts.key""",
    "containerd": "containerd --config=containerd.toml",
    "registry": "env OTEL_TRACES_EXPORTER=none docker-registry serve registry.json",
    "kube-controller-manager": """kube-controller-manager --leader-elect=false --secure-port=0
        --kubeconfig=pki/kube-controller-manager.conf --use-service-account-credentials
        --root-ca-file=pki/ca.crt --service-account-private-key-file=pki/accounts.key
        --flex-volume-plugin-dir=/var/lib/plugins --pvclaimbinder-sync-period=1s
        --horizontal-pod-autoscaler-sync-period=2s
        --kube-api-qps=200 --kube-api-burst=400 --node-monitor-grace-period=10m""",
    "kube-scheduler": """kube-scheduler --leader-elect=false --secure-port=0
        --kubeconfig=pki/kube-scheduler.conf""",
    "kubelet": f"kubelet --config=kubelet.json --kubeconfig=pki/kubelet.conf --node-ip={ADDRESS}",
    "kube-proxy": f"""kube-proxy --kubeconfig=pki/kube-proxy.conf --proxy-mode=nftables
        --cluster-cidr={PODS} --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0
        --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0""",
}

CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
registry.mirrors."{1}".endpoint = ["http://{1}"]
cni = {{ bin_dir = "{0}/build/containernetworking-plugins/usr/lib/cni", conf_dir = "{0}/cni" }}
"""

FILES = {
    "kubelet.json": {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {
            "KubeletInUserNamespace": True,
            "ReduceDefaultCrashLoopBackOffDecay": True,
        },
        "authentication": {"x509": {"clientCAFile": "pki/ca.crt"}},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "syncFrequency": "2s",  # how soon a changed Secret reaches a pod
        "volumePluginDir": "/var/lib/plugins",
    },
    "cni/pods.conflist": {
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [
            {
                "type": "ptp",
                "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]},
            }
        ],
    },
    "registry.json": {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}},
        "http": {"addr": REGISTRY},
    },
    "s3.json": {
        "identities": [
            {
                "name": "paddock",
                "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
                "actions": ["Admin", "Read", "Write", "List"],
            }
        ]
    },
}

libc = ctypes.CDLL(None, use_errno=True)


def enter_network(namespace):
    if libc.setns(namespace.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Node:
    """Until close(), the thread that made it, and all that this starts, are in its network."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="paddock-kubernetes-"))
        self.env = {
            "PATH": f"{BUILD}/kubernetes-env/bin:{BUILD}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.folder),
            "KUBECONFIG": str(self.folder / "pki/admin.conf"),
        }
        self._own_network = open("/proc/thread-self/ns/net")
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._holder = subprocess.Popen(
                [
                    *(SCOPE if IS_V2 else []),
                    sys.executable,
                    HERE / "isolate.py",
                    self.folder,
                    BUILD,
                ],
                stdin=theirs,
                stdout=theirs,
                start_new_session=True,
            )
        self._socket.settimeout(HANG_SECONDS)

    def boot(self, *images):
        """`images` are archives below BUILD, which the node then has."""
        pid = int(self._receive(b"\n"))
        self.run("mkdir cni s3")
        with open(f"/proc/{pid}/ns/net") as network:
            enter_network(network)
        assert [name for _, name in socket.if_nameindex()] == ["lo", "nowhere"]

        (self.folder / "containerd.toml").write_text(CONTAINERD.format(self.folder, REGISTRY))
        for name, content in FILES.items():
            (self.folder / name).write_text(json.dumps(content))
        self.start("weed", "etcd", "kube-apiserver", "containerd", "registry")
        for image in images:
            self.run(f"ctr --namespace k8s.io images import build/{image}")
        self.await_api()
        self.start("kubelet", "kube-controller-manager", "kube-scheduler", "kube-proxy")

    def await_api(self):
        eventually(lambda: self.attempt("kubectl get --raw /readyz").stdout == "ok", "the API")

    def push(self, source, name):
        """Puts an image into the registry."""
        options = "--dest-tls-verify=false --dest-no-creds --src-no-creds --preserve-digests"
        self.shell(f"skopeo --insecure-policy copy {options} {source} docker://{REGISTRY}/{name}")

    def make_bucket(self, name):
        """SeaweedFS takes a bucket and small objects some seconds before it takes larger ones."""
        put = f"curl -sf --max-time 30 --aws-sigv4 aws:amz:us-east-1:s3 --user {KEY_ID}:{SECRET}"
        put += " --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --request PUT"
        for rest in (f"{S3}/{name}", f"--data-binary @/bin/ls {S3}/{name}/probe"):
            eventually(lambda: self.attempt(f"{put} {rest}").returncode == 0, "the bucket")

    def start(self, *services):
        for name in services:
            command = shlex.join(SERVICES[name].split())
            self.run(f"{command} &>>logs/{name} & echo $! >/run/{name}.pid")

    def signal(self, service, name):
        self.run(f"kill -{name} $(</run/{service}.pid)")

    def run(self, script):
        """The output of a bash script that must succeed, as the node's root."""
        self._socket.sendall(script.encode() + b"\0")
        code, _, output = self._receive(b"\0").partition(" ")
        assert code == "0", f"{script}\n{output}"
        return output

    def attempt(self, script, env=None, **options):
        """Runs a bash script as the cluster's user does, from outside the node."""
        return subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            **{"cwd": self.folder, "input": "", "timeout": HANG_SECONDS, **options},
            env={**self.env, **(env or {})},
            capture_output=True,
            text=True,
        )

    def shell(self, script, **options):
        done = self.attempt(script, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def logs(self):
        """The last lines of each service and container."""
        script = "tail -n 12 logs/*; tail -n 40 var/log/pods/*/*/*.log"
        return self.attempt(f"{{ {script}; }} | cut -c -400").stdout

    def close(self):
        enter_network(self._own_network)
        self._own_network.close()
        self._socket.close()
        assert self._holder.wait(HANG_SECONDS) == 0

    def _receive(self, end):
        message = b""
        while not message.endswith(end):
            more = self._socket.recv(65536)
            assert more, "the node has ended"
            message += more
        return message[:-1].decode(errors="replace")
