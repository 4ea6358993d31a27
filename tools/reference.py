"""Writes the reference pages in docs/ from schemas/. With --check, fails if one is out of date."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

REPO = Path(__file__).resolve().parent.parent
BANNER = "<!-- Written by `./dev docs` from {}. Change those, not this. -->"

# The order in which a reader meets the families of tools. Any other follows these.
FAMILIES = ["exec", "process", "file", "sandbox"]

TOOLS_INTRO = """\
★ marks the tools that `paddock mcp --tools core` lists.

- `sandbox` is an id or a name. Left out, it is your default sandbox, which is made on first use.
  Once a connection has called `sandbox_create`, leaving it out is an error that lists the choices.
- Relative paths start at `/workspace`, or at the image's `WORKDIR`.
- With a [workspace](workspaces.md), results may have [further members](#with-a-workspace).
- A result has `structuredContent` and a text block, each complete alone. A command's non-zero exit
  is a result, not a failure.
- A failure has `isError`, a text, and a code in `_meta["paddock/error"].code`: `invalid_argument`,
  `not_found`, `conflict`, `denied`, `limit`, `unsupported`, `unavailable` or `internal`.
- A changing call that is repeated with the same `_meta["paddock/request_key"]` does nothing again.
- Cancelling an `exec` kills its command. Losing the connection doesn't."""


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
    if "x-expected" in schema:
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
    for tool in tools:
        yield f"## {tool['name']}"
        yield prose(tool["description"])
        arguments = key_rows(tool["inputSchema"], " (required)")
        yield table(["Argument", "Type", "Meaning"], list(arguments))
        yield table(["Result", "Type", "Meaning"], list(key_rows(tool["outputSchema"], "")))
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
