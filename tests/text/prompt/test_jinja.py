"""The Jinja library renders as jinja2 does in transformers' sandbox, and keeps to its limits."""

# A line of the tables below holds all the cases of one topic.
# ruff: noqa: E501

import itertools
import random

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from tests.text.prompt.probe import Probe, Refused

VARIABLES = {
    "s": "  Héllo, wörld's END\u00a0\n",
    "words": ["pear", "Apple", "fig", "apple"],
    "n": 7,
    "x": -2.5,
    "nothing": None,
    "d": {"b": 1, "A": [1.0, None, True], "items": "key", "é": {"q": 'it\'s "so"\t\x7f\u200b😀'}},
    "people": [{"name": "Bo", "age": 3}, {"name": "al", "age": 30}, {"name": "Cy", "age": 3}],
    "big": 10**25,
    "many": {f"k{number}": number for number in range(40, 0, -1)},
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8 ; 7 // 2, -7 // 2, 7 % -3, -7.5 % 2, 7.5 // -2 ; 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2
1e16, 1e15, 0.0001, 0.00001, 1.5e300, 0.1 + 0.2, -0.0, 1_000, 0x1f, 0b11, 0o17, 1E3 ; big, [big], big is integer
true + true, true == 1, 1 == 1.0, none == false ; 1 < n < 10, 1 < n > 10, 'a' < 'é', [1, 2] < [1, 3]
n ~ x ~ nothing ~ missing ~ true ; 'ab' * 3, 2 * [0], 'a' * -1 ; [1] + [2], (1,) + (2,), () ; +n, -x, - n | abs
0 or '' or [], 1 and 'a', not n, not missing ; 'y' if n else 'n', ('y' if not n) is defined ; 1 if 0 else 2 if 0 else 3
'll' in s, 'b' in d, 'fig' not in words, 1 in missing ; (1, 2) == [1, 2], {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
d, words, (1,), {1: 2, none: (3, 4)} ; 'a' "b" 'c' ; '\n\t\x41\u00e9\U0001F600\101\d\'\\' ; ["it's", '"', "'\""]
s[2], s[-3], s[3:6], s[::-1], s[-5::2], s[99:], s[:-99] ; words[1:], words[::-1], words[-1:0:-2], words[9], words.1
d.b, d['A'][0], d.A.1, d.nope, d['items'], d.get('z'), d.get('z', 4), many.k17, many['k40'], 'k0' in many
d.items() | list, d.keys() | list, d.values() | list ; nothing.a, nothing[0], n.a, words.a, d[words], d[missing]
people[0]['items'] is defined, people[0].keys is callable, d['get']('b') ; words.index('fig'), words.count('x')
s.strip(), s.lstrip(), s.rstrip(' \n'), 'éaé'.strip('é') ; s.split(), s.split(','), s.split(none, 1), s.rsplit(none, 1)
'a,b,,'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1), ''.split(','), ''.split(), 'aaa'.rsplit('aa')
'a\r\nb\n\nc\x0bd\n'.splitlines(), 'a\nb'.splitlines(true) ; s.partition(', '), s.rpartition('l'), s.partition('z'), s.rpartition('z')
s.startswith('  H'), s.endswith(('x', '\n')), s.startswith('H', 2) ; s.find('w'), s.rfind('l'), s.find('l', 6), s.find('z'), s.count('l')
s.replace('l', 'LL'), s.replace('l', '', 1), 'éa'.replace('', '-') ; s.upper(), s.lower(), s.title(), 'éA b'.capitalize()
'straße ﬁ ǆ'.upper(), 'ΟΔΟΣ İ'.lower(), 'ǆa'.title() ; '-'.join(words), s.removeprefix('  '), s.removesuffix('z')
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' \u2003'.isspace(), 'a1'.islower(), '1'.isupper()
'-7'.zfill(4), 'é'.ljust(3, '.'), 'é'.rjust(3), 'ab'.center(5, '*'), 'a'.center(4)
'{} {}'.format(1, 'a'), '{1}{0}{k!r}{{}}'.format(1, 2, k='v'), '{:>5}|{:<4}|{:^4}|{:05.1f}|{:03d}'.format('a', 1, 'b', x, n)
'%s is %d%%, %5.2f %-3s| %r %03d %x' % ('a', n, x, 'b', 'c', n, 255), '%s' % words, '%(b)s' % d, '%s-%s' | format(1, 2)
d | tojson ; d | tojson(indent=2) ; d | tojson(ensure_ascii=true, sort_keys=true) ; d | tojson(separators=(',', ':'))
[[], {}, big, 1e100, '<&>\'', (1, 2), {1: 2, none: 3}] | tojson(indent='\t') ; [1] | tojson(indent=0) ; '\b\f\x01' | tojson
missing | default('a'), nothing | default('a'), '' | d('a', true), missing | default ; s | trim, n | trim, missing | trim
s | length, words | count, d | length, missing | length ; s | title, s | capitalize, "a-b(c'd" | title, nothing | upper
words | first, words | last, s | last, [] | first, d | first ; words | join(', '), people | join('/', attribute='age'), [1, none] | join
words | sort, words | sort(reverse=true), words | sort(case_sensitive=true), people | sort(attribute='age,name')
d | dictsort, many | dictsort(by='value') | first, d | items | list, missing | items | list ; words | unique | list
words | min, words | max, people | max(attribute='age'), [1, 2.5] | sum, people | sum(attribute='age'), [[1], [2]] | sum(start=[])
words | reverse | list, s | reverse, 'ab' | list, d | list ; words | batch(3) | list, words | batch(3, 0) | list
words | map('upper') | list, people | map(attribute='name') | join, people | map(attribute='z', default=1) | list
words | map('replace', 'p', 'b') | list, [d] | map(attribute='A.0') | list, nothing | map('upper') | list
[0, 1, 2] | select | list, range(6) | select('odd') | list, words | reject('equalto', 'fig') | list, words | select('in', ['fig']) | list
people | selectattr('age', '>', 5) | list, people | rejectattr('z') | list | length, people | selectattr('z', 'undefined') | first
'y' if [] | select else 'n' ; '3' | int, ' 3.9 ' | int, 'x' | int(5), x | int, 'ff' | int(base=16), nothing | int, '1e3' | float, n | float
2.5 | round, 2.675 | round(2), n | round, 1250 | round(-2), x | round(0, 'floor'), 1.01 | round(1, 'ceil')
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> ') ; s | replace('l', 1), 'a' | center(5), s | wordcount
'one two three four five' | truncate(12), 'one two three four five' | truncate(9, true, '…', 0), 'short' | truncate(4)
'<a href="x">\'&' | e ; '<' + ('<' | safe) + '>' ; '<' ~ ('<' | safe) ; '<' | safe | e ; d | attr('b'), d | string, x | string | length
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list ; dict(a=1), dict(d, b=2).b, dict([('a', 1)]), namespace(a=1).a
n is divisibleby 7, n is divisibleby(2), n is even, n is not odd, n is in [7], n is ge 7, n is sameas 7, 0 is sameas false
'a' is lower, 'a' is upper, 'trim' is filter, 'nope' is test, d is sameas d
"""

TESTS = "defined undefined none boolean true false integer float number string mapping sequence iterable callable"
SUBJECTS = "missing nothing true 0 x s words d (1,2) (words|select) range namespace()"

STATEMENTS = [
    "a\n  {% if 1 %}\n b\n\t{% endif %}  \nc\n",
    "a \n {%- if 1 -%} \n b {{- ' c ' -}} \n {#- x -#} d {% endif +%}\n {%+ if 1 %}e{% endif %}\n\n",
    "  {# c #}\n  {{ 1 }}\n {% if 1 %} {% if 1 %}\n {% endif %}{% endif %}a\r\nb\rc",
    "{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nx {%- raw -%} y {%- endraw -%} z { } {{ '}}' }}",
    "{{ {'a': {'b': 1}} }}{{ [1,\n 2,] }}",
    "{% if n < 3 %}a{% elif n < 9 %}b{% elif 1 %}c{% else %}d{% endif %}",
    "{% for w in words %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for w in words if 'p' in w %}{{ w, loop.index, loop.last, loop.length }}{% endfor %}",
    "{% for w in missing %}a{% else %}b{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
    "{% for a, (b, c) in [(1, (2, 3))] %}{{ a, b, c }}{% endfor %}{% for c in 'é😀' %}{{ c }} {% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}"
    "{% for j in 'ab' %}{{ loop.index }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for w in words if not ns.done %}{{ w }}"
    "{% set ns.done = w == 'Apple' %}{% endfor %}",
    "{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% if 1 %}{% set a, b = 1, 2 %}{% endif %}{{ a, b }}{% set words = words[1:] %}{{ words }}",
    "{% set a %} x{{ n }}{% set b = 1 %} {% endset %}[{{ a }}{{ b }}]{% set c | trim | upper %} y {% endset %}{{ c }}",
    "{% filter upper | replace('A', 'b') %}a{{ n }}{% endfilter %}{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ m }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c, later, w }}{% endmacro %}{% set later = 1 %}"
    "{% for w in [1] %}{{ m('x') }}{{ m(c=1, a=2) }}{{ m() | length }}{% endfor %}",
    "{% macro f(k) %}{{ k }}{{ g(k - 1) if k }}{% endmacro %}{% macro g(k) %}{{ f(k) }}{% endmacro %}{{ f(40) }}",
    "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1, 2, z=3) }}{{ m(a=1) }}",
    "{% macro m(a) %}<{{ caller(a) }}>{% endmacro %}{% for w in words %}{% call(v) m(1) %}{{ v, w }}{% endcall %}{% endfor %}",
    "{% for w in words %}{% macro m() %}{{ w }}{% endmacro %}{{ m() }}{% endfor %}",
    "{% for w in words %}\n{% generation %}\n{{ w }}\n{% endgeneration %}\n{% endfor %}",
    "{% set a = 'x' + s %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, c + c }}",
    "{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [a] %}{{ a, b, c, b + b }}",
    "{% set a = [[[1] * 9]] + [[[2]]] %}{{ a | map('sum', start=a) | list }}",
    "{% if false %}{{ 1 | nonesuch }}{% endif %}fine",
]

FAULTS = r"""
missing.a ; missing[0] ; missing + 1 ; missing() ; 'a' + 1 ; 'a' + nothing ; 1 < 'a' ; 1 // 0 ; 1 in n ; 1 in s ; -s
nothing | length ; missing | tojson ; words.append(1) ; d.update({}) ; s.nonesuch() ; s.split('') ; words[::0] ; s | items | list
1 + ; (1 ; 'a ; a b ; 1 | nonesuch ; 1 is nonesuch ; '%s %s' % 1 ; '{} {}'.format(1) ; raise_exception('no') ; range(100001) ; s.index('z')
"""


def each_of(text: str) -> list[str]:
    return ["{{ " + one + " }}" for line in text.strip().split("\n") for one in line.split(" ; ")]


def expected(source: str) -> str | None:
    try:
        return str(_compile_jinja_template(source).render(VARIABLES))
    except Exception:
        return None


def actual(probe: Probe, source: str) -> str | None:
    try:
        return str(probe.jinja(source, VARIABLES)["text"])
    except Refused:
        return None


@pytest.mark.parametrize("source", each_of(EXPRESSIONS) + STATEMENTS)
def test_a_template_renders_as_in_jinja2(probe: Probe, source: str) -> None:
    assert probe.jinja(source, VARIABLES)["text"] == expected(source)


def test_each_test_agrees_on_each_kind_of_value(probe: Probe) -> None:
    for subject in SUBJECTS.split():
        source = "".join(f"{name}={{{{ {subject} is {name} }}}} " for name in TESTS.split())
        assert probe.jinja(source, VARIABLES)["text"] == expected(source), subject


def test_white_space_is_controlled_as_in_jinja2(probe: Probe) -> None:
    rng = random.Random(1)
    signs = list(itertools.product(["", "-", "+"], repeat=2))
    tags = [f"{{%{a} set a = 1 {b}%}}" for a, b in signs] + [f"{{#{a} c {b}#}}" for a, b in signs]
    pieces = [*tags, "{{ 1 }}", "{{- 1 -}}", *["\n", " ", "\t", "x", "\r\n", "\u00a0"] * 4]
    for _ in range(300):
        source = "".join(rng.choices(pieces, k=10))
        assert probe.jinja(source)["text"] == expected(source), ascii(source)


def test_operators_bind_as_in_jinja2(probe: Probe) -> None:
    rng = random.Random(2)
    operands = ["n", "x", "2", "0", "-3", "true", "'a'", "[1]", "n | abs", "x is number"]
    operators = ["+", "-", "*", "/", "//", "~", "==", "<", ">=", "in", "and", "or", "and not"]
    for _ in range(400):
        tail = [f"{rng.choice(operators)} {rng.choice(operands)}" for _ in range(rng.randint(1, 3))]
        source = f"{{{{ {rng.choice(operands)} {' '.join(tail)} }}}}"
        assert actual(probe, source) == expected(source), source


@pytest.mark.parametrize("source", each_of(FAULTS))
def test_what_jinja2_refuses_is_refused_with_its_line(probe: Probe, source: str) -> None:
    assert expected(source) is None
    with pytest.raises(Refused, match=r"^line 3: "):
        probe.jinja("{{ 1 }}\n\n" + source, VARIABLES)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{% include 'a' %}", "the tag 'include' is not supported"),
        ("{% for a in [] recursive %}{% endfor %}", "'recursive' loop is not supported"),
        ("{{ 'a' | urlize }}", "the filter 'urlize' is not supported"),
        ("{{ 'a'.swapcase() }}", "the method 'swapcase' of a string is not supported"),
        ("{{ range(*[1]) }}", "'*' before an argument is not supported"),
        ("{% if 1 %}", "expected 'endif'"),
        ("{% break %}", "'break' is outside a loop"),
        ("{{ raise_exception('Roles must\\nalternate') }}", "Roles must alternate"),
        ("{{ 'a' * 10 ** 12 }}", "more than 64 MiB"),
        ("{{ [1] * 10 ** 12 }}", "more than 512 MiB"),
        ("{{ 10 ** 100 }}", "more than 64 bits"),
        ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "nested more than 100 deep"),
        ("{{ a" + ".b" * 5000 + " }}", "nested more than 100 deep"),
        ("{{ " + "not " * 5000 + " }}", "nested more than 100 deep"),
        ("{% if 1 %}" * 5000, "nested more than 100 deep"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "more than 1000 deep"),
        (
            "{% set ns = namespace(a=1) %}{% for i in range(999) %}{% set ns.a = [ns.a] %}{% endfor %}",
            "nested more than 256 deep",
        ),
        ("x" * (2**20 + 1), "more than 1048576 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_its_cause(probe: Probe, source: str, words: str) -> None:
    with pytest.raises(Refused) as refusal:
        probe.jinja(source)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% if b %}{% endif %}"
        "{% endfor %}{% endfor %}",
        "{% set ns = namespace(a=1) %}{% for i in range(99) %}{% set ns.a = [ns.a, ns.a] %}"
        "{% endfor %}{{ ns.a == ns.a }}",
        "{% set a = 'a' * 100000 %}{% for i in range(999) %}{{ 'b' in a }}{% endfor %}",
    ],
)
def test_work_inside_an_operator_counts_as_steps(probe: Probe, source: str) -> None:
    with pytest.raises(Refused, match="more than 100000 steps"):
        probe.jinja(source, steps=100_000)


def test_gathering_a_long_conversation_takes_linear_steps(probe: Probe) -> None:
    source = (
        "{% set ns = namespace(out='', seen=[]) %}{% for m in messages[::-1] %}"
        "{% set ns.out = ns.out + '<' + m + '>' %}{% set ns.seen = ns.seen + [m] %}"
        "{% set rest = messages[loop.index:] %}{% endfor %}{{ ns.out | length, ns.seen | length }}"
    )
    reply = probe.jinja(source, {"messages": ["a" * 98] * 5000}, steps=5000 * 100)
    assert reply["text"] == "(500000, 5000)"


@pytest.mark.parametrize(
    "source",
    [
        "{% for i in range(9) %}{% if not ns.a %}{% set ns.a = i > 3 %}{{ i }}{% endif %}{% endfor %}",
        "{% for i in range(9) %}{% if loop.last %}x{% endif %}{% endfor %}",
        "{% for i in range(9) %}{% if not ns.a %}{% set ns.a = [loop] %}"
        "{% elif ns.a[0].index == 5 %}x{% endif %}{% endfor %}",
        "{% macro m() %}{% set ns.a = ns.a + 1 %}{% endmacro %}"
        "{% for i in range(9) %}{% if m() %}{% endif %}{% endfor %}{{ ns.a }}",
        "{% for i in range(9, -9, -4) if i != 1 %}{{ i, loop.length, loop.nextitem }}{% endfor %}",
        "{% for i in range(3, 3) %}x{% else %}y{% endfor %}{{ range(-2, 9, 5) | list }}",
        "{% macro range(n) %}ab{% endmacro %}{% for i in range(3) %}{{ i }}.{% endfor %}",
    ],
)
def test_a_loop_skips_only_passes_that_would_do_nothing(probe: Probe, source: str) -> None:
    source = "{% set ns = namespace(a=0) %}" + source
    assert probe.jinja(source)["text"] == expected(source)


def test_a_long_chain_of_namespaces_is_freed_without_recursion(probe: Probe) -> None:
    source = (
        "{% set ns = namespace(a=1) %}{% for i in range(50000) %}"
        "{% set ns.a = namespace(b=ns.a, c=ns) %}{% endfor %}done"
    )
    assert probe.jinja(source)["text"] == "done"


def test_the_time_is_the_callers(probe: Probe) -> None:
    assert probe.jinja("{{ strftime_now('%A %-d %b %Y') }}")["text"] == "Sunday 9 Mar 2025"


@pytest.mark.parametrize(
    "expression",
    [
        *[
            "'a' + v + 'a'",
            "'a' ~ v",
            "(' a' + v + ' ') | trim",
            "('a' + v)[::-1]",
            "(v + 'a')[1:]",
        ],
        *["('a' + v) | upper | lower", "('a' + v).split('a') | join('a')", "v | list | join('a')"],
        *[
            "('a' + v) | replace('a', 'aa')",
            "'a%sa' % v",
            "'a{:>9}'.format(v)",
            "[v, 'a'] | string",
        ],
        *["{'a': v} | tojson(indent=1)", "d | tojson", "(v + '\na') | indent", "('a' + v) | e"],
        *["v * 2 + 'a'", "m(v)", "d | dictsort | first | join('a')", "strftime_now(v)"],
    ],
)
def test_the_callers_bytes_are_known_wherever_they_end_up(probe: Probe, expression: str) -> None:
    source = (
        "{% macro m(x) %}a{{ x }}{% endmacro %}{% set y %}{{ "
        + expression
        + " }}{% endset %}{{ y }}"
    )
    reply = probe.jinja(source, {"v": "xyz", "d": {"xy": "z"}})
    marked = {at for begin, end in reply["spans"] for at in range(begin, end)}
    assert marked == {at for at, letter in enumerate(reply["text"]) if letter in "xyz"} != set()
