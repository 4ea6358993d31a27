"""Checks the includes of the C sources against "Layers" in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOPS = ["ebpf", "runtime", "mcp-server", "integrations"]


def runtime(names: str) -> list[str]:
    return [f"runtime/{name}" for name in names.split()]


def headers(folder: str, names: str) -> list[str]:
    return [f"{folder}/{name}.h" for name in names.split()]


# Each may include only those before it.
LIBRARIES = runtime(
    "base json network seccomp sync namespace pid1 config oidc loop dialer store http websocket"
)

# A file belongs to the longest folder that it is in.
PARTS = {
    "launcher": ["ebpf", *runtime("launcher storage image")],
    "init": runtime("init"),
    "vm": runtime("vm"),
    "gateway": runtime("gateway"),
    "layers": runtime("layers"),
    "archiver": runtime("archiver"),
    "puller": runtime("puller"),
    "fetcher": runtime("fetcher"),
    "model": runtime(
        "sandbox history catalog archive trace oci template services pool code cluster"
    ),
    "daemon": ["mcp-server"],
    "rpc": ["mcp-server/rpc"],
    "edge": ["mcp-server/edge"],
    "front": ["mcp-server/front"],
    "link": ["mcp-server/link"],
    "cli": ["integrations/cli"],
    "remote": ["integrations/remote"],
} | {folder: [folder] for folder in LIBRARIES}

# What a part may include of others, beside the libraries and each protocol.h. A name that ends in
# a slash stands for all the headers in that folder.
BORROWED = {
    "launcher": ["mcp-server/edge/protocol.h", *runtime("vm/kernel.h vm/start.h")],
    "gateway": ["ebpf/egress.h"],
    "layers": runtime("init/keeper/user.h"),
    "model": [
        *headers("runtime/launcher", "traces volume_mounts"),
        *headers("runtime/layers", "change envelope"),
        *runtime("image/host_image.h init/files/tar.h puller/manifest.h"),
    ],
    "daemon": [
        "mcp-server/rpc/",
        *(folder + "/" for folder in PARTS["model"]),
    ],
    "edge": ["mcp-server/rpc/", "mcp-server/link/link.h"],
    "front": [
        "mcp-server/rpc/",
        *headers("mcp-server", "access/credentials link/link"),
        *headers("runtime/launcher", "edge listeners program"),
    ],
    "cli": [
        # To start the other programs, and to check or write what they will read.
        *headers("mcp-server", "front/start link/key"),
        *headers("runtime/launcher", "options reload"),
        *runtime("oci/build_context.h puller/credentials.h trace/format.h vm/kernel.h vm/start.h"),
        "integrations/remote/url.h",
        # To send again as the edge does.
        "mcp-server/rpc/outbox.h",
        # To pack and unpack as init does.
        *headers("runtime/init/files", "outflow pack path tar unpack"),
    ],
}

WITHOUT_JSON = ["launcher", "init", "layers"]


def part_of(path: str) -> str | None:
    holders = [
        (len(folder), part)
        for part, folders in PARTS.items()
        for folder in folders
        if path.startswith(folder + "/")
    ]
    return max(holders)[1] if holders else None


def loan_for(part: str, header: str) -> str | None:
    for name in BORROWED.get(part, []):
        if header == name or (name.endswith("/") and header.startswith(name)):
            return name
    return None


def is_protocol_for(path: str, header: str) -> bool:
    """Whether it is a protocol.h, and in no higher top folder."""
    own, other = (TOPS.index(name.split("/")[0]) for name in (path, header))
    return header.endswith("/protocol.h") and other <= own


def objection(path: str, part: str, header: str) -> str | None:
    other = part_of(header)
    if other is None:
        return "is not spelt from the top of the tree"
    if other == part:
        return None
    if part in LIBRARIES:
        is_lower = other in LIBRARIES[: LIBRARIES.index(part)]
        return None if is_lower else "is not in a library below this one"
    if other in LIBRARIES or is_protocol_for(path, header) or loan_for(part, header):
        return None
    return f"belongs to the {other}. Move what both need to a library, or add it to BORROWED"


def reach(includes: dict[str, list[str]], path: str) -> set[str]:
    found: set[str] = set()
    waiting = [path]
    while waiting:
        for header in includes.get(waiting.pop(), []):
            if header not in found:
                found.add(header)
                waiting.append(header)
    return found


def faults(includes: dict[str, list[str]]) -> Iterator[str]:
    unused = {(part, name) for part, names in BORROWED.items() for name in names}
    for path, included in includes.items():
        part = part_of(path)
        if part is None:
            yield f"{path}: its folder is in no part. Add it to PARTS or LIBRARIES."
            continue
        for header in included:
            unused.discard((part, loan_for(part, header) or ""))
            if why := objection(path, part, header):
                yield f'{path}: "{header}" {why}.'
        if part in WITHOUT_JSON and "runtime/json/json.h" in reach(includes, path):
            yield f"{path}: its includes lead to JSON, which the {part} must not parse."
    for part, name in sorted(unused):
        yield f"BORROWED: the {part} no longer includes {name}. Take it out."


def main() -> int:
    includes = {
        str(file.relative_to(ROOT)): re.findall(r'(?m)^#\s*include "(.*?)"', file.read_text())
        for top in TOPS
        for file in sorted((ROOT / top).rglob("*.[ch]"))
        if "node_modules" not in file.parts
    }
    found = list(faults(includes))
    for fault in found:
        print(fault, file=sys.stderr)
    if found:
        print("The rules are in tools/layering.py.", file=sys.stderr)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
