"""The cost of masks and of compiling: python -m tests.text.grammar.benchmark TEKKEN_JSON

The argument is a vocabulary from the mistral-common package, such as data/tekken_240911.json.
Each grammar is new when it is timed, so first visits to a state count.
"""

import base64
import json
import sys
import tempfile
from pathlib import Path

from tests.text.grammar.probe import Json, Probe, json_rule
from tests.text.grammar.schemas import INTEGER, SCHEMAS, closed, text, unique
from tests.text.grammar.test_grammars import JSON_GRAMMAR, grammar_rule, pattern_rule
from tests.text.grammar.test_rules import CALL, exactly, free, in_turn, repeat

PROSE = 'The quick brown fox, "naïve" as ever, jumps over 13 lazy dogs.\n日本語も少し。 ' * 8
WORDS = "the quick brown fox jumps over the lazy dog and runs far away " * 8
STATEMENTS = r"""
root ::= (("if" gap sum gap "then" gap root "end" | "print" gap sum ";") gap)+
sum  ::= sum gap? [-+*] gap? term | term
term ::= [a-zA-Z_] [a-zA-Z0-9_]* | [0-9]+ | "(" sum ")"
gap  ::= [ \n]+
"""
PATCH = r"""
start: "*** Begin" LF (file line+)+ "*** End" LF?
file: "*** File: " /.+/ LF
line: ("+" | "-" | " " | "@@") /.*/ LF
%import common.LF
"""
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def report(name: str, replies: list[Json]) -> None:
    masks = sorted(time for reply in replies for time in reply["masks"])
    compiling = sorted(reply["compiling"] / 1e3 for reply in replies)
    print(
        f"{name:28}{len(masks):7} masks: median {masks[len(masks) // 2]:5.0f} us,"
        f" p99 {masks[len(masks) * 99 // 100]:5.0f}, worst {masks[-1]:6.0f};"
        f" compiling: median {compiling[len(compiling) // 2]:4.0f} ms, worst {compiling[-1]:4.0f}"
    )


def measure(probe: Probe) -> None:
    def follow(name: str, rule: Json, reply: str) -> None:
        tokens = probe.tokens(reply, longest=True)
        result = probe.ask(rule, feed=[tokens])
        assert result["feed"] == [len(tokens) + 1]
        report(name, [result])

    print(f"arranging the vocabulary: {probe.ask(exactly('a'))['compiling'] / 1e3:.0f} ms")
    report(f"{len(SCHEMAS)} schemas, at random", [probe.walk(json_rule(s), 3) for s in SCHEMAS])
    fields = {f"field_{i}": text() for i in range(100)}
    for name, schema, value in [
        ("free string", text(title="Prose"), PROSE),
        ("maxLength", text(maxLength=len(PROSE)), PROSE),
        ("pattern and maxLength", text(pattern="^[a-z]+( [a-z]*)*$", maxLength=500), WORDS),
        ("counted pattern", text(pattern=r"^[\w ]{1,500}$"), WORDS),
        ("unanchored and maxLength", text(pattern="dogs", maxLength=len(PROSE)), PROSE),
        ("100 optional properties", closed(" ".join(fields), **fields), dict.fromkeys(fields, "x")),
    ]:
        follow(name, json_rule(schema), json.dumps(value, ensure_ascii=False))
    rule = in_turn(repeat(exactly(" "), 0, 2), free("<call>"), repeat(CALL, 0))
    follow("free text, then a call", rule, PROSE + "<call>1</call>")
    tags = [f"tag {i}" for i in range(50)]
    rows = [{"name": tag, "size": i} for i, tag in enumerate(tags)]
    for name, schema, value in [
        ("50 undeclared keys", {"type": "object"}, dict.fromkeys(tags, WORDS[:30])),
        ("50 unique strings", unique(text()), tags),
        ("the same, with maxLength", unique(text(maxLength=20)), tags),
        ("50 unique integers", unique(INTEGER), list(range(100, 150))),
        ("50 unique objects", unique(closed(name=text(), size=INTEGER)), rows),
    ]:
        follow(name, json_rule(schema), json.dumps(value))
    follow("regex", pattern_rule(r"([a-z]+ ){1,200}"), WORDS)
    follow("JSON in GBNF", grammar_rule(JSON_GRAMMAR), json.dumps([tags, [WORDS, 12]]))
    follow(
        "statements in GBNF",
        grammar_rule(STATEMENTS),
        "if size then print the_sum + (b * 2); end " * 9,
    )
    patterns = [text(pattern=f"^[^{chr(0x100 + i)}]*$") for i in range(60)]
    report("anyOf of 60 patterns", [probe.walk(json_rule({"anyOf": patterns}), 3)])


def measure_tools(probe: Probe) -> None:
    """Text and then two calls, with 20 strict tools and one that takes a patch."""
    fields = {"path": text(), "limit": INTEGER, "mode": {"enum": ["read", "write"]}}
    fields |= {"tags": {"type": "array", "items": text()}}
    tools: list[Json] = [
        {"name": f"tool_{i}", "parameters": closed("limit tags", **fields)} for i in range(20)
    ]
    tools.append({"name": "patch", "parameters": closed(input=text()), "grammar": PATCH})
    patch = "*** Begin\n*** File: a.py\n" + f'+print("{WORDS[:40]}")\n-pass\n' * 9 + "*** End"
    calls = {
        "tool_7": {"path": WORDS[:60], "tags": ["a", "b"], "limit": 12, "mode": "read"},
        "patch": {"input": patch},
    }
    hermes, xml, python = "", "", []
    for name, arguments in calls.items():
        hermes += f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
        tagged = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
        xml += f"<tool_call>\n<function={name}>\n{tagged}</function>\n</tool_call>"
        python.append(f"{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})")
    for tool_format, reply in [
        ("hermes", WORDS[:100] + hermes),
        ("qwen_xml", WORDS[:100] + xml),
        ("lfm2", f"{WORDS[:100]}<|tool_call_start|>[{', '.join(python)}]<|tool_call_end|>"),
    ]:
        chat = {"format": tool_format, "tools": tools}
        result = probe.ask({}, chat=chat, feed=[[*probe.tokens(reply, longest=True), probe.stop]])
        report(f"21 tools in {tool_format}", [result])


def read_tekken(file: Path) -> list[bytes]:
    entries = json.loads(file.read_text())["vocab"]
    return [base64.b64decode(entry["token_bytes"]) for entry in entries]


def main() -> None:
    pieces = read_tekken(Path(sys.argv[1]))
    print(f"{len(pieces)} tokens")
    with tempfile.TemporaryDirectory() as folder:
        probe = Probe(pieces, Path(folder))
        measure(probe)
        (Path(folder) / "chat_template.jinja").write_text(TEMPLATE)
        measure_tools(probe)
        probe.close()


if __name__ == "__main__":
    main()
