"""On btrfs a diff looks only where the filesystem says. In a large tree, it must miss nothing."""

import json
import random

import pytest

FILES = 2000
ROUNDS = 12

MAKE = f"""
import os
for n in range({FILES}):
    os.makedirs(f"{{n // 200}}/{{n // 5}}", exist_ok=True)
    open(f"{{n // 200}}/{{n // 5}}/{{n}}", "w").write(str(n))
for n in range(0, {FILES}, 4):
    os.link(f"{{n // 200}}/{{n // 5}}/{{n}}", f"{{9 - n // 200}}/{{399 - n // 5}}/link{{n}}")
"""
# Makes a change or two, and prints what each file then is.
CHANGE = """
import json, os, random, sys
def walk():
    return sorted(f"{top}/{name}" for top, _, names in os.walk("/workspace") for name in names)
rng = random.Random(sys.argv[1])
for _ in range(rng.randint(1, 2)):
    path, other = rng.sample(walk(), 2)
    kind = rng.randrange(7)
    if kind <= 1:
        before = os.stat(path)
        with open(path, "r+") as file:
            file.write(rng.choice("abcdef"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif kind == 2:
        os.chmod(path, os.stat(path).st_mode ^ 0o100)
    elif kind == 3:
        os.unlink(path)
    elif kind == 4:
        os.rename(path, other)
    elif kind == 5:
        os.setxattr(path, "user.mark" + sys.argv[1], b"")
    else:
        os.rename(os.path.dirname(path), "/workspace/moved" + str(rng.random()))
state = {p: [open(p).read(), os.stat(p).st_mode, sorted(os.listxattr(p))] for p in walk()}
print(json.dumps(state))
"""


@pytest.mark.modes("system")
@pytest.mark.parametrize("seed", [1, 2])
def test_any_two_steps_differ_in_what_the_diff_lists(sandbox, seed):
    rng = random.Random(seed)
    sandbox.call("exec", argv=["python3", "-c", MAKE])
    states = {}
    for number in range(ROUNDS):
        if states and rng.random() < 0.3:
            sandbox.call("sandbox_rollback", step=rng.choice(list(states)))
        argv = ["python3", "-c", CHANGE, f"{seed}.{number}"]
        result = sandbox.call("exec", argv=argv, max_bytes=1_000_000)
        now = json.loads(result["stdout"])

        for step in rng.sample(list(states), min(len(states), 2)):
            then = states[step]
            listed = {each["path"] for each in sandbox.call("sandbox_diff", since=step)["changes"]}
            files = then.keys() | now.keys()
            assert listed & files == {path for path in files if then.get(path) != now.get(path)}
        states[result["step"]] = now
