"""Tests with an independent validator that a compatible change rejects no value that was accepted."""

import random

import jsonschema_rs
import pytest

from mcpgen.contract_diff.contract import compare_servers
from mcpgen.runtime.declarations import Server, Tool

SCALARS = [None, True, -1, 0, 1, 2, 6, 1.5, "", "a", "b", "abc"]
NAMES = ["x", "y", "z"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def keyword(rng, depth):
    def child():
        return schema(rng, depth - 1)

    makers = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 4)),
        "enum": lambda: rng.sample(SCALARS, 4),
        "const": lambda: rng.choice(SCALARS),
        "pattern": lambda: rng.choice(["^a", "b"]),
        "multipleOf": lambda: rng.choice([1, 2, 3, 6]),
        "uniqueItems": lambda: rng.random() < 0.5,
        "required": lambda: rng.sample(NAMES, rng.randint(0, 2)),
    }
    limits = "minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems maxProperties"
    makers |= dict.fromkeys(limits.split(), lambda: rng.randint(0, 3))
    if depth > 0 and rng.random() < 0.6:
        makers = dict.fromkeys(
            ["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [child() for _ in range(rng.randint(1, 3))]
        )
        makers |= dict.fromkeys(["additionalProperties", "not", "contains", "if", "then"], child)
        makers["items"] = lambda: rng.choice([child(), {"$ref": "#/$defs/D"}])
        makers["properties"] = lambda: {name: child() for name in rng.sample(NAMES, 2)}
        makers["patternProperties"] = lambda: {"^x": child()}
    name = rng.choice(sorted(makers))
    return name, makers[name]()


def schema(rng, depth):
    return False if rng.random() < 0.05 else dict(keyword(rng, depth) for _ in range(rng.randint(0, 3)))


def subschemas(node):
    if isinstance(node, dict):
        yield node
        for name, value in node.items():
            keyed = name in ("properties", "patternProperties")
            for child in value.values() if keyed else value if isinstance(value, list) else [value]:
                yield from subschemas(child)


def mutate(rng, root):
    node = rng.choice(list(subschemas(root)))
    lists = [node[name] for name in ("anyOf", "oneOf", "allOf") if name in node]
    if lists and rng.random() < 0.5:
        branches = rng.choice(lists)
        branches.insert(0, schema(rng, 1)) if rng.random() < 0.6 else branches.reverse()
    elif node and rng.random() < 0.5:
        del node[rng.choice(sorted(node))]
    else:
        node.update([keyword(rng, 1)])


def reverse_keys(node):
    """Return a copy with every mapping's keys in reverse."""
    if isinstance(node, dict):
        return {name: reverse_keys(node[name]) for name in reversed(node)}
    return list(map(reverse_keys, node)) if isinstance(node, list) else node


def value(rng, depth):
    kind = rng.randrange(3) if depth else 0
    if kind == 1:
        return [value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind == 2:
        return {name: value(rng, depth - 1) for name in rng.sample(NAMES, rng.randint(0, 3))}
    return rng.choice(SCALARS)


def server(root):
    tool = Tool(name="t", input={"type": "object", "properties": {"a": {"$ref": "#/$defs/D"}}})
    return Server(name="s", tools=(tool,), definitions={"D": root})


def accepted(root, values):
    validator = jsonschema_rs.Draft202012Validator({"$ref": "#/$defs/D", "$defs": {"D": root}})
    return {index for index, each in enumerate(values) if validator.is_valid(each)}


def holds(value, names):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return (isinstance(value, dict) and not names.isdisjoint(value)) or any(holds(each, names) for each in members)


@pytest.mark.parametrize("seed", range(3))
def test_compatible_changes_refuse_nothing(seed):
    rng, widened = random.Random(seed), 0
    values = SCALARS + [value(rng, 2) for _ in range(200)]
    for _ in range(600):
        old = dict(keyword(rng, 3) for _ in range(2))
        new = reverse_keys(old)
        assert not compare_servers(server(old), server(new)).changes, old
        for _ in range(rng.randint(1, 2)):
            mutate(rng, new)
        diff = compare_servers(server(old), server(new))
        if diff.breaking:
            continue
        before, after = accepted(old, values), accepted(new, values)
        # The one exception: no caller is assumed to have sent a property before it was declared.
        undeclared = {change.path.rpartition(".")[2] for change in diff.changes if change.message == "is new"}
        assert [values[index] for index in before - after if not holds(values[index], undeclared)] == [], (old, new)
        widened += after > before
    assert widened > 40
