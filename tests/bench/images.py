"""
Pulling and unpacking an image, beside `podman pull` with its overlay driver.

Both pull from Debian's docker-registry on loopback, into an empty store on the same disk. The
image's layers are folders of this host, so their sizes are printed.
"""

import os
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

from containers import DockerRegistry, with_containers
from figures import judge
from subjects import BUILD, Paddock

LAYERS = ["/usr/bin", "/usr/include", "/usr/lib/gcc", "/usr/lib/python3"]
TURNS = 3

PUSH = """
    name=$1 image=scratch; shift
    for folder; do
        box=$(buildah from $image)
        parent=$(buildah mount $box)$(dirname $folder)
        mkdir -p $parent
        cp -a $folder $parent
        image=$(buildah commit -q --rm $box)
    done
    for kind in gzip zstd; do
        buildah push -q --tls-verify=false --compression-format $kind $image $name-$kind
    done
"""
# The first command makes the store, as the daemon has made Paddock's.
PULL = """
    podman images -q
    sync
    echo $EPOCHREALTIME
    podman pull -q --tls-verify=false $1 >/dev/null
    echo $EPOCHREALTIME
"""


def time_podman(store: Path, name: str) -> float:
    start, end = map(float, with_containers(store, PULL, name).split())
    shutil.rmtree(store)
    return end - start


def time_paddock(home: Path, registry: DockerRegistry, name: str) -> float:
    config = {"spares": 0}
    with closing(Paddock(home, config, {"images": [f"{registry.host}/*"]})) as paddock:
        argv = [str(BUILD / "paddock"), "image", "pull", name]
        env = {**paddock.env, "DOCKER_CONFIG": str(home / "no-logins")}
        os.sync()
        start = time.perf_counter()
        subprocess.run(argv, env=env, stdout=subprocess.DEVNULL, check=True)
        took = time.perf_counter() - start
        sandbox = paddock.call("sandbox_create", image=name)["sandbox"]
        for folder in LAYERS:
            if not paddock.call("file_list", sandbox=sandbox, path=folder)["entries"]:
                raise SystemExit(f"the image that was pulled lacks {folder}")
    shutil.rmtree(home)
    return took


def bench_images(folder: Path, turns: int = TURNS) -> None:
    folder.mkdir()
    files = [path for top in LAYERS for path in Path(top).rglob("*")]
    size_mb = sum(path.lstat().st_size for path in files) / 1e6
    with closing(DockerRegistry(folder / "registry")) as registry:
        with_containers(folder / "builder", PUSH, f"{registry.host}/bench", *LAYERS)
        shutil.rmtree(folder / "builder")
        for kind in ("gzip", "zstd"):
            print(f"\nPull and unpack: {len(LAYERS)} layers in {kind},", end=" ")
            print(f"with {len(files)} files of {size_mb:.0f} MB")
            name = f"{registry.host}/bench-{kind}"
            times = [
                (time_paddock(folder / "home", registry, name), time_podman(folder / "store", name))
                for _ in range(turns)
            ]
            ours, theirs = (sorted(each)[turns // 2] for each in zip(*times))
            for who, took in (("Paddock", ours), ("podman pull", theirs)):
                print(f"  {who:<28} median {took:6.2f} s")
            judge("Against podman", ours / theirs, 1.0, "x")
