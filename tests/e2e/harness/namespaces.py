"""
A program that makes and holds the World's two networks, which have no link to the real host's.

It starts in new network and mount namespaces, which become those of the made-up "host". A second
network, the "internet", is behind that one's default route. Both get listening sockets, which go
to the tests through standard input. It ends when that closes.

Usage: namespaces.py PLAN, which is JSON: see World.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def add(device, addresses):
    return [f"address add {a} dev {device}" + (" nodad" if ":" in a else "") for a in addresses]


def listen(ports):
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True}
    return [socket.create_server(("::", port), backlog=4096, **both) for port in ports]


def main():
    plan = json.loads(sys.argv[1])
    for kind, outer in plan["outer_namespaces"].items():
        assert os.readlink(f"/proc/self/ns/{kind}") != outer, f"not in a new {kind} namespace"
    for target, source in plan["binds"].items():
        if os.path.exists(target):
            subprocess.run(["mount", "--bind", source, target], check=True)

    host = os.open("/proc/self/ns/net", os.O_RDONLY)
    check(libc.unshare(CLONE_NEWNET))
    ip(
        f"link add wan type veth peer name eth0 netns /proc/{os.getpid()}/fd/{host}",
        "link set lo up",
        "link set wan up",
        *add("wan", plan["router"]),
        *add("lo", plan["remote"]),
    )
    resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    resolver.bind((plan["resolver"], 53))
    sockets = [resolver, *listen(plan["ports"])]

    check(libc.setns(host, CLONE_NEWNET))
    ip(
        "link set lo up",
        "link set eth0 up",
        *add("eth0", plan["own"]),
        *(f"route add default via {router.partition('/')[0]}" for router in plan["router"]),
    )
    sockets += listen(plan["ports"])

    channel = socket.socket(fileno=0)
    socket.send_fds(channel, [b"."], [each.fileno() for each in sockets])
    channel.recv(1)


if __name__ == "__main__":
    main()
