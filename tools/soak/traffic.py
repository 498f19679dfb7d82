"""Clients, good and bad. They use bare sockets and parse nothing, so that they cost little."""

import asyncio
import collections
import json
import random
import socket
import struct
import time
from collections.abc import Coroutine
from typing import Any

# What a whole stream has near its end.
ENDINGS = {
    "/v1/completions": [b"data: [DONE]"],
    "/v1/chat/completions": [b"data: [DONE]"],
    "/v1/responses": [b'"type":"response.incomplete"', b'"type":"response.completed"'],
    "/v1/messages": [b"event: message_stop"],
}
FAILURES = [b'data: {"error"', b"event: error", b"event: response.failed"]
FLOODING_KEYS = ["key-a", "key-a", "key-a", "key-b", "key-c"]
PATIENCE = 600  # Seconds of silence after which a request counts as lost.


def framed(path: str, key: str, body: bytes, headers: str = "") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {key}\r\nConnection: close\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


BAD_REQUESTS = [
    (framed("/tokenize", "key-b", b'{"prompt": "p'), 400),
    (framed("/tokenize", "key-b", b"[" * 5000), 400),
    (framed("/v1/messages", "key-b", b'{"messages": 5}'), 400),
    (framed("/v1/completions", "key-c", b'{"prompt": "%s"}' % (b"p" * 300_000)), 400),
    (framed("/v1/completions", "no-key", b"{}"), 401),
    (framed("/v1/completions", "key-a", b"{}", "Origin: http://other.test\r\n"), 403),
    (framed("/nothing", "key-a", b"{}"), 404),
    (b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n", 413),
    (b"GET /" + b"x" * 40_000, 431),
    (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400),
]


def status_of(reply: bytes) -> int:
    return int(reply[9:12]) if reply.startswith(b"HTTP/1.1 ") else 0


def is_clean_refusal(reply: bytes) -> bool:
    head, _, body = reply.partition(b"\r\n\r\n")
    return status_of(reply) == 429 and b"Retry-After: " in head and b"rate_limit_error" in body


def is_whole_answer(reply: bytes, route: str, streamed: bool) -> bool:
    head, _, body = reply.partition(b"\r\n\r\n")
    if status_of(reply) != 200:
        return False
    if not streamed:
        return b"Content-Length: %d\r\n" % len(body) in head and b'"usage"' in body
    ended = body.endswith(b"\r\n0\r\n\r\n") and any(end in body for end in ENDINGS[route])
    return ended and not any(failure in body for failure in FAILURES)


class Traffic:
    """Each answer brings on `load` new requests, so the load is that many times the capacity,
    whatever the machine. Requests that are bad or abandoned come on top."""

    def __init__(self, address: tuple[str, int], load: int, tokens: int, seed: int) -> None:
        self.address = address
        self.load = load
        self.tokens = tokens
        self.rng = random.Random(seed)
        self.prefixes = [self.text(100) for _ in range(8)]
        self.counts: collections.Counter[str] = collections.Counter()
        self.faults: list[str] = []
        self.streams: dict[object, float] = {}  # When each that is open was sent.
        self.tasks: set[asyncio.Task[None]] = set()
        self.running = True

    def launch(self, count: int) -> None:
        for _ in range(count if self.running else 0):
            clients = [self._patient()]
            if self.rng.random() < 0.15:
                clients.append(self._leaver())
            if self.rng.random() < 0.1:
                clients.append(self._vandal())
            for client in clients:
                self.add(client)

    def add(self, client: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(client)
        self.tasks.add(task)
        task.add_done_callback(self._forget)

    def open_streams(self) -> int:
        """Those that are too old to be waiting for a refusal."""
        sent_by = time.monotonic() - 0.5
        return sum(sent < sent_by for sent in self.streams.values())

    def _forget(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.faults.append(f"a client failed: {error!r}")

    def judge(self, kind: str, right: bool, reply: bytes) -> None:
        self.counts[kind] += 1
        if not right:
            self.faults.append(f"{kind}: {reply[:200]!r} ... {reply[-300:]!r}")

    def text(self, length: int) -> str:
        return "".join(self.rng.choices("pqrstuvw", k=length))

    def _request(self, route: str, streamed: bool) -> bytes:
        rng = self.rng
        text = rng.choice(self.prefixes) + self.text(rng.randint(1, 100))
        tokens = rng.randint(1, 2 * self.tokens)
        body: dict[str, Any] = {"stream": streamed, "priority": rng.choice([0, 0, 0, -1, 1])}
        if route == "/v1/completions":
            body |= {"prompt": text, "max_tokens": tokens, "n": rng.choice([1, 1, 1, 2])}
            body["logprobs"] = rng.choice([None, None, None, 3])
        elif route == "/v1/responses":
            # The store would grow until its own limit, and hide a leak.
            body |= {"input": text, "max_output_tokens": tokens, "store": False}
        else:
            body |= {"messages": [{"role": "user", "content": text}], "max_tokens": tokens}
        return framed(route, rng.choice(FLOODING_KEYS), json.dumps(body).encode())

    async def _patient(self) -> None:
        await asyncio.sleep(self.rng.random())
        route = self.rng.choice(list(ENDINGS))
        streamed = self.rng.random() < 0.9
        slow = self.rng.random() < 0.05
        ticket = object()
        if streamed:
            self.streams[ticket] = time.monotonic()
        try:
            reply = await self.exchange(self._request(route, streamed), slow=slow)
        finally:
            self.streams.pop(ticket, None)
        if is_clean_refusal(reply):
            self.counts["refused"] += 1
            return
        kind = "answered, read slowly" if slow else "answered"
        self.judge(kind, is_whole_answer(reply, route, streamed), reply)
        self.launch(self.load)

    async def _vandal(self) -> None:
        await asyncio.sleep(self.rng.random())
        request, status = self.rng.choice(BAD_REQUESTS)
        reply = await self.exchange(request)
        self.judge("bad", status_of(reply) == status or is_clean_refusal(reply), reply)

    async def _leaver(self) -> None:
        """Leaves while it sends, waits or reads, with a close or a reset."""
        loop = asyncio.get_running_loop()
        request = self._request(self.rng.choice(list(ENDINGS)), self.rng.random() < 0.7)
        stage = self.rng.choice(["sending", "waiting", "reading"])
        with await self.connect(slow=False) as connection:
            sent = self.rng.randrange(len(request)) if stage == "sending" else len(request)
            await loop.sock_sendall(connection, request[:sent])
            if stage == "reading":
                async with asyncio.timeout(PATIENCE):
                    while (data := await loop.sock_recv(connection, 1 << 16)) and not (
                        b'"delta"' in data or b'"choices"' in data
                    ):
                        pass
            else:
                await asyncio.sleep(self.rng.random())
            if self.rng.random() < 0.5:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.counts["abandoned"] += 1

    async def connect(self, slow: bool) -> socket.socket:
        connection = socket.socket()
        connection.setblocking(False)
        if slow:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await asyncio.get_running_loop().sock_connect(connection, self.address)
        return connection

    async def exchange(self, request: bytes, slow: bool = False, pause: float = 0.2) -> bytes:
        """Pausing between reads gathers many events into each."""
        loop = asyncio.get_running_loop()
        parts: list[bytes] = []
        with await self.connect(slow) as connection:
            await loop.sock_sendall(connection, request)
            while True:
                async with asyncio.timeout(PATIENCE):
                    part = await loop.sock_recv(connection, 1 << 20)
                if not part:
                    return b"".join(parts)
                parts.append(part)
                if self.running and not part.startswith(b"HTTP/1.1 4"):
                    await asyncio.sleep(0.5 if slow else pause)
