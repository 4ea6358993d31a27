"""What programs rely on: tools, files' schemas, commands with their flags, and HTTP routes."""

import json
import re

from harness import REPO, TOOLS, Edge

# These tell people something, and no program.
WORDS = {"title", "description", "x-expected", "x-mistaken-for", "x-elsewhere"}
FILES_TAKEN = ["config", "policy", "template", "tokens", "secrets"]
OBJECTS_GIVEN = ["trace", "workspace"]

# Those that /v1/openapi.json leaves out.
ROUTES = [
    "GET /",
    "GET /healthz",
    "GET /metrics",
    "GET /console",
    "GET /console/",
    "GET /files/pdl_0",
    "GET /v1/openapi.json",
    "GET /v1/stream",
    "GET /.well-known/oauth-protected-resource",
    "GET /.well-known/oauth-protected-resource/mcp",
    *(f"{method} {path}" for method in ("GET", "POST", "DELETE") for path in ("/mcp", "/mcp/")),
]


def bare(schema):
    """`schema` without its WORDS."""
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in WORDS}
    for key in kept.keys() & {"items", "additionalProperties", "propertyNames"}:
        kept[key] = bare(kept[key])
    if "properties" in kept:
        kept["properties"] = {name: bare(each) for name, each in kept["properties"].items()}
    return kept


def schemas_named(names):
    return {name: bare(json.loads((REPO / f"schemas/{name}.json").read_text())) for name in names}


def rows_under(heading, text):
    """The rows of that part of a help, each on one line."""
    part = re.search(rf"^{heading}:\n(.*?)(\n\n|\Z)", text, re.M | re.S)
    return re.sub(r"\n {7,}", "  ", part[1]).splitlines() if part else []


def other_names(text):
    found = re.search(r"Also: +([a-z, -]+)", text)
    return found[1].replace(",", " ").split() if found else []


def read_help(text):
    """The command's other names, and the words that it takes. A flag with a value ends in "="."""
    words = []
    for row in rows_under("Actions", text):
        words += [row.split()[0], *other_names(row)]
    for row in rows_under("Flags", text):
        *names, value = re.match(r" +(?:(-\w), )?(--[\w-]+)( \S)?", row).groups()
        words += [name + ("=" if value else "") for name in names if name]
    return other_names(text.split("\n\n")[1].replace("\n", " ")), sorted(words)


def describe_commands(instance):
    commands = {}
    for name in re.findall(r"^  ([a-z-]+) ", instance.run("--help").stdout, re.M):
        aliases, words = read_help(instance.run(name, "--help").stdout)
        commands.update(dict.fromkeys([name, *aliases], words))
    return commands


def describe_routes(instance):
    """How each answers without a token and with one, and the parameters that it takes."""
    edge = Edge(instance)
    token = edge.token("reader")
    routes = {}
    for route in ROUTES:
        answers = [edge.request(*route.split(), token=each) for each in (None, token)]
        # Any other path is not found either, but in other words.
        statuses = ["nothing" if "Nothing is at" in each.text else each.status for each in answers]
        routes[route] = [f"{statuses[0]} without a token", f"{statuses[1]} with one"]

    document = edge.get("/v1/openapi.json").json()
    shared = document["components"]["parameters"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parameters = [
                shared[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
                for each in operation.get("parameters", [])
            ]
            routes[f"{method.upper()} {path}"] = [
                operation["operationId"],
                *(f"{each['in']} {each['name']}" for each in parameters),
            ]
    return routes, bare(document["components"]["schemas"]["Error"])


def describe(instance):
    routes, error = describe_routes(instance)
    return {
        "takes": {
            **{f"tool {name}": bare(tool["inputSchema"]) for name, tool in TOOLS.items()},
            **schemas_named(FILES_TAKEN),
        },
        "gives": {
            **{f"result of {name}": bare(tool["outputSchema"]) for name, tool in TOOLS.items()},
            **schemas_named(OBJECTS_GIVEN),
            "error": error,
        },
        "names": {
            "core tools": [name for name, tool in TOOLS.items() if tool.get("x-core")],
            **{f"paddock {name}": words for name, words in describe_commands(instance).items()},
            **routes,
        },
    }


def dump(described):
    """As JSON, with a line for each entry."""
    parts = []
    for part, entries in described.items():
        lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        parts.append(f'"{part}": {{\n' + ",\n".join(lines) + "\n}")
    return "{" + ", ".join(parts) + "}\n"
