"""
Times Paddock beside its peers, in one run and in turn, and prints each target as met or missed.
docs/performance.md describes the method. Run it with `./dev bench`.
"""

import argparse
import multiprocessing
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from clients import bench_clients
from density import bench_density
from egress import bench_network
from front import bench_front
from growth import bench_growth
from images import bench_images
from inside import bench_inside
from previews import bench_previews
from starts import bench_create, bench_exec, bench_sustained
from state import bench_state
from subjects import BUILD, Paddock
from transfer import bench_transfer
from vms import bench_vms
from warm import bench_forecast, bench_warm
from workspace import bench_workspace

# Gets a path at which it may make a folder.
Part = Callable[[Path], None]

PARTS: dict[str, Part] = {
    "create": bench_create,
    "exec": bench_exec,
    "sustained": bench_sustained,
    "inside": bench_inside,
    "growth": bench_growth,
    "network": bench_network,
    "previews": bench_previews,
    "clients": bench_clients,
    "front": bench_front,
    "transfer": bench_transfer,
    "state": bench_state,
    "workspace": bench_workspace,
    "images": bench_images,
    "warm": bench_warm,
    "forecast": lambda _: bench_forecast(),
    "vms": bench_vms,
    "density": bench_density,
}


def describe_host(home: Path) -> None:
    with closing(Paddock(home, {"spares": 0})) as paddock:
        status = paddock.status()
    print(f"Linux {platform.release()}, {os.cpu_count()} CPUs;", end=" ")
    print(f"storage: {status['storage']}; cgroups: {status['cgroups']}")


def run(part: Part) -> bool:
    """In a process of its own, since it may enter namespaces."""
    # Not in /tmp, which may be in memory.
    with tempfile.TemporaryDirectory(prefix="paddock-bench-", dir="/var/tmp") as scratch:
        os.sync()
        process = multiprocessing.get_context("fork").Process(
            target=part, args=[Path(scratch, "part")]
        )
        process.start()
        process.join()
    return process.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument(
        "--plot", type=Path, default=BUILD / "speed.svg", help="the README's is docs/speed.svg"
    )
    parser.add_argument("--accelerator", choices=["emulation", "kvm"], default="emulation")
    options = parser.parse_args()
    parts: dict[str, Part] = {
        **PARTS,
        "create": partial(bench_create, plot=options.plot),
        "vms": partial(bench_vms, accelerator=options.accelerator),
    }

    run(describe_host)
    if failed := [name for name in options.only if not run(parts[name])]:
        sys.exit(f"These parts did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
