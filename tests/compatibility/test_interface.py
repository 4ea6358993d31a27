"""A program that was written against a release works with this version."""

import copy
import json

import interface
import pytest
from rules import breaks
from stored import RELEASES

# What the rules report and is no break, such as a pattern that now takes more. Say why.
HARMLESS = set()


@pytest.mark.modes("rootless")
def test_nothing_that_a_release_offered_is_gone_or_narrower(new_instance):
    present = interface.describe(new_instance({"spares": 0}))
    assert RELEASES
    for release in RELEASES:
        offered = json.loads((release / "interface.json").read_text())
        assert sorted(set(breaks(offered, present)) - HARMLESS) == [], release.name


def test_a_help_is_read_whole():
    text = """Usage: paddock rm [FLAGS] ACTION

Delete. Also: remove, del.

Actions:
  list [OWNER]                Show them, in a sentence that goes on and on, over the edge. Also:
                              ls
  allow HOST... | --image PATTERN
                              Add rules

Flags:
  -e, --env NAME[=VALUE]  Set a variable
      --isolation namespace|vm
                          Run it so
      --json              Print JSON
"""
    words = ["--env=", "--isolation=", "--json", "-e=", "allow", "list", "ls"]
    assert interface.read_help(text) == (["remove", "del"], words)


SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 1, "maxLength": 9, "pattern": "^a"},
        "count": {"type": "integer", "minimum": 1, "maximum": 9, "default": 2},
        "share": {"type": "number"},
        "mode": {"type": "string", "enum": ["a", "b"]},
        "note": {"type": "string", "x-binary": True},
        "paths": {"type": "array", "items": {"type": "string"}},
        "env": {"type": "object", "additionalProperties": {"type": "string"}},
    },
    "required": ["name"],
}
GONE = object()


def changed(document, path, value):
    document = place = copy.deepcopy(document)
    *parents, last = path.split("/")
    for key in parents:
        place = place[key]
    if value is GONE:
        del place[last]
    else:
        place[last] = value
    return document


def breaks_of(part, old, new):
    empty = {"takes": {}, "gives": {}, "names": {}}
    return breaks({**empty, part: old}, {**empty, part: new})


@pytest.mark.parametrize(
    "path, value, as_taken, as_given",
    [
        ("properties/more", {"type": "string"}, None, None),
        ("properties/mode/enum", ["a", "b", "c"], None, None),
        ("properties/mode/enum", GONE, None, None),
        ("properties/share/default", 1, None, None),
        ("properties/paths/minItems", 0, None, None),
        ("properties/mode", GONE, "t.mode is gone", "t.mode is gone"),
        ("properties/mode/enum", ["a"], "lost the value 'b'", "lost the value 'b'"),
        ("properties/note/enum", ["a"], "now takes only", None),
        ("required", ["name", "mode"], "t.mode is now required", None),
        ("required", [], None, "t.name may now be missing"),
        ("properties/count/type", "string", "another type", "another type"),
        ("properties/count/type", "number", None, "another type"),
        ("properties/count/type", ["integer", "null"], None, "another type"),
        ("properties/share/type", "integer", "another type", None),
        ("properties/count/default", 3, "another default: 3", "another default: 3"),
        ("properties/count/default", GONE, "another default", "another default"),
        ("properties/count/minimum", 2, "another minimum: 2, and not 1", None),
        ("properties/count/minimum", 0, None, "another minimum"),
        ("properties/share/minimum", 0, "another minimum", None),
        ("properties/count/maximum", 8, "another maximum", None),
        ("properties/count/maximum", GONE, None, "another maximum"),
        ("properties/name/maxLength", 8, "another maxLength", None),
        ("properties/name/minLength", 2, "another minLength", None),
        ("properties/name/pattern", "^ab", "another pattern", "another pattern"),
        ("properties/name/pattern", GONE, None, "another pattern"),
        ("properties/note/x-binary", GONE, "another x-binary", None),
        ("properties/paths/maxItems", 5, "another maxItems", None),
        ("properties/paths/items/maxLength", 5, "t.paths[items] has another maxLength", None),
        ("properties/env/maxProperties", 5, "another maxProperties", None),
        ("properties/env/propertyNames", {"maxLength": 5}, "t.env[propertyNames]", None),
        ("properties/env/additionalProperties", False, "t.env.* is gone", "t.env.* is gone"),
        ("properties/env/properties", {"A": {"type": "integer"}}, "t.env.A", "t.env.A"),
        ("properties/share/multipleOf", 2, "no rule", "no rule"),
    ],
)
def test_the_rules_tell_a_break_from_an_addition(path, value, as_taken, as_given):
    for part, expected in ("takes", as_taken), ("gives", as_given):
        found = breaks_of(part, {"t": SCHEMA}, {"t": changed(SCHEMA, path, value)})
        assert [expected in each for each in found] == [True] if expected else found == []


def test_the_rules_miss_no_tool_command_flag_or_route():
    assert breaks_of("takes", {"t": SCHEMA}, {"u": SCHEMA}) == ["t is gone"]
    old = {"paddock ls": ["--json", "-q"]}
    assert breaks_of("names", old, {"paddock ls": ["--all", "--json", "-q"], "GET /": []}) == []
    assert breaks_of("names", old, {}) == ["paddock ls is gone"]
    assert breaks_of("names", old, {"paddock ls": ["--json=", "-q"]}) == [
        'paddock ls has lost "--json"'
    ]
