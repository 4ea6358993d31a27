"""What an instance takes on the host."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from .host import descendants, eventually, proc_text


def below(folder):
    return sum(len(folders) + len(files) for _, folders, files in os.walk(folder))


def cgroup_roots(pid):
    """Paddock's own cgroup in each hierarchy, given one of its processes."""
    names = set(re.findall(r"/(paddock-[0-9a-f]+)\b", proc_text(pid, "cgroup")))
    found = []
    for parent, folders, _ in os.walk("/sys/fs/cgroup"):
        found += [Path(parent, name) for name in names.intersection(folders)]
        folders[:] = [name for name in folders if not name.startswith("paddock-") or "test" in name]
    return found


def descriptors(pid):
    """Where even its owner may not list them, the size of the folder is their number."""
    folder = f"/proc/{pid}/fd"
    return len(os.listdir(folder)) if os.access(folder, os.R_OK) else os.stat(folder).st_size


class Census:
    """Counts all that a sandbox takes on the host."""

    def __init__(self, instance):
        status = instance.status()
        self.home = instance.home
        self.launcher, self.daemon = status["launcher_pid"], status["daemon_pid"]
        self.gateway = status["gateway_pid"]
        self.cgroups = cgroup_roots(self.launcher)
        assert self.cgroups or status["cgroups"] == "none"
        # The btrfs pool is mounted only where the launcher sees it.
        seen_by_launcher = Path(f"/proc/{self.launcher}/root{self.home}")
        self.state = seen_by_launcher if os.access(seen_by_launcher, os.R_OK) else self.home
        self.pool = self.state / "storage/pool"

    def take(self):
        return Counter(
            processes=len(descendants(self.launcher)),
            host_mounts=proc_text("self", "mountinfo").count(str(self.home)),
            launcher_mounts=proc_text(self.launcher, "mountinfo").count(str(self.home)),
            cgroups=sum(1 for root in self.cgroups for _ in os.walk(root)),
            launcher_descriptors=descriptors(self.launcher),
            daemon_descriptors=descriptors(self.daemon),
            gateway_descriptors=descriptors(self.gateway),
            files=below(self.state / "storage") + below(self.state / "instances"),
        )

    def wait_within(self, baseline):
        """Clean-up may lag behind the reply."""

        def is_clean():
            # btrfs frees a subvolume only after commits, which by default are 30 s apart.
            if self.pool.exists():
                subprocess.run(["btrfs", "filesystem", "sync", self.pool], check=True)
            return self.take() <= baseline

        try:
            eventually(is_clean)
        except AssertionError:
            raise AssertionError(f"left behind: {dict(self.take() - baseline)}") from None
