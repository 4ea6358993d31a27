"""All that Paddock holds on the host, whichever of its launchers made it."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import lmdb
from harness.host import all_pids, proc_status, proc_text
from harness.leaks import Census, below, descriptors

PROGRAMS = ["launcher", "daemon", "gateway", "edge"]
# The store's own notes, the results of calls, which stay for a day, and the pool's forecasts.
LASTING_TABLES = {"meta", "requests", "images"}


def count_records(store):
    with lmdb.open(str(store), readonly=True, lock=False, max_dbs=64) as environment:
        with environment.begin() as transaction:
            names = [name for name, _ in transaction.cursor()]
        tables = {name.decode(): environment.open_db(name, create=False) for name in names}
        with environment.begin() as transaction:
            return {name: transaction.stat(table)["entries"] for name, table in tables.items()}


def count_lines(*argv):
    return len(subprocess.check_output(argv).splitlines())


class Holdings(Census):
    """
    For a pid and a network namespace that hold nothing else. The daemon frees the quota groups of
    btrfs every ten seconds, so counting them takes `patience`.
    """

    def __init__(self, instance, patience):
        super().__init__(instance)
        self.edge = instance.pid("edge")
        self.patience = patience

    def take(self):
        counts = super().take()
        counts.update(
            {f"{name} records": n for name, n in count_records(self.home / "store").items()}
        )
        for name in LASTING_TABLES:
            del counts[f"{name} records"]
        backing_files = Path("/sys/block").glob("loop*/loop/backing_file")
        counts.update(
            edge_descriptors=descriptors(self.edge),
            worker_descriptors=sum(map(descriptors, self.workers())),
            unix_sockets=proc_text("self", "net/unix").count("\n"),
            other_files=sum(below(self.home / name) for name in ("steering", "stage", "gateway")),
            archives=sum(path.is_file() for path in self.home.glob("archives/**/*")),
            loop_devices=sum(str(self.home) in read_or_nothing(file) for file in backing_files),
        )
        counts["processes"] = len(all_pids())
        if self.pool.exists():
            counts["subvolumes"] = count_lines("btrfs", "subvolume", "list", self.pool)
            if self.patience:
                counts["quota_groups"] = count_lines("btrfs", "qgroup", "show", self.pool)
            else:
                counts["files"] -= below(self.pool / "removed")
        return counts

    def wait_within(self, baseline):
        try:
            super().wait_within(baseline)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.describe()}") from None

    def describe(self):
        """The processes, and what the programs have open."""
        lines = [subprocess.check_output(["ps", "-eo", "pid,ppid,stat,comm"], text=True)]
        for name in PROGRAMS:
            links = Path(f"/proc/{getattr(self, name)}/fd").iterdir()
            lines.append(f"The {name} has {' '.join(map(os.readlink, links))}")
        return "\n".join(lines).replace(f"{self.home}/", "")

    def workers(self):
        return [pid for pid in all_pids() if proc_text(pid, "comm") == "paddock-worker\n"]

    def memory_kb(self):
        pids = {name: [getattr(self, name)] for name in PROGRAMS}
        pids["workers"] = self.workers()
        return Counter(
            {name: sum(int(proc_status(pid)["RssAnon"][0]) for pid in pids[name]) for name in pids}
        )


def read_or_nothing(path):
    """Other programs' loop devices come and go."""
    try:
        return path.read_text()
    except OSError:
        return ""


def find_crashes(log):
    """Deaths other than by SIGKILL, or of a daemon that has lost a worker to that."""
    return re.findall(r".*\(wait status (?!0x9\)|0x100\)).*", log)
