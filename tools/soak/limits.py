"""Times the refusal of input past each limit, under a memory cap: python -m tools.soak.limits"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .model import is_sanitized, memory_of, processor_seconds_of, tiny_server

MIB = 1 << 20
MEMORY_CAP = 512 * MIB  # Beyond what the server has mapped when it is ready.
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
USER = {"role": "user", "content": "p"}


@dataclass(frozen=True)
class Refusal:
    name: str
    right: bool  # It is a 4xx, and gives the limit.
    message: str
    seconds: float
    processor_seconds: float
    peak_memory: int


def cases() -> Iterator[tuple[str, str, dict[str, Any], int]]:
    """Each has a name, a route, the fields that break a limit, and that limit."""

    def tools(count: int, name: str = "f") -> dict[str, Any]:
        return {"tools": [{"function": {"name": f"{name}{i}"}} for i in range(count)]}

    def schema(value: Any) -> dict[str, Any]:
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": value}}}

    yield "header", "/" + "x" * 40_000, {}, 32 << 10
    yield "body", COMPLETIONS, {"other": "x" * (16 * MIB)}, 16 * MIB
    yield "JSON depth", COMPLETIONS, {"other": json.loads("[" * 64 + "]" * 64)}, 64
    yield "JSON values", COMPLETIONS, {"other": [0] * 2**21}, 2**21
    yield "prompt bytes", COMPLETIONS, {"prompt": "p" * (15 * MIB)}, 2**17
    yield "chat bytes", CHAT, {"messages": [USER | {"content": "p" * (15 * MIB)}]}, 2**17
    yield "context", COMPLETIONS, {"prompt": "p" * 2**17}, 2**17
    yield "prompts", COMPLETIONS, {"prompt": ["p"] * 1025}, 1024
    yield "n", COMPLETIONS, {"n": 129}, 128
    yield "choices", COMPLETIONS, {"prompt": ["p"] * 9, "n": 128}, 1024
    yield "prompt tokens", COMPLETIONS, {"prompt": "p" * 70_000, "n": 128}, 2**23
    echoed = {"prompt": ["</s>" * 70_000] * 2, "n": 128, "echo": True}
    yield "echoed bytes", COMPLETIONS, echoed, 2**26
    yield "scored tokens", COMPLETIONS, {"n": 128, "max_tokens": 10_000, "logprobs": 0}, 2**20
    yield "logprobs", COMPLETIONS, {"n": 128, "max_tokens": 4000, "logprobs": 20}, 2**23
    yield "stop strings", COMPLETIONS, {"stop": ["x"] * 65}, 64
    yield "a stop string", COMPLETIONS, {"stop": "x" * 1025}, 1024
    yield "stop tokens", COMPLETIONS, {"stop_token_ids": [1] * 257}, 256
    yield "biases", COMPLETIONS, {"logit_bias": dict.fromkeys(range(8193), 0)}, 8192
    yield "salt", COMPLETIONS, {"cache_salt": "x" * 1025}, 1024
    yield "messages", CHAT, {"messages": [USER] * (2**15 + 1)}, 2**15
    yield "parts", CHAT, {"messages": [USER | {"content": ["p"] * 4097}]}, 4096
    yield "a speaker's name", CHAT, {"messages": [USER | {"name": "x" * 1025}]}, 1024
    yield "tools", CHAT, tools(1025), 1024
    yield "a tool's name", CHAT, tools(1, "f" * 256), 256
    yield "schema bytes", CHAT, schema({"title": "x" * MIB}), MIB
    yield "template arguments", CHAT, {"chat_template_kwargs": {"a": "x" * MIB}}, MIB


def refusals() -> Iterator[Refusal]:
    with (
        tempfile.TemporaryDirectory() as folder,
        tiny_server(Path(folder), "--kv-cache-size", "64MiB") as server,
    ):
        if not is_sanitized(server):
            cap = memory_of(server, "VmData") + MEMORY_CAP
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        for name, route, fields, limit in cases():
            least: dict[str, Any] = {"messages": [USER]} if route == CHAT else {"prompt": "p"}
            body = json.dumps(least | fields).encode()
            began, used = time.monotonic(), processor_seconds_of(server)
            answer = server.request("POST", route, body)
            took, used = time.monotonic() - began, processor_seconds_of(server) - used
            message = answer.body[:300].decode()
            right = 400 <= answer.status < 500 and f" {limit}" in message
            yield Refusal(name, right, message, took, used, server.peak_memory())
        server.complete("p")


def main() -> int:
    """The second is one of the server's processor time, which a busy machine does not stretch."""
    failed = False
    for one in refusals():
        times = f"{one.seconds:6.3f} s, {one.processor_seconds:5.2f} s of processor"
        print(f"{one.name:20}{times}, peak {one.peak_memory // MIB} MiB")
        if not one.right or one.processor_seconds >= 1:
            print(f"  FAILED: {one.message}")
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
