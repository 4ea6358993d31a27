"""Writes the reference pages in docs/ from schemas/. With --check, fails if one is out of date."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

REPO = Path(__file__).resolve().parent.parent
BANNER = "<!-- Written by `./dev docs` from {}. Change those, not this. -->"

# The order in which a reader meets the families of tools. Any other follows these.
FAMILIES = ["exec", "process", "file", "sandbox"]

# A member of results that so many tools have alike is described only once.
COMMON_TO = 5

TOOLS_INTRO = """\
★ marks the tools that `paddock mcp --tools core` lists.

- `sandbox` is an id or a name. Left out, it is [your default sandbox](sandboxes.md#naming-one).
- Relative paths start at `/workspace`, or at the image's `WORKDIR`.
- A result has `structuredContent` and a text block, each complete alone. With a
  [workspace](workspaces.md), it may have [further members](#with-a-workspace).
- [Errors, retries and cancelling](sandboxes.md#errors-retries-and-cancelling) are alike for all."""


def load(path: Path) -> Schema:
    schema: Schema = json.loads(path.read_text(encoding="utf-8"))
    return schema


def prose(text: str) -> str:
    """Plain text, made safe for Markdown."""
    for special in "\\*<|":
        text = text.replace(special, "\\" + special)
    return text


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def type_name(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "items" in schema:
        return f"array of {type_name(schema['items'])}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"map of {type_name(schema['additionalProperties'])}"
    name = str(schema.get("type", "any"))
    if "minimum" in schema and "maximum" in schema:
        return f"{name}, {schema['minimum']:,} to {schema['maximum']:,}"
    if "minimum" in schema:
        return f"{name}, {schema['minimum']:,} or more"
    return name


def meaning(schema: Schema) -> str:
    sentences = [prose(schema.get("description", "")).rstrip(".")]
    if "x-expected" in schema and "pattern" in schema:
        sentences.append(f"Made of {prose(schema['x-expected'])}")
    if schema.get("default", {}) != {} and "Default" not in sentences[0]:
        sentences.append(f"Default `{json.dumps(schema['default'])}`")
    return ". ".join(filter(None, sentences))


def key_rows(schema: Schema, required_mark: str, prefix: str = "") -> Iterator[list[str]]:
    """One row for each key of an object, and for each key of the objects within it."""
    for key, value in schema.get("properties", {}).items():
        mark = required_mark if key in schema.get("required", []) else ""
        yield [f"`{prefix}{key}`{mark}", type_name(value), meaning(value)]
        yield from key_rows(value, required_mark, f"{prefix}{key}.")
        yield from key_rows(value.get("items", {}), required_mark, f"{prefix}{key}[].")
        if isinstance(member := value.get("additionalProperties"), dict):
            yield from key_rows(member, required_mark, f"{prefix}{key}.NAME.")


def tool_order(tool: Schema) -> tuple[int, str]:
    family = tool["name"].split("_")[0]
    return (FAMILIES.index(family) if family in FAMILIES else len(FAMILIES), tool["name"])


def result_table(tool: Schema, common: list[list[str]]) -> str:
    """Inner members that have no description are named in the row of the one around them."""
    rows: dict[str, list[str]] = {}
    inner: dict[str, list[str]] = {}
    shared = []
    for row in key_rows(tool["outputSchema"], ""):
        path, kind, description = row[0].strip("`"), row[1], row[2]
        outer, _, name = path.rpartition(".")
        if row in common:
            shared += [] if outer else [row[0]]
        elif outer and not description and "object" not in kind:
            inner.setdefault(outer.removesuffix("[]"), []).append(f"`{name}` ({kind})")
        else:
            rows[path] = row
    for path, members in inner.items():
        rows[path][2] = ". ".join(filter(None, [rows[path][2], "Has " + ", ".join(members)]))
    last = [[", ".join(shared), "", "[Common](#common-results)"]] if shared else []
    return table(["Result", "Type", "Meaning"], [*rows.values(), *last])


def common_results(tools: list[Schema]) -> list[list[str]]:
    rows = Counter(tuple(row) for tool in tools for row in key_rows(tool["outputSchema"], ""))
    return [list(row) for row, count in rows.items() if count >= COMMON_TO]


def tools_page() -> Iterator[str]:
    tools = sorted(map(load, REPO.glob("schemas/tools/*.json")), key=tool_order)
    yield "# Tools"
    yield BANNER.format("schemas/tools/ and tools/reference.py")
    index = [
        [
            f"[`{tool['name']}`](#{tool['name']})" + (" ★" if tool.get("x-core") else ""),
            tool["title"],
        ]
        for tool in tools
    ]
    yield table(["Tool", "Does"], index)
    yield TOOLS_INTRO
    common = common_results(tools)
    yield "## Common results"
    yield table(["Result", "Type", "Meaning"], common)
    for tool in tools:
        yield f"## {tool['name']}"
        yield prose(tool["description"])
        if arguments := list(key_rows(tool["inputSchema"], " (required)")):
            yield table(["Argument", "Type", "Meaning"], arguments)
        yield result_table(tool, common)
    workspace = load(REPO / "schemas" / "workspace.json")
    yield f"## {workspace['title']}"
    yield prose(workspace["description"])
    yield table(["Result", "Type", "Meaning"], list(key_rows(workspace, "")))


def config_page() -> Iterator[str]:
    yield "# Configuration reference"
    yield BANNER.format("the files in schemas/")
    for name in ("config", "policy", "template", "tokens", "secrets"):
        schema = load(REPO / "schemas" / f"{name}.json")
        yield f"## {schema['title']}"
        yield prose(schema["description"]) + " An unknown key is an error."
        yield table(["Key", "Type", "Meaning"], list(key_rows(schema, " (required)")))


PAGES = {"docs/tools.md": tools_page, "docs/config-reference.md": config_page}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    check = parser.parse_args().check

    status = 0
    for name, blocks in PAGES.items():
        path = REPO / name
        content = ("\n\n".join(blocks()) + "\n").encode()
        if not check:
            path.write_bytes(content)
        elif not path.exists() or path.read_bytes() != content:
            print(f"{name} is out of date. Run: ./dev docs", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
