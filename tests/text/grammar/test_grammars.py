"""Clients' regexes and grammars, against the `regex` package, whose patterns may be recursive."""

import ast
import itertools
import random
import re

import pytest
import regex

from tests.text.grammar import probe as kinds
from tests.text.grammar.probe import SCALE, Json, Probe


def pattern_rule(pattern: str) -> Json:
    return {"kind": kinds.REGEX, "text": pattern, "origin": "the regex"}


def grammar_rule(source: str) -> Json:
    return {"kind": kinds.GRAMMAR, "text": source, "origin": "the grammar"}


SUMS = r"(?<e>(?<t>[0-9]+|\((?&e)\))([-+*](?&t))*)"
JSON_GRAMMAR = r"""
# Lines may break inside a group, or around a bar.
root   ::= value
value  ::= "[" ws (
             value ("," ws value)*
           )? "]" | string |
           "null"
         | [1-9] [0-9]{0,2}
string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\n])* "\""
ws     ::= | " " | "\n" [ \t]{0,2}
"""

# Each has a source, a pattern for the same texts, some of those texts, and some others.
GRAMMARS = [
    ('root ::= "yes" | "no"', "yes|no", ["yes", "no"], ["", "yesno"]),
    ('root ::= ""', "", [""], ["a"]),
    (
        JSON_GRAMMAR,
        r'(?<v>\[(?<w>| |\n[ \t]{0,2})((?&v)(,(?&w)(?&v))*)?\]|"([^"\\\0-\x1f]|\\["\\n])*"'
        r"|null|[1-9][0-9]{0,2})",
        ['[\n  "é\\"", [[]],255]'],
        ["[[]", "1000", '"\n"'],
    ),
    (
        'root ::= sum\nsum ::= sum [-+*] term | term\nterm ::= [0-9]+ | "(" sum ")"',
        SUMS,
        ["1+(2*30)-4"],
        ["1+", "()", "(1"],
    ),
    ('root ::= root [-+*] root | "(" root ")" | [0-9]+', SUMS, ["1+2*3-(4+5)*6"], ["+1"]),
    (
        'root ::= a\na ::= b "x" | "y"\nb ::= c a\nc ::= "" | "z"',
        "(?<a>yx*|z(?&a)x+)",
        ["zyxx"],
        ["zy"],
    ),
    ('root ::= "a" b | "."\nb ::= "b" root', r"(ab)*\.", ["ab" * 2000 + "."], ["aba."]),
    (
        'root ::= item*\nitem ::= [^()] | "(" root ")"',
        r"(?<r>([^()]|\((?&r)\))*)",
        ["a(é()b)"],
        [")("],
    ),
    ('root ::= ("(" root? ")"){2,3}', r"(?<r>(\((?&r)?\)){2,3})", ["()(()())"], ["()", "()" * 4]),
    ('root ::= "a" | dead\ndead ::= "b" dead | "c" []', "a", ["a"], ["b", "c"]),
    ("root ::= [^a]{2,4000} .", "(?s)[^a]{2,4000}.", ["b" * 4000 + "a"], ["b" * 4001 + "a"]),
    (
        r'root ::= "\u00e9\U0001F642\t" [\]\-a-] [ぁ-ゟ]',
        r"é🙂\t[-\]a][ぁ-ゟ]",
        ["é🙂\t]の"],
        ["é🙂\tbの"],
    ),
    ('root ::= "a" <mark> (<[97,99-100]> | "b")', "a<mark>[a-d]", ["a<mark>c"], ["a"]),
    # As XGrammar prints a grammar.
    (
        'root ::= (("\\"" sub_1))\nsub_1 ::= (("\\"") | ([^\\"\\0-\\x1f] sub_1)) (=([,}]))',
        r'"[^"\0-\x1f]*"',
        ['"the end"'],
        ['"a'],
    ),
    (
        'root ::= Regex("^a.\\\\d$", json_string=true) "b"{1, -1}',
        r'a[^"\\\0-\x1f]\db+',
        ["aé1bb"],
        ['a"1b', "aa1"],
    ),
    # As vLLM takes Lark: the first rule is the start, and brackets may be a class.
    (
        '?query: \'get \' column (", " column)*  // A comment.\ncolumn: "id"\n  | "#" [0-9]+',
        r"get (id|#[0-9]+)(, (id|#[0-9]+))*",
        ["get id, #12"],
        ["get "],
    ),
    (
        '%import common.INT -> N\n%import common (WORD)\nPAIR.2: "a".."c"~2\n'
        'start: "let"i WORD ["=" N] PAIR? -> name\n  | /^x\\d?$/i\n%ignore " "',
        " *([lL][eE][tT] *[a-zA-Z]+( *= *[0-9]+)?( *[a-c]{2})?|[xX][0-9]?) *",
        ["LeT  a = 12 bc ", "X1"],
        ["let a = 1 2", "let a = 1 b c"],
    ),
]

