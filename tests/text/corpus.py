"""Texts on which tokenizers disagree if they can: a mixed corpus, and seeded random Unicode."""

import random

SCRIPTS = [
    "The harbour's lights came on at 6:45 p.m., and we'd counted 1,204,977 gulls by then.",
    "I'M SURE THEY'LL SAY IT'S FINE; she'Ll see, o'ſullivan's kin aren't. don’t 'tis 'S",
    "Über den Fluß führt eine große Brücke. L'été dernier, où étais-tu ? ¿Qué pasó, niño?",
    "İstanbul'da ılık bir gün. Zażółć gęślą jaźń. Tiếng Việt có nhiều dấu. ǅungla ǈ ﬁne ﬆ",
    "Вечером над рекой поднялся туман. ΟΔΥΣΣΕΥΣ ταξίδεψε πολύ. Բարեւ ձեզ. გამარჯობა",
    "ذَهَبَ الوَلَدُ إلى السوق ٣٤٥ مرة. שָׁלוֹם לכולם. \u200fمرحبا\u200e ﷺ",
    "आज मौसम बहुत अच्छा है। क़िला १२३ আমি বাংলা পড়ি। தமிழ் ஒரு மொழி. ಕನ್ನಡ",
    "今天的天气很好，我们去公园散步吧。東京タワーへ行きましょう！ｶﾞｷﾞ ＡＢＣ１２３ 𠮷野家",
    "오늘은 날씨가 좋네요. \u1112\u1161\u11ab\u1100\u1173\u11af 가\u11a7",
    "วันนี้อากาศดีมาก ሰላም ᠮᠣᠩ\u180eᠭᠣᠯ",
    "e\u0301 a\u0323\u0302 a\u0302\u0323 \u212b \u2126 q\u0307\u0323 \u0344 ½ x² Ⅻ ㈱ ™ ① ℌ",
    "😀😀 👩\u200d👩\u200d👧 👍🏽 🇳🇿🇯🇵 ❤\ufe0f 1\ufe0f\u20e3 🫨🪿",
    "∑∫√ ≤ → €£¥ ┌─┐ \U0002ebf0\U00031350",
]

CODE = [
    "def area(radius: float) -> float:\n    if radius < 0:\n        raise ValueError(radius)\n\n\n",
    'for (auto i = 0u; i != n; ++i) {\r\n\tsum += v[i] * 0x1F;  // why?\r\n}\r\n#include "a.h"\r\n',
    '{"name":"getHTTPResponse_v2","ids":[1,22,333,4444,55555],"at":"2031-04-09T08:00:00Z"}',
    "<ul>\n  <li><a href='/a/b?x=1&y=%20'>link</a></li>\n</ul>\n/* c */ //\n/\n$ ls -la ~/ | wc",
    "| a | b |\n|---|---|\n| 3.14159 | -1e-9 |\n\n# Title\n==========\n* one\n*   two...!!!",
]

WHITESPACE = [
    *["", " ", "  ", "\n", "\t", " a", "a ", "  a  b   ", "a\n", "\n\n a", " \n \n  \n", "a  1"],
    "a\u00a0b\u2003\u2003c\u3000d\u0085e\u2028f\u180e\u180e g\u200b \u001c\u001fh\x0b\x0ci",
    "\ufeffa\x00b\x7f\ufffd\U0010ffff",
    "▁ ▁a ▁▁b Ġc <0x41>",
    " " * 131 + "x" + "\n" * 70 + "=" * 200 + "a" * 99 + "1234567890" * 9,
]

MARKED = [
    "<s>[INST] Hello [/INST] Hi.</s><s> again</s>\n<unk> </s",
    "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think><|im_end",
    "<|endoftext|><|endoftext|> <|endoftext|>a<|<|endoftext|>|> <|endoftext",
    "<start_of_turn>user\n\n\n  x<end_of_turn><unused7><unused77><unused777><unused7777>",
    "<｜begin▁of▁sentence｜><｜User｜>2+2?<｜Assistant｜>",
]

MIXED = [*SCRIPTS, *CODE, *WHITESPACE, *MARKED]


def random_texts(count: int, extra: list[str]) -> list[str]:
    """Texts glued from scraps of the corpus, white space, `extra` and any code point."""
    rng = random.Random(2)
    whole = "".join(MIXED)

    def scrap() -> str:
        start = rng.randrange(len(whole))
        limit = rng.choice([0x80, 0x800, 0x3400, 0xD800, 0x20000, 0x110000])
        code = rng.randrange(limit)
        return rng.choice(
            [
                whole[start : start + rng.randint(1, 12)],
                whole[start] * rng.randint(1, 5),
                rng.choice([" ", " ", "  ", "\n", "\r\n", "\t", "'s", "12"]),
                rng.choice(extra or [" "]),
                "?" if 0xD800 <= code < 0xE000 else chr(code),
            ]
        )

    return ["".join(scrap() for _ in range(rng.randint(1, 14))) for _ in range(count)]


def long_runs(size: int) -> dict[str, str]:
    """Texts of about `size` bytes that take quadratic time if anything is done naively."""
    rng = random.Random(3)
    units = {
        "spaces": " ",
        "newlines": " \n",
        "one letter": "a",
        "capitals": "A",
        "digits": "1234567890",
        "punctuation": "=-",
        "Chinese": "今天的天气很好",
        "combining marks": "\u0301\u0323",
        "near-miss added tokens": "<|endoftext|<|im_start<unused7",
    }
    runs = {name: unit * (size // len(unit.encode())) + "x" for name, unit in units.items()}
    runs["no spaces"] = "".join(rng.choices("etaoinshrdlu", k=size))
    return runs
