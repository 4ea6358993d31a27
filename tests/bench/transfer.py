"""
A gigabyte through file_link and back, with curl: its speed, and the memory that it adds.

Memory is the peak, over the level before, of three things together: the anonymous and shared memory
of the launcher and all below it (daemon, edge, gateway, init, keepers and the job), what init's
spool holds, and the most that the job's pipe can. The page cache is left out, as it is for any
program that writes a file, and so are the kernel's socket buffers.
"""

import hashlib
import io
import os
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from figures import judge
from subjects import Paddock, program

FILE_BYTES = 10**9
PIPE_BYTES = 512 << 10  # as in runtime/init/files/files.c
SPOOL_FD = 4  # as in runtime/init/protocol.h
SAMPLE_SECONDS = 0.05
SLOW_SECONDS = 3
TURNS = 3
TARGET_MB = 20
CURL_TIMED_OUT = 28
COUNTED = ("Pss_Anon:", "Pss_Shmem:")


def family(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for task in Path(f"/proc/{parent}/task").iterdir():
                found += map(int, (task / "children").read_text().split())
    return found


def is_init(pid: int) -> bool:
    rows = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    return any(row[0] == "NSpid:" and row[-1] == "1" for row in rows)


def memory_bytes(launcher: int) -> int:
    total = inits = 0
    for pid in family(launcher):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            rows = map(str.split, Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
            total += sum(int(row[1]) * 1024 for row in rows if row[0] in COUNTED)
            if is_init(pid):
                total += os.stat(f"/proc/{pid}/fd/{SPOOL_FD}").st_blocks * 512
                inits += 1
    if not inits:
        raise SystemExit("the sandbox's init is not among the processes that were measured")
    return total


def curl(*args: str, output: str = "/dev/null") -> list[str]:
    return [program("curl"), "--noproxy", "*", "-fs", "-o", output, *args]


def peak_bytes(launcher: int, argv: list[str], exit_code: int) -> int:
    peak = 0
    with subprocess.Popen(argv) as client:
        while client.poll() is None:
            peak = max(peak, memory_bytes(launcher))
            time.sleep(SAMPLE_SECONDS)
    if client.returncode != exit_code:
        raise SystemExit(f"curl exited with {client.returncode}, and not {exit_code}")
    return peak + PIPE_BYTES


def seconds(argv: list[str]) -> float:
    os.sync()
    start = time.perf_counter()
    subprocess.run(argv, check=True)
    return time.perf_counter() - start


def serve_plainly(listener: socket.socket, source: Path, copy: Path) -> None:
    """The least that an HTTP server can do: sendfile for a GET, and recv and write for a PUT."""
    buffer = memoryview(bytearray(1 << 20))
    with suppress(OSError):
        while True:
            with listener.accept()[0] as client:
                if client.recv(65536).startswith(b"GET"):
                    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % FILE_BYTES)
                    with source.open("rb") as file:
                        client.sendfile(file)
                    continue
                client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                with copy.open("wb", buffering=0) as out:
                    while out.tell() < FILE_BYTES and (length := client.recv_into(buffer)):
                        out.write(buffer[:length])
                client.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


def check_round_trip(url: str, source: Path) -> None:
    with subprocess.Popen(curl(url, output="-"), stdout=subprocess.PIPE) as client:
        assert isinstance(client.stdout, io.BufferedReader)
        fetched = hashlib.file_digest(client.stdout, "sha256")
    with source.open("rb") as file:
        if hashlib.file_digest(file, "sha256").digest() != fetched.digest():
            raise SystemExit("the file that came back is not the one that was sent")


def bench_transfer(folder: Path) -> None:
    folder.mkdir()
    source, copy = folder / "source", folder / "copy"
    with source.open("wb") as file:
        block = os.urandom(FILE_BYTES // 1000)
        for _ in range(1000):
            file.write(block)

    config = {"spares": 0}
    with (
        closing(Paddock(folder / "home", config)) as paddock,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        threading.Thread(target=serve_plainly, args=(listener, source, copy), daemon=True).start()
        plain = f"http://127.0.0.1:{listener.getsockname()[1]}/file"
        launcher = paddock.status()["launcher_pid"]
        # Room for the file in the page cache, as the plain server has.
        sandbox = paddock.call("sandbox_create", memory_mb=2048)["sandbox"]
        paddock.call("file_write", sandbox=sandbox, path="file", content="")
        before = memory_bytes(launcher)

        directions: dict[str, list[str]] = {"upload": ["-T", str(source)], "download": []}
        for direction, flags in directions.items():
            print(f"\nfile_link: {direction} 1 GB with curl")
            link = paddock.call("file_link", sandbox=sandbox, path="file", direction=direction)
            argv = curl(*flags, link["url"])
            slow = [*argv, "--limit-rate", "5M", "--max-time", str(SLOW_SECONDS)]
            for title, command, exit_code in (
                ("Added memory", argv, 0),
                ("The same, at 5 MB/s", slow, CURL_TIMED_OUT),
            ):
                added = peak_bytes(launcher, command, exit_code) - before
                judge(title, added / 1e6, TARGET_MB, " MB")

            turns = []
            for _ in range(TURNS):
                if flags:
                    copy.unlink(missing_ok=True)
                    paddock.run(sandbox, ["rm", "file"])
                turns.append((seconds(argv), seconds(curl(*flags, plain))))
            ours, theirs = (sorted(times)[TURNS // 2] for times in zip(*turns))
            for name, took in (("Paddock", ours), ("a plain server", theirs)):
                print(f"  {name:<28} median {FILE_BYTES / took / 1e9:6.2f} GB/s")
            print(f"  Against that: {theirs / ours:.2f}x")
        check_round_trip(link["url"], source)
        paddock.call("sandbox_delete", sandbox=sandbox)
    source.unlink()
    copy.unlink()
