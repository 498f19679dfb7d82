"""Oriel's grammars, reached through the program that grammar_probe.cpp describes."""

import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

from tests.e2e.support.server import build_dir

PROGRAM = build_dir() / "tests/text/grammar/grammar_probe"
SCALE = int(os.environ.get("ORIEL_GRAMMAR_SCALE", "1"))  # Of the random tests.
Json = dict[str, Any]

TEXT, TOKEN, SEQUENCE, CHOICE, REPEAT, JSON, BARE_STRING, FREE_TEXT = range(8)
ANY_ORDER, REGEX, GRAMMAR = range(8, 11)
SPECIALS = ["<stop>", "<mark>"]
CLOSING = [b'"', b"}", b"]", b",", b":", b"@", b".", b'"}', b'",']


def json_rule(schema: Any, **fields: Any) -> Json:
    return {"kind": JSON, "text": json.dumps(schema), **fields}


def awkward_pieces() -> list[bytes]:
    """Every byte, and tokens that straddle each boundary a grammar has."""
    words = r"""
        {" "} ": ":" ", "," "] [" ]} }] }, ], [[ ]] {} [] "" ":{" ":[ true false null 00 12 255 -1
        0. .5 1e e+ e-3 2024 -02- :00 \" \\ \n \u \u00 \ud83d \ude42 \"" a" b", name id type kind
        the ing abc foo FOO Ab a1 x_y .com http :// é 日本 🙂 é" </ <call> </call> ll> x<ca
        >{ abcdefgh ,1 1,1 ,1, 1] "a","a" ","a a","a" a' ', 'a '] \x True
        {"a":1,"a" ,"a": true,true "a"
    """
    pieces = [word.encode() for word in words.split()]
    pieces += [
        b"  ",
        b" " * 31,
        b"\n  ",
        b",\n",
        b' "',
        b'": ',
        b" the",
        b" a+",
        b" \xc3",
        b".\n",
        b'"\n',
        b" <",
    ]
    pieces += [b"\xe6\x97", b"\xf0\x9f", b"\x99\x82", b"\xa9a", b'\xa9"', b"a\xc3", b"\xed\xa0"]
    return [bytes([byte]) for byte in range(256)] + pieces


def write_tokenizer(pieces: list[bytes], folder: Path) -> Path:
    """A byte-level tokenizer whose ids are the pieces' indices, and then SPECIALS."""
    shown = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in shown]
    letters = {byte: 256 + i for i, byte in enumerate(hidden)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    vocab = {piece.decode("latin-1").translate(letters): i for i, piece in enumerate(pieces)}
    file = {
        "added_tokens": [
            {"id": len(pieces) + i, "content": content, "special": True}
            for i, content in enumerate(SPECIALS)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(file))
    return folder


class Probe:
    def __init__(self, pieces: list[bytes], folder: Path) -> None:
        self.pieces = pieces + [special.encode() for special in SPECIALS]
        self.ids = {piece: i for i, piece in enumerate(pieces)}
        self.stop, self.mark = len(pieces), len(pieces) + 1
        self.random = random.Random(0)
        self.process = subprocess.Popen(
            [PROGRAM, write_tokenizer(pieces, folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def error(self, rule: Json) -> str:
        return str(self.ask(rule)["error"])

    def close(self) -> None:
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, rule: Json, **request: Any) -> Json:
        assert self.process.stdin and self.process.stdout
        line = json.dumps({"rule": rule, "stop": [self.stop], **request})
        print(line, file=self.process.stdin, flush=True)
        reply: Json = json.loads(self.process.stdout.readline())
        if "broken" in reply:
            ids = json.loads(reply["broken"].partition(", after ")[2] or "[]")
            raise AssertionError(f"{reply['broken']}: {[self.pieces[i] for i in ids]} in {rule}")
        return reply

    def tokens(self, text: str | bytes, longest: bool = False) -> list[int]:
        """One of the ways to cut `text`. The spelling of `mark` becomes that token."""
        rest = text.encode() if isinstance(text, str) else text
        tokens = []
        while rest:
            fits = [self.ids[rest[:n]] for n in range(1, 33) if rest[:n] in self.ids]
            token = fits[-1] if longest else self.random.choice(fits)
            tokens.append(self.mark if rest.startswith(b"<mark>") else token)
            rest = rest[len(self.pieces[tokens[-1]]) :]
        return tokens

    def accepted(self, rule: Json, texts: list[Any]) -> list[Any]:
        """Those of `texts` that the masks allow token by token, and then allow to stop."""
        feed = [self.tokens(text) for text in texts]
        reply = self.ask(rule, feed=feed)
        assert "error" not in reply, reply["error"]
        return [t for t, ids, n in zip(texts, feed, reply["feed"], strict=True) if n > len(ids)]

    def walk(self, rule: Json, count: int, audit: int = 0) -> Json:
        favoured = [self.ids[piece] for piece in CLOSING if piece in self.ids]
        favoured += [self.stop, self.mark]
        reply = self.ask(rule, walks=count, audit=audit, length=600, favoured=favoured)
        assert "error" not in reply, reply["error"]
        return reply

    def replies(self, rule: Json, count: int, audit: int = 0) -> list[str]:
        """Of `count` random replies, those that came to a stop. Each must be valid UTF-8."""
        walks = [ids for ids in self.walk(rule, count, audit)["walks"] if ids[-1] == self.stop]
        return [b"".join(self.pieces[i] for i in ids[:-1]).decode() for ids in walks]
