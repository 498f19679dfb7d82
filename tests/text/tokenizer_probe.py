"""Oriel's tokenizer, reached through the program that tokenizer_probe.cpp describes."""

import subprocess
from array import array
from pathlib import Path
from typing import Self

from tests.e2e.support.server import build_dir

PROGRAM = build_dir() / "tests/text/tokenizer_probe"


class Probe:
    """The tokenizer of one folder. `seconds` is how long it took over its last reply."""

    def __init__(self, folder: Path) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([PROGRAM, folder], stdin=pipe, stdout=pipe, stderr=pipe)
        self.seconds = 0.0
        self.size = int(self._reply())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None:
            self.process.kill()
            self.process.wait()
            return
        _, errors = self.process.communicate()
        assert self.process.returncode == 0, errors.decode()

    def encode(self, text: str, add_special: bool = True, parse_special: bool = True) -> list[int]:
        verb = "encode" if parse_special else "literal"
        return array("i", self._ask(verb, add_special, text.encode())).tolist()

    def decode(self, ids: list[int], skip_special: bool = False) -> str:
        return self._ask("decode", skip_special, array("i", ids).tobytes()).decode()

    def _ask(self, verb: str, flag: bool, body: bytes) -> bytes:
        assert self.process.stdin
        self.process.stdin.write(f"{verb} {flag:d} {len(body)}\n".encode() + body)
        self.process.stdin.flush()
        return self._reply()

    def _reply(self) -> bytes:
        assert self.process.stdout
        header = self.process.stdout.readline()
        if not header:
            raise RuntimeError(self.process.communicate()[1].decode())
        size, microseconds = map(int, header.split())
        self.seconds = microseconds / 1e6
        body: bytes = self.process.stdout.read(size)
        return body
