"""Runs in the guest, as a service: takes shell scripts on the second serial port, one a line."""

import json
import os
import subprocess
import tempfile
import tty


def run(script):
    # Files rather than pipes, which a process left in the background would hold open.
    with tempfile.TemporaryFile("w+", errors="replace") as stdout:
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            argv = ["bash", "-ec", script]
            code = subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
            stdout.seek(0)
            stderr.seek(0)
            return {"code": code, "stdout": stdout.read(), "stderr": stderr.read()}


def main():
    port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
    tty.setraw(port)
    with open(port) as requests, open(port, "w", closefd=False) as replies:
        print(json.dumps("ready"), file=replies, flush=True)
        for line in requests:
            print(json.dumps(run(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
