"""Which changes of the interface break a program that was written before them."""

from math import inf

LOWER_BOUNDS = ["minimum", "minLength", "minItems"]
UPPER_BOUNDS = ["maximum", "maxLength", "maxItems", "maxProperties"]
PARTS = ["items", "propertyNames"]
KEYWORDS = {
    *(LOWER_BOUNDS + UPPER_BOUNDS + PARTS),
    *("type", "enum", "pattern", "default", "properties", "required", "additionalProperties"),
    *("x-binary", "x-image"),
}
ANY_TYPE = ["array", "boolean", "null", "number", "object", "string"]


def types_of(schema):
    named = schema.get("type", ANY_TYPE)
    types = {named} if isinstance(named, str) else set(named)
    return types | {"integer"} if "number" in types else types


def misfits(inner, outer):
    """The keywords by which `outer` may refuse a value that `inner` allows."""
    if not types_of(inner) <= types_of(outer):
        yield "type"
    for key in LOWER_BOUNDS:
        least = -inf if key == "minimum" else 0
        if outer.get(key, least) > inner.get(key, least):
            yield key
    for key in UPPER_BOUNDS:
        if outer.get(key, inf) < inner.get(key, inf):
            yield key
    # Whether one pattern takes all that another does is for a person to say.
    if "pattern" in outer and outer["pattern"] != inner.get("pattern"):
        yield "pattern"
    if inner.get("x-binary") and not outer.get("x-binary"):
        yield "x-binary"


def others_of(schema):
    """The schema of the members that it doesn't name, or None if there may be none."""
    others = schema.get("additionalProperties", False)
    return {} if others is True else None if others is False else others


def member_breaks(place, old, new, is_taken):
    old_members, new_members = old.get("properties", {}), new.get("properties", {})
    for name, member in old_members.items():
        yield from schema_breaks(f"{place}.{name}", member, new_members.get(name), is_taken)
    if others_of(old) is not None:
        yield from schema_breaks(f"{place}.*", others_of(old), others_of(new), is_taken)
        for name in sorted(new_members.keys() - old_members.keys()):
            yield from schema_breaks(f"{place}.{name}", others_of(old), new_members[name], is_taken)

    was, now = set(old.get("required", [])), set(new.get("required", []))
    for name in sorted(now - was if is_taken else (was - now) & new_members.keys()):
        yield f"{place}.{name} " + ("is now required" if is_taken else "may now be missing")


def schema_breaks(place, old, new, is_taken):
    """What is taken may only widen, and what is given only narrow. Both may gain names."""
    if new is None:
        yield f"{place} is gone"
        return
    for key in misfits(old, new) if is_taken else misfits(new, old):
        yield f"{place} has another {key}: {new.get(key)!r}, and not {old.get(key)!r}"
    if "default" in old and ("default" not in new or new["default"] != old["default"]):
        yield f"{place} has another default: {new.get('default')!r}, and not {old['default']!r}"
    if is_taken and "enum" in new and "enum" not in old:
        yield f"{place} now takes only {new['enum']}"
    for value in old.get("enum", []):
        if value not in new.get("enum", [value]):
            yield f"{place} has lost the value {value!r}"
    for key in sorted(new.keys() - KEYWORDS):
        yield f"{place} has {key}, for which there is no rule"

    for key in PARTS:
        if key in old or key in new:
            every = {"type": "string"} if key == "propertyNames" else {}
            sides = ({**every, **side.get(key, {})} for side in (old, new))
            yield from schema_breaks(f"{place}[{key}]", *sides, is_taken)
    yield from member_breaks(place, old, new, is_taken)


def breaks(old, new):
    """A sentence for each. Both are what interface.describe() gives."""
    found = []
    for part in ("takes", "gives"):
        for name, schema in old[part].items():
            found += schema_breaks(name, schema, new[part].get(name), part == "takes")
    for name, words in old["names"].items():
        if name not in new["names"]:
            found.append(f"{name} is gone")
        else:
            found += [f'{name} has lost "{w}"' for w in words if w not in new["names"][name]]
    return found
