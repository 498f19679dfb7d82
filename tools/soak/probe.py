"""A key that asks for little, and /health. Neither may ever be refused."""

import asyncio
import collections
import json
import statistics
import time

from .traffic import Traffic, framed, status_of

QUIET_KEY = "key-quiet"
PROMPT = "pqrstuvw" * 12
REQUESTS = {
    "health": b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n",
    "quiet key": framed(
        "/v1/completions", QUIET_KEY, json.dumps({"prompt": PROMPT, "max_tokens": 4}).encode()
    ),
}


class Probe:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.seconds: dict[str, list[float]] = collections.defaultdict(list)
        self.tokens: collections.Counter[str] = collections.Counter()

    async def run(self, rounds: int, pause: float) -> None:
        """Stops sooner if the traffic does."""
        for _ in range(rounds):
            for name, request in REQUESTS.items():
                began = time.monotonic()
                reply = await self.traffic.exchange(request, pause=0)
                self.seconds[name].append(time.monotonic() - began)
                self.traffic.judge(name, status_of(reply) == 200, reply)
                if name == "quiet key" and status_of(reply) == 200:
                    usage = json.loads(reply.partition(b"\r\n\r\n")[2])["usage"]
                    self.tokens["prompt"] += usage["prompt_tokens"]
                    self.tokens["cached"] += usage["prompt_tokens_details"]["cached_tokens"]
            if not self.traffic.running:
                return
            await asyncio.sleep(pause)

    def describe(self, name: str) -> str:
        times = sorted(1000 * seconds for seconds in self.seconds[name])
        text = (
            f"median {statistics.median(times):.1f} ms, 90% {times[len(times) * 9 // 10]:.1f} ms, "
            f"99% {times[len(times) * 99 // 100]:.1f} ms, "
            f"slowest of {len(times)} {times[-1]:.1f} ms"
        )
        if name == "quiet key":
            text += f", {self.tokens['cached'] / max(1, self.tokens['prompt']):.0%} cached"
        return text
