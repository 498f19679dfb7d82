"""Each kind of rule, against a regular expression for the same replies."""

import re
from typing import Any

import pytest

from tests.text.grammar import probe as kinds
from tests.text.grammar.probe import Json, Probe, awkward_pieces, json_rule
from tests.text.grammar.schemas import INTEGER, closed, text, unique

MARK_ID = len(awkward_pieces()) + 1
MARK = {"kind": kinds.TOKEN, "token": MARK_ID}


def exactly(spelling: str) -> Json:
    return {"kind": kinds.TEXT, "text": spelling}


def in_turn(*parts: Json) -> Json:
    return {"kind": kinds.SEQUENCE, "parts": parts}


def repeat(part: Json, least: int, most: int = -1) -> Json:
    return {"kind": kinds.REPEAT, "parts": [part], "least": least, "most": most}


def free(*excluded: str) -> Json:
    return {"kind": kinds.FREE_TEXT, "excluded": excluded}


def bare(schema: Any, **fields: Any) -> Json:
    return json_rule(schema, **fields) | {"kind": kinds.BARE_STRING}


def choice(*words: str) -> Json:
    return {"kind": kinds.CHOICE, "parts": [exactly(word) for word in words], "origin": "choice"}


def any_order(separator: Json, *members: Json) -> Json:
    return {"kind": kinds.ANY_ORDER, "parts": [*members, separator]}


OPTIONAL, ANY_NUMBER = {"occurs": 1}, {"occurs": 2}
UNDECLARED = in_turn(exactly("<"), free(">") | {"distinct": True}, exactly(">")) | ANY_NUMBER
CALL = in_turn(exactly("<call>"), json_rule({"enum": [1, 12]}), exactly("</call>"))
SHORT = {"$defs": {"short": text(maxLength=3)}, "properties": {"a": {"$ref": "#/$defs/short"}}}
DELIMITED = closed("b", a=text(maxLength=2), b={"enum": ['"', [1]]})

CASES = [
    (
        in_turn(free("<call>"), repeat(CALL, 0, 2)),
        r"((?!<call>).)*(<call>12?</call>){0,2}",
        ["", "a <cal", 'x<ca"\n<call>1</call><call>12</call>'],
        ["<call>", "<call>2</call>", "<call>1</call>a", "<mark>", "<call>1</call>" * 3],
    ),
    (
        in_turn(repeat(exactly(" "), 0, 2), free("ab"), MARK),
        r"((?!ab).)*<mark>",
        ["<mark>", "   the a<mark>"],
        [" ab<mark>", "a"],
    ),
    (
        repeat(
            in_turn(exactly(" "), bare(text(pattern="^[a-z]+$", maxLength=2)), exactly("+")), 1, 2
        ),
        r"( [a-z]{1,2}\+){1,2}",
        [" a+ th+"],
        [" the+"],
    ),
    (in_turn(free("::"), exactly(":.")), r"((?!::).)*:\.", ["a:.", ":a:."], ["a::."]),
    (in_turn(free("abc", "b"), MARK), r"[^b]*<mark>", ["aac<mark>"], ["ab<mark>"]),
    (repeat(repeat(exactly("a"), 0, 2), 2, 3), "a{0,6}", ["", "a" * 6], ["a" * 7]),
    (
        repeat({"kind": kinds.CHOICE, "parts": [exactly("é"), MARK]}, 2),
        "(é|<mark>){2,}",
        ["é<mark>é"],
        ["é"],
    ),
    (
        in_turn(bare(SHORT, pointer="/properties/a", excluded=["</"]), exactly("</")),
        r"((?!</).){0,3}</",
        ['"\n\\</', "日本<</"],
        ["abcd</", "</</"],
    ),
    (bare({"enum": ["a\n", "b<", 1]}, excluded=["<"]), "a\n", ["a\n"], ["b<", "1"]),
    (
        json_rule(DELIMITED, string_delimiter=MARK_ID),
        r'\{(a:<mark>.{0,2}<mark>,?|b:(<mark>"<mark>|\[1\]),?){1,2}\}',
        ['{a:<mark>"\n<mark>,b:<mark>"<mark>}', "{b:[1],a:<mark><mark>}"],
        ['{a:""}', "{b:[1]}", "{a:<mark><mark>,a:<mark><mark>}", '{"a":<mark><mark>}'],
    ),
    (
        json_rule({"type": "object", "additionalProperties": INTEGER}, string_delimiter=MARK_ID),
        r"\{([\w$.-]+:-?\d+,?)*\}",
        ["{x_y:1,id:2}"],
        ["{:1}", "{id:1,id:2}"],
    ),
    (
        json_rule(unique(text(pattern="^(ab|c)$"), minItems=2), string_delimiter=MARK_ID),
        r"\[<mark>(ab<mark>,<mark>c|c<mark>,<mark>ab)<mark>\]",
        ["[<mark>c<mark>,<mark>ab<mark>]"],
        ["[<mark>c<mark>,<mark>c<mark>]"],
    ),
    (
        any_order(exactly(","), exactly("a"), exactly("ab") | OPTIONAL, bare(INTEGER) | OPTIONAL),
        "a|a,ab|ab,a",
        ["a", "a,ab", "ab,a"],
        ["", "ab", "a,a", "a,", "aab", "a,ab,ab"],
    ),
    (
        any_order(in_turn(), exactly("a") | OPTIONAL, UNDECLARED),
        r"(?!(.*>)?a?(<[^>]*>)(.*>)?a?\2)(<[^>]*>)*a?(<[^>]*>)*",
        ["", "<x>a<xy><>"],
        ["aa", "<x>a<x>", "<><>"],
    ),
    (
        choice("yes", "yesterday", "", "é"),
        "yes|yesterday||é",
        ["yes", "yesterday", "", "é"],
        ["ye", "yest"],
    ),
]


@pytest.mark.parametrize(("rule", "pattern", "good", "bad"), CASES, ids=[c[1] for c in CASES])
def test_replies_are_those_of_the_rule(
    probe: Probe, rule: Json, pattern: str, good: list[str], bad: list[str]
) -> None:
    assert probe.accepted(rule, good + bad) == good
    replies = probe.replies(rule, 50, audit=3)
    assert replies
    for reply in replies:
        assert re.fullmatch(pattern, reply, re.DOTALL)


def test_without_a_stop_token_a_reply_stops_when_it_can_go_no_further(probe: Probe) -> None:
    rule = in_turn(exactly("q"), repeat(exactly("z"), 0, 2))
    reply = probe.ask(rule, stop=[], walks=1, length=9, favoured=[])
    assert reply["walks"] == [list(b"qzz")]


def test_a_stop_token_may_be_the_last_of_a_rule_but_not_cut_it_short(probe: Probe) -> None:
    rule = in_turn(repeat(MARK, 0, 1), exactly("q"), MARK)
    feed = [[ord("q"), probe.mark], [probe.mark]]
    assert probe.ask(rule, stop=[probe.mark], feed=feed)["feed"] == [3, 0]


def test_a_grammar_is_reused_only_for_an_equal_rule(probe: Probe) -> None:
    assert probe.ask(free("a", "b"))["cached"]
    assert probe.accepted(free("ab"), ["a", "ab"]) == ["a"]
    assert probe.accepted(free("a", "b"), ["a", "c"]) == ["c"]


def test_a_rule_that_nothing_satisfies_is_refused(probe: Probe) -> None:
    assert "no reply can satisfy" in probe.ask(in_turn(exactly("a"), bare(INTEGER)))["error"]
    assert probe.error(choice()) == "in choice: there is nothing to choose from"
