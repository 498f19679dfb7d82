"""Oriel's templates and prompts, reached through the program that prompt_probe.cpp describes."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tests.e2e.support.server import build_dir

PROGRAM = build_dir() / "tests/text/prompt_probe"
ROLES = ["system", "developer", "user", "assistant", "tool"]
ENDINGS = ["prompt", "continue", "closed"]

Json = dict[str, Any]


class Refused(Exception):
    pass


@dataclass
class Prompt:
    text: str
    tokens: list[int]
    boundaries: list[int]
    opening: str
    seconds: float


def _json_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _message(message: Json) -> Json:
    calls = [
        call["function"]
        | {"id": call["id"], "arguments": _json_text(call["function"]["arguments"])}
        for call in message.get("tool_calls", [])
    ]
    return message | {"role": ROLES.index(message["role"]), "tool_calls": calls}


def _tool(tool: Json, with_definition: bool) -> Json:
    fields: Json = dict(tool["function"])
    if "parameters" in fields:
        fields["parameters"] = json.dumps(fields["parameters"])
    return fields | {"definition": json.dumps(tool) if with_definition else None}


class Probe:
    """Conversations are given as transformers takes them. Arguments may be text, too."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([PROGRAM], stdin=pipe, stdout=pipe, encoding="utf-8")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        assert self.process.returncode == 0

    def jinja(self, source: str, variables: Json | None = None, **limits: int) -> Json:
        return self._ask(do="jinja", source=source, variables=json.dumps(variables or {}), **limits)

    def load(
        self, folder: Path, file: Path | None = None, date: str | None = None, harmony: bool = False
    ) -> Json:
        name = file and str(file)
        return self._ask(do="load", folder=str(folder), file=name, date=date, harmony=harmony)

    def render(
        self,
        messages: Sequence[Json],
        tools: Sequence[Json] | None = None,
        ending: str = "prompt",
        effort: str | None = None,
        with_definitions: bool = True,
        **kwargs: object,
    ) -> Prompt:
        reply = self._ask(
            do="render",
            messages=[_message(message) for message in messages],
            tools=[_tool(tool, with_definitions) for tool in tools or []],
            ending=ENDINGS.index(ending),
            effort=effort,
            kwargs=json.dumps(kwargs),
        )
        return Prompt(**reply)

    def _ask(self, **request: object) -> Json:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply: Json = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise Refused(reply["error"])
        return reply
