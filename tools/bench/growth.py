"""What ten times the prompt, the streams or the cached tokens cost, beside what they must."""

import itertools
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.e2e.support.client import cached_tokens
from tests.e2e.support.server import Server

from .comparison import FAULTS
from .contenders import Oriel
from .loads import Load, Model, offer
from .machine import Machine
from .model_cost import read_model_cost
from .report import FAILED, Line, verdict_of

SLACK = 1.25
SPARE_BYTES = 32e6  # Huge pages make each buffer grow in steps of 2 MB.
GOAL = f"within {SLACK:g} times the arithmetic, and {SPARE_BYTES / 1e6:.0f} MB"
TURN = 32  # The tokens that are added to a cached prompt.


@dataclass(frozen=True)
class Point:
    seconds: float
    least_seconds: float
    peak_bytes: int
    needed_bytes: int  # Of those that depend on the size.


def _tokens(first: int, count: int) -> list[int]:
    """Prompts that differ in `first` share no page."""
    return [first % 256, first // 256, *random.Random(0).choices(range(256), k=count - 2)]


def _seconds(server: Server, prompts: list[list[int]], generated: int, cached: int = 0) -> float:
    start = time.perf_counter()
    answer = server.complete(prompts, max_tokens=generated, temperature=0, ignore_eos=True)
    seconds = time.perf_counter() - start
    usage = answer["usage"]
    if usage["completion_tokens"] != generated * len(prompts) or cached_tokens(answer) < cached:
        raise ValueError(f"the server did other work than was asked for: {usage}")
    return seconds


class Growth:
    """Each size gets a new server, whose peak memory is then that size's own."""

    def __init__(
        self, oriel: Oriel, machine: Machine, model: Model, tiny: Model, shrink: int
    ) -> None:
        self._oriel, self._machine, self._model, self._tiny = oriel, machine, model, tiny
        self._cost = read_model_cost(model.folder)
        self._sizes: list[tuple[Callable[[int, int], dict[str, Point]], int]] = [
            (self._prompt, 320 // shrink),
            (self._streams, max(1, 16 // shrink)),
            (self._cache, 32_000 // shrink),
        ]
        self._points: dict[str, dict[int, list[Point]]] = {}
        self._fault = ""

    def run(self, seed: int) -> None:
        self._machine.refresh()
        try:
            for (measure, size), times in itertools.product(self._sizes, (1, 10)):
                for work, point in measure(size * times, seed).items():
                    self._points.setdefault(work, {}).setdefault(size * times, []).append(point)
        except FAULTS as fault:
            self._fault = str(fault)

    def lines(self) -> list[Line]:
        if self._fault:
            return [Line("Ten times the work", GOAL, "", FAILED, notes=(self._fault,))]
        return [self._line(work, sizes) for work, sizes in self._points.items() if len(sizes) == 2]

    def _line(self, work: str, sizes: dict[int, list[Point]]) -> Line:
        small, large = (min(points, key=lambda p: p.seconds) for points in sizes.values())
        slower = large.seconds / small.seconds
        must = large.least_seconds / small.least_seconds
        grown, needed = large.peak_bytes - small.peak_bytes, large.needed_bytes - small.needed_bytes
        figure = (
            f"time {slower:.2f} times, for {must:.2f} required; "
            f"memory {grown / 1e6:+.0f} MB, for {needed / 1e6:+.0f} required"
        )
        met = slower <= SLACK * must and grown <= SLACK * needed + SPARE_BYTES
        name = f"Ten times {work}, {min(sizes):,} to {max(sizes):,}"
        return Line(name, GOAL, figure, verdict_of(met), data=sizes)

    def _prompt(self, length: int, seed: int) -> dict[str, Point]:
        """A prompt, and then turns that find it cached."""
        cost, needed = self._cost, length * self._cost.kv_bytes_per_token
        with self._oriel.serve(self._model.folder) as server:
            prompt = _tokens(0, length)
            _seconds(server, [_tokens(1, TURN)], 1)
            cold = _seconds(server, [prompt], 1)
            peak = server.peak_memory()
            turns = (prompt + _tokens(first, TURN) for first in range(3))
            warm = min(_seconds(server, [turn], 1, cached=length - 16) for turn in turns)
            later_peak = server.peak_memory()
        least, _ = self._machine.best.least_seconds(cost.prefill(length))
        least_warm, _ = self._machine.best.least_seconds(cost.prefill(TURN, cached=length))
        return {
            "the prompt": Point(cold, least, peak, needed),
            f"the cached prefix of {TURN} new tokens": Point(warm, least_warm, later_peak, needed),
        }

    def _streams(self, streams: int, seed: int) -> dict[str, Point]:
        load, cost = Load(streams, prompt=1, generated=15), self._cost
        with self._oriel.serve(self._model.folder) as server:
            seconds = offer(server.url, load, seed).seconds
            peak = server.peak_memory()
        least, _ = self._machine.best.least_seconds(load.work(cost))
        needed = streams * (load.context * cost.kv_bytes_per_token + cost.logit_bytes)
        return {"the streams": Point(seconds, least, peak, needed)}

    def _cache(self, tokens: int, seed: int) -> dict[str, Point]:
        """The same work beside more and more of others' tokens. A tiny model hides no overhead."""
        length, batch = 160, 20
        cost = read_model_cost(self._tiny.folder)
        firsts = itertools.count()

        def send(server: Server, generated: int) -> float:
            return _seconds(
                server, [_tokens(next(firsts), length) for _ in range(batch)], generated
            )

        with self._oriel.serve(self._tiny.folder) as server:
            for _ in range(tokens // (length * batch)):
                send(server, 1)
            seconds = min(send(server, 32) for _ in range(5))
            point = Point(seconds, 1, server.peak_memory(), tokens * cost.kv_bytes_per_token)
        return {"the tokens in the cache (tiny model)": point}
