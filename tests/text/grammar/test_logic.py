"""Random schemas, full of negation and uniqueness, against jsonschema on a small set of values."""

import itertools
import json
import random
from typing import Any

from tests.text.grammar.probe import SCALE, Json, Probe, json_rule
from tests.text.grammar.schemas import check_reply, validator_of

TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
SCALARS = [None, True, False, 0, 1, 2, 6, 1.5, "", "a", "ab", "b"]
FEW = [None, 1, 2, "a"]
VALUES = [
    *SCALARS,
    *(list(items) for size in range(3) for items in itertools.product(FEW, repeat=size)),
    *({key: value} for key in "abc" for value in [*FEW, [], {"a": 1}]),
    *({"b": b, "a": a} for a in FEW for b in FEW),
    {},
    {"a": 1, "b": 1, "c": 1},
]


def random_schema(draw: random.Random, depth: int) -> Json:
    def inner() -> Json:
        return random_schema(draw, depth - 1)

    def several() -> list[Json]:
        return [inner() for _ in range(draw.randint(2, 3))]

    def names() -> list[str]:
        return draw.sample("abc", draw.randint(1, 2))

    def bound() -> Json:
        side = draw.choice(["min", "max"])
        return {side + draw.choice(["imum", "Length", "Items", "Properties"]): draw.randint(0, 2)}

    flat = [
        lambda: {"type": draw.choice(TYPES)},
        lambda: {"type": draw.sample(TYPES, 3)},
        lambda: {"enum": draw.sample(draw.choice([SCALARS, VALUES]), 3)},
        bound,
        bound,
        lambda: {"multipleOf": draw.choice([2, 3, 0.5])},
        lambda: {"pattern": draw.choice(["^a", "b$", "^[ab]$"])},
        lambda: {"required": names()},
        lambda: {"dependentRequired": {draw.choice("abc"): names()}},
        lambda: {"uniqueItems": True},
    ]
    nested = [
        lambda: {"properties": {name: inner() for name in names()}, "additionalProperties": True},
        lambda: {"properties": {name: inner() for name in names()}, "additionalProperties": False},
        lambda: {"properties": {name: inner() for name in names()}},
        lambda: {"patternProperties": {"^[ab]": inner()}},
        lambda: {"additionalProperties": inner()},
        lambda: {"propertyNames": inner()},
        lambda: {"items": inner()},
        lambda: {"items": inner(), "uniqueItems": True},
        lambda: {"prefixItems": [inner()]},
        lambda: {draw.choice(["anyOf", "allOf"]): several()},
        lambda: {"oneOf": several()},
        lambda: {"oneOf": several()},
        lambda: {"not": inner()},
        lambda: {"if": inner(), "then": inner(), "else": inner()},
        lambda: {"dependentSchemas": {draw.choice("abc"): inner()}},
    ]
    schema: Json = {}
    for _ in range(draw.randint(1, 2)):
        schema |= draw.choice(nested if depth > 0 and draw.random() < 0.75 else flat)()
    return schema


def test_nothing_invalid_passes_no_mask_is_empty_and_most_valid_values_pass(probe: Probe) -> None:
    draw = random.Random(0)
    texts = {json.dumps(value): value for value in VALUES}
    valid = passed = 0
    for _ in range(100 * SCALE):
        schema: Any = random_schema(draw, draw.randint(1, 3))
        rule = json_rule(schema)
        is_valid = validator_of(schema).is_valid
        wanted = {text for text, value in texts.items() if is_valid(value)}
        valid += len(wanted)
        if "error" in probe.ask(rule):
            assert probe.replies(rule | {"lenient": True}, 3), schema
            continue
        accepted = set(probe.accepted(rule, list(texts)))
        assert accepted <= wanted, schema
        passed += len(accepted)
        for reply in probe.replies(rule, 8, audit=1):
            check_reply(reply, schema)
    print(f"{passed} of {valid} valid values passed")
    assert passed > 0.85 * valid
