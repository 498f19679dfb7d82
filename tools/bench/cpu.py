"""Measures this machine's limits and the CPU server against them. It fails if a goal is missed."""

import argparse
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tests.e2e.support.client import HttpError
from tests.e2e.support.server import Server, ServerExited, build_dir

from .model_cost import ModelCost, Work, cached_folder, read_model_cost

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
READY_GOAL_SECONDS = 1
MEMORY_GOAL_BYTES = 150e6


@dataclass(frozen=True)
class Workload:
    """One request, timed by the client from connecting to the end of the answer."""

    streams: int
    prompt: int
    generated: int
    goal: float | None = None

    @property
    def tokens(self) -> int:
        return self.streams * max(self.prompt, self.generated)

    def work(self, cost: ModelCost) -> Work:
        if self.prompt > 1:
            return cost.prefill(self.prompt)
        return cost.decode(self.streams, self.generated)


WORKLOADS = {
    "decode": Workload(streams=1, prompt=1, generated=64, goal=0.75),
    "prefill-512": Workload(streams=1, prompt=512, generated=1, goal=0.65),
    "decode-16": Workload(streams=16, prompt=1, generated=64),
    "prefill-4096": Workload(streams=1, prompt=4096, generated=1),
}


@dataclass
class Samples:
    """One entry for each round."""

    seconds: dict[str, list[float]]
    device: str = ""
    bytes_per_second: list[float] = field(default_factory=list)
    flops: list[float] = field(default_factory=list)
    ready_seconds: list[float] = field(default_factory=list)
    extra_bytes: list[float] = field(default_factory=list)


def time_request(server: Server, workload: Workload, first_tokens: Iterator[int]) -> float:
    # Prompts differ in their first token, so that none is served from the cache.
    others = random.Random(0).choices(range(1000), k=workload.prompt - 1)
    prompts = [[next(first_tokens), *others] for _ in range(workload.streams)]
    start = time.perf_counter()
    answer = server.complete(prompts, max_tokens=workload.generated, temperature=0, ignore_eos=True)
    seconds = time.perf_counter() - start
    usage = answer["usage"]
    done = (usage["prompt_tokens"], usage["completion_tokens"])
    asked = (workload.streams * workload.prompt, workload.streams * workload.generated)
    if done != asked or usage["prompt_tokens_details"]["cached_tokens"] != 0:
        raise ValueError(f"the server did other work than {workload}: {usage}")
    return seconds


def peak_resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024


def run_round(folder: Path, cost: ModelCost, threads: int | None, samples: Samples) -> None:
    """Probes the machine, then starts a server and runs each workload once."""
    probe = [str(build_dir() / "machine_limits"), *([str(threads)] if threads else [])]
    limits = json.loads(subprocess.run(probe, check=True, stdout=subprocess.PIPE).stdout)
    samples.bytes_per_second.append(limits["bytes_per_second"])
    samples.flops.append(limits["flops"])

    isa = {"ORIEL_CPU_ISA": os.environ.get("ORIEL_CPU_ISA", "")}
    start = time.perf_counter()
    with Server(folder, "--threads", limits["threads"], env=isa) as server:
        server.get("/v1/models")
        samples.ready_seconds.append(time.perf_counter() - start)
        samples.device = re.findall(r"Device: (.*)", server.output())[0]
        first_tokens = itertools.count(100)
        cached_tokens = 0
        for name, seconds in samples.seconds.items():
            workload = WORKLOADS[name]
            seconds.append(time_request(server, workload, first_tokens))
            cached_tokens += workload.tokens
        expected = cost.file_bytes + cached_tokens * cost.kv_bytes_per_token
        samples.extra_bytes.append(peak_resident_bytes(server.process.pid) - expected)


def report(samples: Samples, cost: ModelCost) -> bool:
    """Prints the figures, and returns whether every goal is met."""
    verdicts = []

    def row(name: str, figure: str, goal: str = "", met: bool = True) -> None:
        verdicts.append(met)
        verdict = f"goal {goal}: {'met' if met else 'MISSED'}" if goal else ""
        print(f"{name:16}{figure:68}{verdict}".rstrip())

    bandwidth, peak = max(samples.bytes_per_second), max(samples.flops)
    row("Device", samples.device)
    worst = min(samples.bytes_per_second)
    row("Read bandwidth", f"{bandwidth / 1e9:.1f} GB/s (worst {worst / 1e9:.1f})")
    row("FMA peak", f"{peak / 1e9:.0f} GFLOP/s (worst {min(samples.flops) / 1e9:.0f})")
    for name, seconds in samples.seconds.items():
        workload = WORKLOADS[name]
        work = workload.work(cost)
        least, limit = max((work.bytes / bandwidth, "bandwidth"), (work.flops / peak, "FMA"))
        share = least / min(seconds)
        figure = (
            f"{workload.tokens / min(seconds):.1f} tokens/s, {share:.1%} of the {limit} limit "
            f"(median {least / statistics.median(seconds):.1%})"
        )
        goal = workload.goal or 0
        row(name, figure, f"{goal:.0%}" if goal else "", share >= goal)
    ready = statistics.median(samples.ready_seconds)
    figure = f"{ready:.2f} s (slowest {max(samples.ready_seconds):.2f} s)"
    row("Ready", figure, f"{READY_GOAL_SECONDS} s", ready <= READY_GOAL_SECONDS)
    extra = max(samples.extra_bytes)
    figure = f"weights + cache in use + {extra / 1e6:.0f} MB"
    row("Peak resident", figure, f"{MEMORY_GOAL_BYTES / 1e6:.0f} MB", extra <= MEMORY_GOAL_BYTES)
    return all(verdicts)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder or hub id (%(default)s)")
    parser.add_argument("--threads", type=positive, help="(as the server's default)")
    parser.add_argument("--rounds", type=positive, default=5, help="(%(default)s)")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    try:
        folder = Path(options.model)
        if not folder.is_dir():
            print(f"Fetching {options.model} unless it is cached", file=sys.stderr)
            Server(options.model, timeout=3600).stop()
            folder = cached_folder(options.model)
        cost = read_model_cost(folder)
        samples = Samples({name: [] for name in options.only})
        for number in range(options.rounds):
            print(f"Round {number + 1} of {options.rounds}", file=sys.stderr)
            run_round(folder, cost, options.threads, samples)
    except (OSError, ValueError, HttpError, ServerExited, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    return 0 if report(samples, cost) else 1


if __name__ == "__main__":
    sys.exit(main())