PATTERNS = [
    (r"\d{3}-\d{4}", ["555-1234"], ["555-12345", "x555-1234"]),
    (r"^(yes|no)$|^maybe", ["no", "maybe"], ["maybe so", "yes\n"]),
    (r"\w+@\w+\.com\n", ["a_1@b.com\n"], ["a@b.com"]),
    (r"(?=.*\d)[a-z0-9]{2,3}", ["a1"], ["abc"]),
    (r"(?i:ab)c(?s).", ["Abc\n"], ["abC\n"]),
    (r"[ab]*a[ab]{20}", ["a" + "b" * 20], ["b" * 21]),  # Too many states for one automaton.
    (r"[^\n]{1,50000}", ['"é\\'], [""]),
    ("", [""], ["a"]),
]


def check(probe: Probe, rule: Json, pattern: str, good: list[str], bad: list[str]) -> None:
    assert probe.accepted(rule, good + bad) == good
    replies = probe.replies(rule, 30, audit=1)
    assert replies
    for reply in replies:
        assert regex.fullmatch(pattern, reply)


@pytest.mark.parametrize(("source", "pattern", "good", "bad"), GRAMMARS, ids=range(len(GRAMMARS)))
def test_replies_are_those_of_the_grammar(
    probe: Probe, source: str, pattern: str, good: list[str], bad: list[str]
) -> None:
    check(probe, grammar_rule(source), pattern, good, bad)


@pytest.mark.parametrize(("pattern", "good", "bad"), PATTERNS, ids=[case[0] for case in PATTERNS])
def test_replies_match_the_whole_regex(
    probe: Probe, pattern: str, good: list[str], bad: list[str]
) -> None:
    check(probe, pattern_rule(pattern), pattern, good, bad)


LONGEST = 5


@pytest.mark.parametrize("quote", "\"'")
def test_a_regex_may_stand_between_quotes(probe: Probe, quote: str) -> None:
    pattern = r"""(?!a)[^b]{2}"'\\\n\x01[a-z ]*"""
    rule = pattern_rule(pattern) | {"quote": quote}
    replies = probe.replies(rule, 30, audit=2)
    assert replies
    for reply in replies:
        assert re.fullmatch(pattern, ast.literal_eval(quote + reply + quote))


def joined(left: set[str], right: set[str]) -> set[str]:
    return {a + b for a in left for b in right if len(a + b) <= LONGEST}


def short_texts(rules: dict[str, list[list[tuple[str, str]]]]) -> set[str]:
    """By the definition of a grammar: the least sets that its rules are true of."""
    texts = {name: set[str]() for name in rules}
    texts |= {'"a"': {"a"}, '"ab"': {"ab"}, "[^a]": {"b"}, "[a-z]": {"a", "b"}}
    counts = {"": [1], "?": [0, 1], "*": range(LONGEST + 1), "+": range(1, LONGEST + 1), "{2}": [2]}
    size = -1
    while size < (size := sum(map(len, texts.values()))):
        for name, ways in rules.items():
            for way in ways:
                found = {""}
                for symbol, quantifier in way:
                    powers = [found]
                    for _ in range(max(counts[quantifier])):
                        powers.append(joined(powers[-1], texts[symbol]))
                    found = set().union(*(powers[count] for count in counts[quantifier]))
                texts[name] |= found
    return texts["root"]


