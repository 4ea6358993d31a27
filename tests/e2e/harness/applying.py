"""What the tests of diff, apply and undo share."""

from .sandbox import Sandbox

LINES = "".join(f"line {number}\n" for number in range(1, 31))
FILES = {
    ".gitignore": ".env\nbuild/\n",
    "README": "Read me\n",
    "src/main.js": LINES,
    "src/lib/only.js": "only\n",
}


def start(project, *flags):
    """A Sandbox on the project, which gets FILES as a commit, and a .env."""
    project.commit(FILES)
    project.write(".env", "SECRET=1\n")
    return Sandbox.create(project.connect(*flags))


def listing(output):
    """{label: [path, ...]} from the lines that apply prints."""
    found = {}
    for line in output.splitlines():
        label = line[:10].strip()
        if label in ("added", "modified", "deleted", "conflict", "held", "skipped", "failed"):
            found.setdefault(label, []).append(line[10:].split(": ")[0])
    return found


def apply(project, *args, code=0, **options):
    """The listing of a `paddock apply` that must end with that code."""
    done = project.run("apply", *args, **options)
    assert done.returncode == code, (done.stdout, done.stderr)
    return listing(done.stdout)


def leftovers(project):
    return list(project.path.rglob("*.paddock-*"))
