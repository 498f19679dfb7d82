"""The pinned-tombstone scenario, small enough for a model that decodes a few tokens a second."""

from pathlib import Path
from typing import Any

from tests.e2e.support import cache_scenarios
from tests.e2e.support.server import Server

from .model_cost import ModelCost

SIZES: dict[str, Any] = {
    "shared": 398,
    "decode": 32,
    "tails": (149, 146, 14, 9),
    "short_decode": 4,
    "pressure_prompts": (5, 200),
    "spare_full": 300,
    "window_tokens": 850,
}


def run_pinned_tombstone(folder: Path, cost: ModelCost, flags: tuple[object, ...]) -> int:
    """Returns the most bytes that the caching server had resident beyond weights and cache."""
    extra_bytes = []

    class WatchedServer(Server):
        def __init__(self, *more: object) -> None:
            super().__init__(folder, *flags, *more, timeout=1200)
            self.cache_bytes = int(str(more[more.index("--kv-cache-size") + 1]))

        def __exit__(self, *exception: object) -> None:
            if self.process.poll() is None:
                extra_bytes.append(self.peak_memory() - cost.file_bytes - self.cache_bytes)
            super().__exit__(*exception)

    cache_scenarios.commit_through_a_pinned_tombstone(cache_scenarios.Stage(WatchedServer), **SIZES)
    return extra_bytes[-1]