def test_a_random_grammar_takes_exactly_the_texts_that_it_derives(probe: Probe) -> None:
    draw = random.Random(0)
    names = ["root", "x", "y"]
    symbols = [*names, '"a"', '"ab"', "[^a]", "[a-z]"]
    texts = [
        "".join(t) for size in range(LONGEST + 1) for t in itertools.product("ab", repeat=size)
    ]

    def way() -> list[tuple[str, str]]:
        quantifiers = ["", "", "", "", "?", "*", "+", "{2}"]
        return [(draw.choice(symbols), draw.choice(quantifiers)) for _ in range(draw.randint(0, 3))]

    for _ in range(40 * SCALE):
        rules = {name: [way() for _ in range(draw.randint(1, 3))] for name in names}
        source = "\n".join(
            f"{name} ::= " + " | ".join(" ".join(map("".join, way)) for way in ways)
            for name, ways in rules.items()
        )
        wanted = short_texts(rules)
        reply = probe.ask(
            grammar_rule(source), walks=2, audit=1, length=6, favoured=[], ambiguous=True
        )
        if "error" in reply:
            assert "no text can match" in reply["error"]
            assert not wanted, source
        else:
            assert set(probe.accepted(grammar_rule(source), texts)) == wanted, source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('root ::= a\n\na ::= "x" b', "line 3, column 11: the rule b is not defined"),
        ('root ::= "a"\nroot ::= "b"', "line 2, column 1: the rule root is defined twice"),
        ('a ::= "x"', "it has no rule named root"),
        ("", "it has no rule named root"),
        ('root = "a"', "line 1, column 1: expected a rule's name and then ::="),
        ('root ::= "é" "a', 'line 1, column 14: this " is never closed'),
        ('root ::= ("a"', "line 1, column 14: expected ), but found the end"),
        ('root ::= "a")', "this ) closes nothing"),
        ("root ::= [z-a]", "the range is out of order"),
        (r'root ::= "\q"', r"\q is not a known escape"),
        (r'root ::= "\u12"', "needs 4 hexadecimal digits"),
        ('root ::= "a"{3,2}', "out of order"),
        ('root ::= "a"{9999999}', "above the limit"),
        ('root ::= "a";', 'but found ";"'),
        ("root ::= <none>", "is not one token"),
        ("root ::= <[9999]>", "no token 9999"),
        ("root ::= !<mark>", "negated token"),
        ('root ::= "a" root', "no text can match it"),
        ('root ::= ("(" root ")" |){99}', "something that may be empty"),
        ("root ::= " + "(" * 5000, "nested more than 128"),
        ("#" * 2**20, "the limit is 524288"),
        ("start: /(a)\\1/", "line 1, column 8: the pattern cannot be enforced: it has a back-ref"),
        ('start: "a"\n%declare X', "line 2, column 1: of Lark's directives"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_grammar_is_refused_with_its_line_and_cause(
    probe: Probe, source: str, message: str
) -> None:
    error = probe.error(grammar_rule(source))
    assert error.startswith("in the grammar: ")
    assert message in error


def test_a_faulty_regex_is_refused_with_its_cause(probe: Probe) -> None:
    assert probe.error(pattern_rule("a)(b")) == "in the regex: it has a ) that closes nothing"
    assert probe.error(pattern_rule("a$b")) == "in the regex: no text can match it"


def test_a_long_chain_of_rules_and_a_very_ambiguous_grammar_still_work(probe: Probe) -> None:
    chain = "\n".join(f'r{i} ::= "a" r{i + 1}' for i in range(5000))
    rule = grammar_rule(f'root ::= r0\n{chain}\nr5000 ::= "."')
    assert probe.accepted(rule, ["a" * 5000 + ".", "a" * 4999 + "."]) == ["a" * 5000 + "."]
    rule = grammar_rule('root ::= root root root | root root | "a"')
    assert probe.accepted(rule, ["a" * 30]) == ["a" * 30]
    assert probe.ask(rule, feed=[probe.tokens("a" * 300)])["feed"][0] >= 300
