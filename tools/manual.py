"""Checks that the manual's links lead somewhere, and that the tests and files it names exist."""

import fnmatch
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ("tests/", "runtime/", "mcp-server/", "integrations/", "schemas/", "tools/")
TEST_DEFINITION = r"(?:def|void) (test_\w+)"
NO_FILES = {"tools/list"}


def prose(page: Path) -> str:
    """The page without its blocks of code."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def sources() -> Iterator[tuple[str, str]]:
    """The path and the text of each file."""
    for top in SOURCE_FOLDERS:
        for folder, folders, names in os.walk(REPO / top):
            folders[:] = set(folders) - {"node_modules", "__pycache__"}
            for path in (Path(folder, name) for name in names):
                yield str(path.relative_to(REPO)), path.read_text("utf-8", errors="replace")


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https:)([^)]*)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"the link {link} leads nowhere"


def missing_names(page: Path, files: list[str], tests: set[str]) -> Iterator[str]:
    for name in re.findall(r"`([\w./*-]+)`", prose(page)):
        if re.fullmatch(r"test_\w+", name):
            if name not in tests:
                yield f"there is no test {name}"
        elif name.startswith((*SOURCE_FOLDERS, "test_")) and name not in NO_FILES:
            pattern = f"tests/*/{name}" if name.startswith("test_") else name.rstrip("/")
            if not fnmatch.filter(files, pattern) and not fnmatch.filter(files, f"{pattern}/*"):
                yield f"there is no file {name}"


def main() -> int:
    files = dict(sources())
    tests = {name for text in files.values() for name in re.findall(TEST_DEFINITION, text)}
    faults = [
        f"{page.relative_to(REPO)}: {fault}"
        for page in (REPO / "README.md", *sorted(REPO.glob("docs/*.md")))
        for fault in (*broken_links(page), *missing_names(page, list(files), tests))
    ]
    faults += [
        f"{source}: there is no page {name}"
        for source, text in files.items()
        for name in re.findall(r"\bdocs/[a-z-]+\.md", text)
        if not (REPO / name).exists()
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
