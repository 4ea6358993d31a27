"""Bundles, as docs/snapshots.md describes them, made without Paddock."""

import hashlib
import io
import json
import struct
import tarfile

MANIFEST, HASH = 0x184D2A5D, 0x184D2A5E
DESCRIPTION = {"kind": "snapshot", "name": "made", "env": {}}


def member(name, type=tarfile.REGTYPE, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode = type, len(data), 0o755
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def zstd_frame(data):
    """One that only stores."""
    pieces = [data[at : at + 65536] for at in range(0, len(data), 65536)]
    blocks = [(len(piece) << 3).to_bytes(3, "little") + piece for piece in pieces]
    return b"\x28\xb5\x2f\xfd\x00\x38" + b"".join(blocks) + b"\x01\x00\x00"


def bundle(*members, version=1, **description):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for info, data in members:
            tar.addfile(info, io.BytesIO(data))
    manifest = {"version": version, "image": "host-" + "0" * 16}
    text = json.dumps({**manifest, "description": {**DESCRIPTION, **description}}).encode()
    body = struct.pack("<II", MANIFEST, len(text)) + text + zstd_frame(layer.getvalue())
    body += struct.pack("<II", HASH, 32)
    return body + hashlib.sha256(body).digest()
