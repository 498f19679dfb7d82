"""Clients that each try to take all of one shared thing, with a key of their own."""

import asyncio
import contextlib
import json
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from .traffic import Traffic, framed, is_clean_refusal, is_whole_answer, status_of

CHAT = "/v1/chat/completions"
KEYS = [f"key-{name}" for name in ("giant", "hoarder", "deaf", "uploader", "schemer")]
GIANT_KEY, HOARDER_KEY, DEAF_KEY, UPLOADER_KEY, SCHEMER_KEY = KEYS
GIANT_BYTES = 15_000_000
HOLD_SECONDS = 20


def chat(key: str, text: str, **fields: Any) -> bytes:
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 4} | fields
    return framed(CHAT, key, json.dumps(body).encode())


def schema_format(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}


class Neighbours:
    def __init__(self, traffic: Traffic, held: int) -> None:
        """`held` is how many uploads stay unfinished, and how many connections stay silent."""
        self.traffic = traffic
        self.held = held
        self.rng = traffic.rng
        self.giants = [
            chat(GIANT_KEY, "p" * GIANT_BYTES),
            chat(GIANT_KEY, "pq " * (GIANT_BYTES // 3), response_format=schema_format({})),
        ]

    def start(self) -> None:
        counts = {
            self._giant: 2,
            self._hoarder: 4,
            self._schemer: 4,
            self._deaf: 1 + self.held // 20,
            self._uploader: self.held,
            self._stranger: self.held,
        }
        for neighbour, count in counts.items():
            for _ in range(count):
                self.traffic.add(self._repeat(neighbour))

    async def _repeat(self, neighbour: Callable[[], Awaitable[None]]) -> None:
        while self.traffic.running:
            await asyncio.sleep(self.rng.random())
            await neighbour()

    async def _giant(self) -> None:
        """Sends a chat that is far too long for the context."""
        reply = await self.traffic.exchange(self.rng.choice(self.giants))
        refused = status_of(reply) == 400 and b"context_length_exceeded" in reply
        self.traffic.judge("giant", refused or is_clean_refusal(reply), reply)

    async def _hoarder(self) -> None:
        """Asks to have a prompt retained that it never sends again."""
        hint: Any = self.rng.choice(
            [
                {"prompt_cache_key": self.traffic.text(8), "prompt_cache_retention": "24h"},
                {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
            ]
        )
        await self._ask("hoarded", chat(HOARDER_KEY, self.traffic.text(500), **hint))

    async def _schemer(self) -> None:
        """Sends a schema that is slow to compile. Only those that are refused at the end are new
        each time, or the cache of grammars would grow until its own limit, and hide a leak."""
        refused = self.rng.random() < 0.7
        name = self.traffic.text(12 if refused else 1)
        fields: dict[str, Any] = {"kind": {"enum": [f"{name}{i**5}" for i in range(1000)]}}
        for length in [*range(6, 13), *([16] if refused else [])]:
            fields[f"{name}{length}"] = {"type": "string", "pattern": f"^[a-z]*p[a-z]{{{length}}}$"}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        request = chat(SCHEMER_KEY, "p", response_format=schema_format(schema))
        await self._ask("costly schema", request, refused)

    async def _deaf(self) -> None:
        """Starts a long stream, and never reads it."""
        fields = {"max_tokens": 900, "stream": True, "logprobs": True, "top_logprobs": 5}
        await self._hold("unread stream", chat(DEAF_KEY, self.traffic.text(20), **fields))

    async def _uploader(self) -> None:
        request = framed(CHAT, UPLOADER_KEY, b" " * self.rng.choice([1000, 1_000_000]))
        await self._hold("held upload", request[: min(len(request) // 2, 50_000)])

    async def _stranger(self) -> None:
        await self._hold("silent connection", self.rng.choice([b"", b"POST /v1/"]))

    async def _ask(self, kind: str, request: bytes, refused: bool = False) -> None:
        reply = await self.traffic.exchange(request)
        right = status_of(reply) == 400 if refused else is_whole_answer(reply, CHAT, streamed=False)
        self.traffic.judge(kind, right or is_clean_refusal(reply), reply)

    async def _hold(self, kind: str, sent: bytes) -> None:
        connection: socket.socket = await self.traffic.connect(slow=True)
        with connection, contextlib.suppress(ConnectionError):  # The server may close it.
            await asyncio.get_running_loop().sock_sendall(connection, sent)
            self.traffic.counts[kind] += 1
            for _ in range(HOLD_SECONDS):
                if self.traffic.running:
                    await asyncio.sleep(1)
