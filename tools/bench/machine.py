"""This machine's read bandwidth and arithmetic peak: the best of all the probes of a run."""

import json
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from tests.e2e.support.server import build_dir

from .model_cost import Work

FRESH_SECONDS = 30


@dataclass(frozen=True)
class Limits:
    bandwidth: float
    peak: float
    integer_peak: float

    @staticmethod
    def best_of(probes: Sequence["Limits"]) -> "Limits":
        return Limits(*map(max, zip(*map(astuple, probes), strict=True)))

    def least_seconds(self, work: Work, integers: bool = False) -> tuple[float, str]:
        """And the name of the limit that sets them."""
        # Attention's products are in fp32, but are counted at the same rate as the weights'.
        peak = self.integer_peak if integers else self.peak
        return max((work.bytes / self.bandwidth, "bandwidth limit"), (work.flops / peak, "peak"))


class Machine:
    def __init__(self, threads: int | None) -> None:
        self._command = [str(build_dir() / "machine_limits"), *([str(threads)] if threads else [])]
        self._probes: list[Limits] = []
        self.probe()

    def refresh(self) -> None:
        """Probes again unless it just has, so that a slow spell cannot set the limits."""
        if time.monotonic() - self._probed > FRESH_SECONDS:
            self.probe()

    @property
    def best(self) -> Limits:
        return Limits.best_of(self._probes)

    def describe(self) -> dict[str, str]:
        name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
        reads, peaks = [p.bandwidth for p in self._probes], [p.peak for p in self._probes]
        return {
            "Processor": f"{name[1] if name else 'unknown'}, {self._isa}, {self.threads} threads",
            "Read bandwidth": f"{max(reads) / 1e9:.1f} GB/s (worst {min(reads) / 1e9:.1f})",
            "Peak": f"{max(peaks) / 1e9:.0f} GFLOP/s (worst {min(peaks) / 1e9:.0f})",
            "Peak on bytes": f"{self.best.integer_peak / 1e9:.0f} GOP/s",
        }

    def probe(self) -> Limits:
        limits = json.loads(subprocess.check_output(self._command))
        self._probes.append(
            Limits(limits["bytes_per_second"], limits["flops"], limits["integer_flops"])
        )
        self._isa: str = limits["isa"]
        self.threads: int = limits["threads"]
        self._probed = time.monotonic()
        return self._probes[-1]
