"""A cluster in place of the shared instance, so that tests of one machine run through a front."""

import subprocess

from .cluster import Cluster
from .fronts import ask
from .instance import Instance


class Fronted(Instance):
    """A machine with no daemon of its own, whose `paddock` is the operator's client of a front."""

    def __init__(self, mode):
        self.cluster = Cluster(mode, 2, 1)
        super().__init__(mode)
        self.env.update(self.cluster.front.cli_env("admin"))

    def run(self, *args, **options):
        """A cluster's tokens come from a file."""
        if args[:2] != ("token", "create") or {"--sandbox", "--expires"} & set(args):
            return super().run(*args, **options)
        members = {"admin": "--admin" in args}
        if "--policy" in args:
            members["policy"] = args[args.index("--policy") + 1]
        token = self.cluster.add_token(args[2], **members)
        for runner in self.cluster.runners:
            assert runner.run("policy", "reload").returncode == 0
        return subprocess.CompletedProcess(args, 0, f"{token}\n", "")

    def status(self):
        front = self.cluster.front
        status = ask(front, front.token("admin"), {"open": "status"})
        return {**status, "listen": f"127.0.0.1:{front.port}"}

    def log(self):
        return "".join(f"{name}:\n{text}" for name, text in self.cluster.logs())

    def close(self):
        self.env = {key: value for key, value in self.env.items() if key != "PADDOCK_URL"}
        super().close()
        self.cluster.close()
