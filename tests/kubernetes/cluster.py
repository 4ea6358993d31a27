"""Paddock on a Node, installed as docs/kubernetes.md says, and changed only as its example asks."""

import json
import os
import re
import shutil
from contextlib import contextmanager

from harness import BUILD, REPO, eventually
from node import KEY_ID, REGISTRY, S3, SECRET
from paddock import Paddock

SERVICE = "10.96.0.100"
URL = f"http://{SERVICE}:7433"
IMAGE = f"{REGISTRY}/sandbox:latest"
RUNNER_MEMORY_MB = 3072
MAX_RUNNING = 40

CONFIG = {
    "public_url": URL,
    "preview_domain": "previews.invalid",
    "archive": "s3://paddock/cluster",
    "archive_endpoint": S3,
    "default_image": IMAGE,
    "plain_http_registries": [REGISTRY],
}

# The node is small, and has no DNS.
PATCHES = f"""
patches:
  - target: {{kind: Service, name: paddock}}
    patch: |
      - {{op: add, path: /spec/clusterIP, value: {SERVICE}}}
  - target: {{kind: StatefulSet}}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {{requests: {{cpu: 10m, memory: 64Mi}}, limits: {{memory: {RUNNER_MEMORY_MB}Mi}}}}
  - target: {{kind: Deployment}}
    patch: |
      - {{op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 10m}}
"""


def volume(number):
    """In place of one that a provisioner would make."""
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": f"volume-{number}"},
        "spec": {
            "capacity": {"storage": "100Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": f"/var/lib/volumes/volume-{number}"},
        },
    }


def is_ready(pod):
    statuses = pod["status"].get("containerStatuses", [{"ready": False}])
    return statuses[0]["ready"] and "deletionTimestamp" not in pod["metadata"]


class Cluster:
    def __init__(self, node):
        self.node = node
        self.overlay = node.folder / "manifests/example"
        self.token, self._states = None, {}
        self.env = {"PADDOCK_URL": URL, "PADDOCK_ALLOW_CLEARTEXT": "1"}

    def install(self):
        self.node.run("mkdir -p -m 777 /var/lib/volumes/volume-{0,1,2}")  # as some provisioners do
        volumes = {"apiVersion": "v1", "kind": "List", "items": [volume(n) for n in range(3)]}
        self.kubectl("apply -f -", input=json.dumps(volumes))

        ignored = shutil.ignore_patterns("private")
        shutil.copytree(REPO / "integrations/kubernetes", self.overlay.parent, ignore=ignored)
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.token = self.node.shell(f"{self.overlay}/make-secrets.sh", env=keys).strip()
        self.env["PADDOCK_TOKEN"] = self.token
        with self.editing("config.json") as config:
            config.update(CONFIG)
            config["cluster"]["max_running"] = MAX_RUNNING
        path = self.overlay / "kustomization.yaml"
        text = path.read_text().replace("registry.example.org", REGISTRY).replace("# - ", "- ")
        path.write_text(text + PATCHES)

        self.publish("0.1.0")
        self.apply()
        self.node.push(f"oci:{BUILD}/images/sandbox:latest", "sandbox")
        self.node.make_bucket("paddock")
        self.settle()

    def publish(self, tag):
        self.node.push(f"docker-archive:{BUILD}/packages/paddock-image.tar", f"paddock:{tag}")

    def apply(self):
        self.kubectl(f"apply -k {self.overlay}")

    def roll_out(self, outside=0):
        self.apply()
        self.kubectl("rollout status statefulset/paddock-runner deployment/paddock-front")
        self.settle(outside=outside)

    @contextmanager
    def editing(self, name):
        """A JSON file of the overlay."""
        content = json.loads((self.overlay / name).read_text())
        yield content
        (self.overlay / name).write_text(json.dumps(content))

    def kubectl(self, arguments, **options):
        return self.node.shell(f"kubectl -n paddock {arguments}", **options)

    def shell(self, script, **options):
        """With the admin's token, and `paddock` on the PATH."""
        return self.node.shell(script, env=self.env, **options)

    def pods(self, component):
        found = self.kubectl(f"get pods -o json -l app.kubernetes.io/component={component}")
        return {pod["metadata"]["name"]: pod for pod in json.loads(found)["items"]}

    def settle(self, runners=2, outside=0):
        """Waits for two fronts and so many runners, and for each front to reach each runner."""

        def has(component, count):
            return [is_ready(pod) for pod in self.pods(component).values()] == [True] * count

        def reaches_all(front):
            metrics = self.node.attempt(f"curl {front}:7433/metrics --oauth2-bearer {self.token}")
            found = re.findall(r"^paddock_runner_up.* (.)$", metrics.stdout, re.M)
            return found == ["1"] * (runners + outside)

        eventually(lambda: has("runner", runners), f"{runners} runners")
        eventually(lambda: has("front", 2), "2 fronts")
        for pod in self.pods("front").values():
            eventually(lambda: reaches_all(pod["status"]["podIP"]), "a front to reach each runner")
        eventually(
            lambda: self.node.attempt(f"curl -f {URL}/healthz").returncode == 0, "the Service"
        )

        claims = json.loads(self.kubectl("get pvc -o json"))["items"]
        self._states = {
            claim["metadata"]["name"].removeprefix("state-"): claim["spec"]["volumeName"]
            for claim in claims
        }

    def running(self):
        """For each runner, the sandboxes and spares that its state folder has an instance of."""
        volumes = self.node.folder / "var/lib/volumes"
        return {
            runner: set(os.listdir(volumes / volume / "instances"))
            for runner, volume in self._states.items()
        }

    def runner_of(self, box):
        (runner,) = (runner for runner, ids in self.running().items() if box.id in ids)
        return runner

    def client(self, **options):
        return Paddock(**{"url": URL, "token": self.token, **options})

    def create_on_each(self, client, runners=2, **arguments):
        """Makes sandboxes until so many runners have one, and gives one of each runner's."""
        boxes = {}
        for _ in range(MAX_RUNNING + 1):
            box = client.create(**arguments)
            boxes.setdefault(self.runner_of(box), box)
            if len(boxes) == runners:
                return boxes
        raise AssertionError(f"all went to {list(boxes)}")

    def reset(self):
        self.kubectl("scale statefulset paddock-runner --replicas=2")
        self.settle()
        with self.client() as client:
            while entries := client.call("sandbox_list").raw["sandboxes"]:
                for entry in entries:
                    client.sandbox(entry["sandbox"]).delete(force=True)

    @contextmanager
    def killed(self, pod):
        """Sends SIGKILL to a container's first process. It stays dead until the block's end."""
        field = f"get pod {pod} -o jsonpath={{.status.containerStatuses[0].containerID}}"
        before = self.kubectl(field)
        container = before.removeprefix("containerd://")
        tasks = "ctr --namespace k8s.io tasks"
        self.node.signal("kubelet", "STOP")
        try:
            self.node.run(f"{tasks} kill --signal KILL {container}")
            eventually(lambda: container not in self.node.run(f"{tasks} list -q"), "it to die")
            yield
        finally:
            self.node.signal("kubelet", "CONT")
        eventually(lambda: self.kubectl(field) != before, "a new container")
        self.settle()
