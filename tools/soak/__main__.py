"""The soak: python -m tools.soak --minutes 30"""

import argparse
import asyncio
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.support.server import Server

from .model import descriptors_of, give_way, is_sanitized, memory_of, tiny_server
from .neighbours import KEYS, Neighbours
from .probe import QUIET_KEY, REQUESTS, Probe
from .traffic import FLOODING_KEYS, PATIENCE, Traffic

MIB = 1 << 20
RUNNING = 32
ADMIN_KEY = "key-admin"
# The allocator takes this long to reach its level, so a shorter soak says nothing of a leak.
LEAST_SECONDS_FOR_MEMORY = 60


@dataclass(frozen=True)
class Sample:
    memory: int
    descriptors: int
    streams: int
    clients_lag: float  # Seconds. If it grows, the clients are what is short of processor time.


async def keep_full(server: Server, traffic: Traffic, seconds: float, places: int) -> list[Sample]:
    samples: list[Sample] = []
    full = places + len(traffic.tasks)  # The neighbours have begun.
    began = reported = time.monotonic()
    while (now := time.monotonic()) < began + seconds or len(samples) < 8:
        # Fills the queue at the start. It then stays full by itself.
        traffic.launch(max(1, min(places // 4, full - len(traffic.tasks))))
        pause = min(1, seconds / 8)
        await asyncio.sleep(pause)
        lag = round(time.monotonic() - now - pause, 2)
        memory = memory_of(server, "RssAnon")
        descriptors = descriptors_of(server)
        # A stream that waits to be accepted is not open.
        samples.append(Sample(memory, descriptors, min(descriptors, traffic.open_streams()), lag))
        if now - reported >= 30:
            reported = now
            print(f"{now - began:.0f} s: {samples[-1]}, {len(traffic.faults)} faults", flush=True)
    return samples


async def overload(server: Server, busy: Probe, seconds: float, places: int) -> list[Sample]:
    traffic = busy.traffic
    Neighbours(traffic, held=places // 10).start()
    # In a loop of its own, or its figures would be the time that the other clients take.
    probe = asyncio.create_task(asyncio.to_thread(asyncio.run, busy.run(sys.maxsize, pause=0.25)))
    try:
        samples = await keep_full(server, traffic, seconds, places)
    finally:
        traffic.running = False
    await asyncio.wait([probe, *traffic.tasks])
    await probe
    return samples


def judge_levels(samples: list[Sample], streams: int, judge_memory: bool) -> list[str]:
    """Compares the run's last quarter with its second."""
    quarter = len(samples) // 4
    faults = []
    for name, slack, unit in [("memory", 4 * MIB, MIB), ("descriptors", 64, 1), ("streams", 0, 1)]:
        # Giants come and go, but a leak raises the floor.
        level = min if name == "memory" else statistics.median
        early, late = (
            level([getattr(sample, name) for sample in part])
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        print(f"{name}: {early / unit:.0f}, then {late / unit:.0f}{' MiB' if unit > 1 else ''}")
        if name == "streams":
            if late < streams:
                faults.append(f"only {late} streams were open")
        elif judge_memory and late > 1.1 * early + slack:
            faults.append(f"{name} grew from {early} to {late}")
    return faults


def judge_rest(server: Server, descriptors: int) -> list[str]:
    """Once the clients have gone, nothing is held."""
    client = server.with_key(ADMIN_KEY)
    deadline = time.monotonic() + PATIENCE
    while True:
        client.post("/flush_cache")
        status = client.get("/v1/cache/status")
        time.sleep(0.2)
        held = {
            "requests": status["running"] + status["waiting"],
            "blocks": status["total_blocks"] - status["free_blocks"],
            "descriptors": max(0, descriptors_of(server) - descriptors),
        }
        if not any(held.values()) or time.monotonic() > deadline:
            break
    evicted = sum(group["evicted_pages"] for group in status["groups"])
    print(f"{status['steps']} steps, {status['preemptions']} preemptions, {evicted} pages evicted")
    print(f"held at the end: {held}")
    faults = [f"{count} {name} never came back" for name, count in held.items() if count]
    return faults + ["the cache failed its audit"] * status["integrity_failures"]


def soak(
    seconds: float, streams: int, load: int = 3, tokens: int = 100, seed: int = 1
) -> list[str]:
    """Returns what went wrong."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    places = RUNNING + 2 * streams
    flags = ["--max-running-requests", RUNNING, "--max-queued-requests", places - RUNNING]
    flags += ["--kv-cache-size", "1MiB", "--max-seq-len", 1024, "--log-level", "warning"]
    flags += ["--api-key", ",".join([*FLOODING_KEYS, *KEYS, QUIET_KEY]), "--admin-key", ADMIN_KEY]
    with tempfile.TemporaryDirectory() as folder, tiny_server(Path(folder), *flags) as server:
        is_long = seconds >= LEAST_SECONDS_FOR_MEMORY
        if is_long:
            give_way(server)
        descriptors = descriptors_of(server)
        traffic = Traffic((server.host, server.port), load, tokens, seed)
        idle, busy = Probe(traffic), Probe(traffic)
        asyncio.run(idle.run(200 if is_long else 5, pause=0.02))
        samples = asyncio.run(overload(server, busy, seconds, places))
        print(dict(sorted(traffic.counts.items())))
        for name in REQUESTS:
            print(f"{name}, idle server: {idle.describe(name)}")
            print(f"{name}, under load:  {busy.describe(name)}")
        print(f"the clients' own loop lagged by {max(s.clients_lag for s in samples)} s at most")
        faults = traffic.faults + judge_levels(
            samples, streams if is_long else 0, is_long and not is_sanitized(server)
        )
        faults += judge_rest(server, descriptors)
        if is_long and not traffic.counts["refused"]:
            faults.append("the server was never overloaded")
    return faults + [line for line in server.output().splitlines() if " error " in line]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--streams", type=int, default=1000, help="how many stay open, at least")
    parser.add_argument("--load", type=int, default=3, help="requests sent for each one answered")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    faults = soak(60 * options.minutes, options.streams, options.load, seed=options.seed)
    print("\n".join([*faults[:20], f"{len(faults)} faults"]))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
