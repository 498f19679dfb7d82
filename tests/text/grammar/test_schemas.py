"""What the masks allow under a schema is what jsonschema takes for valid."""

import itertools
import json
import re
from typing import Any

import hypothesis
import jsonschema
import pytest
from hypothesis_jsonschema import from_schema

from tests.text.grammar.probe import SCALE, Probe, json_rule
from tests.text.grammar.schemas import ABC, INTEGER, SCHEMAS, check_reply, closed, text, unique

OPEN = ABC | {"additionalProperties": True}


def keyed(pattern: str) -> dict[str, Any]:
    """An object that has some keys, all of which match."""
    keys = {"patternProperties": {pattern: INTEGER}, "additionalProperties": False}
    return {"type": "object", "minProperties": 1} | keys


def test_random_replies_validate_and_masks_equal_a_trial_of_every_token(probe: Probe) -> None:
    assert len(SCHEMAS) >= 100
    stopped = 0
    for schema in SCHEMAS:
        replies = probe.replies(json_rule(schema), 20 * SCALE, audit=SCALE)
        assert replies, schema
        stopped += len(replies)
        for reply in replies:
            check_reply(reply, schema)
    assert stopped >= 0.95 * 20 * SCALE * len(SCHEMAS)


def test_a_damaged_reply_is_accepted_only_if_it_is_still_valid(probe: Probe) -> None:
    refused = 0
    for schema in SCHEMAS:
        damaged = []
        for reply in probe.replies(json_rule(schema), 10 * SCALE):
            at = probe.random.randrange(len(reply))
            patch = probe.random.choice(["", *'019-.e"\\,:{}[] aé\n'])
            damaged.append(reply[:at] + patch + reply[at + probe.random.randrange(2) :])
        accepted = probe.accepted(json_rule(schema), damaged)
        refused += len(damaged) - len(accepted)
        for reply in accepted:
            check_reply(reply, schema)
    assert refused > 3 * SCALE * len(SCHEMAS)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "number"},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        {"type": "number", "minimum": -273.15, "exclusiveMaximum": 1e10},
        INTEGER | {"minimum": -1000, "maximum": 70000, "multipleOf": 3},
        text(minLength=2, maxLength=6),
        text(pattern="[a-f]{2}[0-9]", maxLength=9),
        text(format="date"),
        text(format="ipv4"),
        text(format="ipv6"),
        ABC | {"required": ["b"], "additionalProperties": text()},
        ABC | {"minProperties": 1, "maxProperties": 2, "additionalProperties": True},
        unique(text(maxLength=2)),
        unique(closed("a", a={"type": "boolean"}, b={"type": "number"})),
        {"type": "array", "items": closed("a c", a=text(), b={"enum": [1, "x", None]}, c=OPEN)},
        {"type": "array", "items": [INTEGER, text()], "minItems": 1, "maxItems": 4},
        {"anyOf": [closed(a=INTEGER), closed(a=text(), b=INTEGER), {"type": "boolean"}]},
        {"type": "object", "patternProperties": {"^x": INTEGER}, "additionalProperties": False},
    ],
    ids=json.dumps,
)
def test_valid_instances_are_accepted_token_by_token(probe: Probe, schema: Any) -> None:
    texts = []

    @hypothesis.settings(
        max_examples=15 * SCALE,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(from_schema(schema))
    def collect(value: Any) -> None:
        for layout in [
            {},
            {"indent": 4, "ensure_ascii": False},
            {"indent": "\t", "sort_keys": True},
            {"separators": (",", ":")},
        ]:
            texts.append(json.dumps(value, **layout))

    collect()
    assert probe.accepted(json_rule(schema), texts) == texts


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_a_number_is_accepted_exactly_when_it_is_in_range(probe: Probe, kind: str) -> None:
    values = [0, 1, 9, 10, 11, 99, 100, 101, 12345, 2**53 + 1]
    if kind == "number":
        values[-1:] = [0.1, 0.25, 0.3, 9.99, 1e-5, 1.5e-5, 1e-300, 5e-324, 1e16, 2.5e100, 1.7e308]
    values += [-value for value in values if value]
    for _ in range(25 * SCALE):
        least, most = sorted(probe.random.sample(values, 2))
        lower = probe.random.choice(["minimum", "exclusiveMinimum"])
        upper = "maximum" if "ex" in lower else probe.random.choice(["maximum", "exclusiveMaximum"])
        schema = {"type": kind, lower: least, upper: most}
        valid = filter(jsonschema.Draft202012Validator(schema).is_valid, values)
        accepted = probe.accepted(json_rule(schema), [json.dumps(value) for value in values])
        assert accepted == [json.dumps(value) for value in valid], schema


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (text(maxLength=1), [r'"\ud83d\ude42"', '"🙂"', r'"\/"'], [r'"\ud83d"', r'"\ude42"']),
        (text(), [b'"\x7f"'], [b'"\xc0\x80"', b'"\xed\xa0\x80"', b'"\xf4\x90\x80\x80"', '"\n"']),
        ({"type": "number"}, ["1.7e308", "-0.0", "1E-999"], ["1.8e308", "01", "1.", "+1", "NaN"]),
        (text(format="date"), ['"2000-02-29"'], ['"1900-02-29"', '"2023-04-31"', '"0000-01-01"']),
        (text(pattern=r"^\p{Lu}\p{L}+$"), ['"Éa日"'], ['"éa"', '"É1"']),
        (text(pattern=r"^[^]\][a]$"), ['"x]a"'], ['"]a"']),
        (text(nullable=True), ["null", '""'], ["1"]),
        (ABC, ['{"b":1,"a":1}'], ['{"a":1,"a":1}', '{"a":1,"ab":1}', '{"a":1,}']),
        (
            OPEN,
            ['{"ab":"","a":1,"abc":1}', '{"x":{"x":1}}'],
            [r'{"\u0061":""}', '{"x":1,"x":1}', r'{"é":1,"b":1,"\u00E9":1}'],
        ),
        ({"required": ["a"]}, ['{"x":1,"a":1}'], ['{"x":1}']),
        ({"patternProperties": {"^x": True}}, ['{"xy":1}'], ['{"y":1}']),
        (
            {"type": "array"},
            ["[ ]", "[ 1, 2 ]", "[\n" + " " * 8 + "1\n]", "[\n\t\t1]", '[{"a": 1}]'],
            ["[  ]", "[\n\n]", "[\r\n]", "[\t]", "[\n \t]", "[\n" + " " * 9 + "1]", "[ \n]"],
        ),
        (True, ['{"a":1}'], [" []", "[] ", "[,]", "[1 ,2]", '{"a" :1}', '{"a":\n1}', '{"a":  1}']),
        ({"const": -2.0}, ["-2", "-2.0"], ["2", "-2.5", "-20"]),
        (INTEGER | {"enum": [1e2]}, ["100"], ["100.0"]),
        ({"type": "number", "enum": [2, 1e-5]}, ["2", "2.0", "1e-05"], ["1"]),
        ({"const": {"a": 1, "b": [2]}}, ['{"b": [2], "a": 1}'], ['{"a":1}', '{"a":1,"a":1}']),
        ({"multipleOf": 0.01}, ["0.07", "19.9", "-3", "1.100"], ["0.001", "1.105"]),
        ({"allOf": [{"multipleOf": 0.4}, {"multipleOf": 0.06}]}, ["1.2", "6"], ["0.4", "0.6", "2"]),
        (INTEGER | {"multipleOf": 1.5}, ["3", "-6"], ["1.5", "2"]),
        ({"multipleOf": 0.1, "enum": [0.3, 0.35]}, ["0.3"], ["0.35"]),
        (
            unique(True),
            ['[1,"1",[1],true]', "[[1,2],[2,1]]", "[9007199254740992,9007199254740993]"],
            ["[1,1.0]", "[0,-0]", "[100,1e2]", r'["a","\u0061"]', '[{"a":1,"b":2},{"b":2, "a":1}]'],
        ),
        (
            text(format="regex"),
            [r'"^(?:[a-z_-]+|\\d{1,3})*?$"'],
            ['"*"', '"["', '"(a"', '"a{3,2}"'],
        ),
        (text(format="uri-template"), ['"/a/{b}{?c,d*}"'], ['"{a"', '"a b"']),
        (
            {"oneOf": [{"enum": ["int"]}, {"$ref": "#/$defs/name"}]}
            | {"$defs": {"name": text(**{"not": {"enum": ["int"]}})}},
            ['"int"', '"Row"'],
            ["1"],
        ),
        (
            {"oneOf": [{"items": {"enum": ["a", "b"]}, "type": "array"}, {"const": ["gone"]}]},
            ['["a"]', '["gone"]'],
            ['["a","gone"]'],
        ),
        (
            {"oneOf": [keyed("^[0-9]x$"), keyed("^[a-z]{2}$"), keyed("^en$")]},
            ['{"2x":1}', '{"fr":1,"de":2}'],
            ['{"en":1}', '{"2x":1,"fr":1}', "{}"],
        ),
        (
            {"enum": ["leaf", "node"], "oneOf": [{"pattern": "leaf"}, {"pattern": "e"}]},
            ['"node"'],
            ['"leaf"'],
        ),
        (text(pattern="(?i)^é[^a]$"), ['"Éb"'], ['"éA"']),
        ({"items": {"$ref": "#"}}, ["[" * 3000 + "]" * 3000], ["[" * 3000 + "]" * 2999]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_corners_of_the_syntax(probe: Probe, schema: Any, good: list[Any], bad: list[Any]) -> None:
    assert probe.accepted(json_rule(schema), good + bad) == good


def test_pythons_spelling_of_a_valid_value_is_taken_and_of_an_invalid_one_is_not(
    probe: Probe,
) -> None:
    for schema in SCHEMAS[::3]:
        rule = json_rule(schema, pythonic=True)
        values = [json.loads(reply) for reply in probe.replies(json_rule(schema), 5)]
        # Python has other escapes for what is not printable, and its own way to write a float.
        plain = [repr(v) for v in values if not re.search(r"\\[Uxu]|\d[.e]", repr(v))]
        assert probe.accepted(rule, plain or ["?"]) == plain, schema
        for reply in probe.replies(rule, 10, audit=1):
            check_reply(as_json(reply), schema)
    rule = json_rule(unique(True), pythonic=True)
    good = [r"""['a\'"\x01', "b", {'k': None, "l": True}, False]"""]
    bad = ["""['a', "a"]""", "[true, True]", "[None, null]", r"['\x61', 'a']", "['a\"]"]
    bad += ["""[{'k': 1, "k": 2}]""", r"""["\'"]""", r"""["\x61"]"""]
    assert probe.accepted(rule, good + bad) == good


def as_json(reply: str) -> str:
    words = {"True": "true", "False": "false", "None": "null"}
    escapes = {"\\'": "'", '"': '\\"', "\\x": "\\u00"}

    def convert(found: re.Match[str]) -> str:
        if found[0][0] != "'":
            return words.get(found[0], found[0])
        return '"' + re.sub(r'\\.|"', lambda m: escapes.get(m[0], m[0]), found[0][1:-1]) + '"'

    return re.sub(r"""("|')(\\.|(?!\1).)*\1|True|False|None""", convert, reply)


X, Y = "x" * 600, "y" * 600
ZEROS = {f"k{i}": 0 for i in range(12)}


@pytest.mark.parametrize(
    ("items", "used", "dead_end", "way_on"),
    [
        ({"enum": [X, Y + "a", Y + "b"]}, [X, Y + "a"], '"x', '"y'),
        (text(pattern="^(x{600}|y{600}[ab])$"), [X, Y + "a"], '"x', '"y'),
        ({"enum": [ZEROS, [Y, 0], [Y, 1]]}, [ZEROS, [Y, 0]], "{", "["),
    ],
    ids=["constants", "a pattern", "every order of keys"],
)
def test_an_item_that_is_hard_to_tell_from_earlier_ones_leads_to_no_empty_mask(
    probe: Probe, items: Any, used: list[Any], dead_end: str, way_on: str
) -> None:
    start = json.dumps(used)[:-1] + ","
    feed = [[*(start + more).encode()] for more in (dead_end, way_on)]
    taken = probe.ask(json_rule(unique(items, minItems=3)), feed=feed)["feed"]
    assert taken == [len(feed[0]) - 1, len(feed[1])]


def chain(length: int) -> dict[str, Any]:
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): True}}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (closed(tags={"contains": INTEGER}), "contains at #/properties/tags cannot be enforced"),
        ({"unevaluatedProperties": False}, "unevaluatedProperties at #"),
        (unique({"type": "boolean"}, minItems=3), "uniqueItems at # cannot be enforced"),
        ({"multipleOf": 0.123456}, "multipleOf at #"),
        ({"multipleOf": 0}, "multipleOf at #"),
        ({"not": {"$ref": "#"}}, "refers to itself"),
        ({"oneOf": [INTEGER, INTEGER]}, "no value can satisfy"),
        (text(pattern=r"(a)\1"), "pattern at # cannot be enforced: it has a back-reference"),
        (text(pattern="(?<=a)b"), "look-behind"),
        (text(pattern=r"\bb"), "word boundary"),
        (text(pattern="(a"), "lacks a )"),
        (text(pattern=r"^\[[^]]+\]$"), "a class that begins with ]"),
        (text(minLength="3"), "minLength at # must be a number"),
        ({"type": "text"}, "type at # must name a JSON type"),
        ({"properties": {"a": 3}}, "a at #/properties must be an object"),
        ({"$ref": "other.json"}, "$ref at # must point into this schema"),
        ({"$ref": "#/$defs/gone"}, "#/$defs/gone"),
        ({"additionalProperties": {"$ref": "#/gone"}}, "$ref at #/additionalProperties"),
        ({"anyOf": [{"$ref": "#"}]}, "refers to itself"),
        (False, "no value can satisfy"),
        (closed(again={"$ref": "#"}), "no value can satisfy"),
        (INTEGER | {"minimum": 1, "maximum": 6, "multipleOf": 7}, "no value can satisfy"),
        (text(pattern="^(aa)+$", minLength=3, maxLength=3), "no value can satisfy"),
        (text(description="x" * 2**20), "the limit is 1048576"),
        (json.loads('{"items":' * 200 + "true" + "}" * 200), "nested more than 128"),
        (chain(200), "too long a chain"),
        ({"allOf": [{"anyOf": [{"minimum": 1}, {"minimum": 2}]}] * 11}, "1024 alternatives"),
        ({"type": ["null"] * 50_000, "anyOf": [{"minimum": 1}] * 1000}, "too much work"),
        (text(pattern="a[ab]{30}$"), "pattern at # cannot be enforced"),
        (text(pattern="((a{999}){999}){999}"), "repeats too much"),
        (text(pattern="(" * 5000), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_by_name(
    probe: Probe, schema: Any, message: str
) -> None:
    error = probe.ask(json_rule(schema, origin="the parameters of f"))["error"]
    assert error.startswith("in the parameters of f: ")
    assert message in error
    assert probe.replies(json_rule(schema, lenient=True), 5)


def test_a_lenient_schema_loses_only_what_cannot_be_enforced(probe: Probe) -> None:
    odd = {
        "a": text(pattern=r"(a)\1", maxLength=2),
        "b": {"type": ["str"], "minimum": 3, "required": True},
        "c": "string",
        "d": {"$ref": "other.json"},
        "e": {"patternProperties": {"(?<=a)": INTEGER}, "additionalProperties": False},
    }
    many = {f"p{i}": text(pattern=r"\b", maxLength=1) for i in range(40)}
    optional = odd | many | {"not": INTEGER}
    rule = json_rule(closed(" ".join(optional), n=INTEGER, **optional), lenient=True)
    good = ['{"a":"xy","b":"","c":1,"d":[],"e":{"ab":1},"not":1,"p39":"x","n":1}']
    bad = ["{}", '{"n":""}', '{"n":1,"a":"xyz"}', '{"n":1,"b":2}', '{"n":1,"p39":"xy"}']
    assert probe.accepted(rule, [*good, *bad, '{"n":1,"z":1}']) == good


def test_properties_come_in_every_order_with_the_required_ones_enforced(probe: Probe) -> None:
    names = ["a", "ab", "abc", "b", "é"]
    schema = closed("ab b é", **dict.fromkeys(names, INTEGER))
    schema |= {"maxProperties": 4, "dependentRequired": {"b": ["é"]}}
    orders = [keys for size in range(6) for keys in itertools.permutations(names, size)]
    values = [dict.fromkeys(keys, 1) for keys in orders]
    valid = filter(jsonschema.Draft202012Validator(schema).is_valid, values)
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    expected = [json.dumps(value, ensure_ascii=False) for value in valid]
    assert probe.accepted(json_rule(schema), texts) == expected


def test_two_thousand_properties_come_in_any_order(probe: Probe) -> None:
    names = [f"p{i}" for i in range(2000)]
    rule = json_rule(closed(**dict.fromkeys(names, INTEGER)))
    probe.random.shuffle(names)
    whole, short = (json.dumps(dict.fromkeys(keys, 1)) for keys in (names, names[1:]))
    assert probe.accepted(rule, [whole, short]) == [whole]


def test_an_ambiguous_schema_keeps_every_reading_open_at_any_depth(probe: Probe) -> None:
    branches = [{"type": "array", "prefixItems": [{"$ref": "#"}, {"const": i}]} for i in range(20)]
    nested = "[" * 40 + "[]" + "".join(f",{i % 20}]" for i in range(40))
    rule = json_rule({"anyOf": branches})
    assert probe.accepted(rule, [nested, nested.replace("19", "20")]) == [nested]


def test_the_stacks_of_an_ambiguous_schema_stop_growing_and_a_reply_can_still_end(
    probe: Probe,
) -> None:
    branches = [{"type": "array", "prefixItems": [{"$ref": "#"}, {"const": i}]} for i in range(40)]
    rule = json_rule({"anyOf": branches})

    def endings_accepted(depth: int) -> int:
        inner = "[" * depth + "]" * depth
        assert probe.accepted(rule, [inner]) == [inner]
        return len(probe.accepted(rule, [f"[{inner},{i}]" for i in (0, 20, 39)]))

    assert endings_accepted(10) == 3
    assert endings_accepted(150) <= 1


def test_a_mask_that_runs_out_of_steps_still_leads_to_valid_replies(probe: Probe) -> None:
    def some_strings(first: int) -> dict[str, Any]:
        return {"anyOf": [text(maxLength=first + i) for i in range(1000)]}

    schema = {"anyOf": [closed(a=some_strings(9 + 1000 * i)) for i in range(12)]}
    replies = probe.replies(json_rule(schema), 3)
    assert len(replies) == 3
    for reply in replies:
        check_reply(reply, schema)
