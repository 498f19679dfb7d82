"""Stage 3: the cache scenarios and a mixed load, through HTTP."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tests.e2e.support import cache_scenarios, gpu_scenarios
from tests.e2e.support.server import Server
from tests.e2e.support.tiny import tiny_checkpoint
from tools.gpu_check.families import tolerance_for
from tools.gpu_check.stage import Check, Figures, Settings

PAGE_SIZES = (1, 4, 16, 64)
TOLERANCE = 0.04  # In nats, between two runs of a tiny model in f16.


def _launch(settings: Settings, *flags: object, **config: Any) -> Server:
    model = settings.model or tiny_checkpoint("gemma2", dtype="float16", **config)
    return settings.launch(model, *flags)


def _mixed_load(settings: Settings) -> Figures:
    tolerance = tolerance_for(settings.model, settings) if settings.model else TOLERANCE
    size = (8, 64) if settings.emulated else (64, 800)
    worst = gpu_scenarios.mixed_load(partial(_launch, settings), tolerance, *size)
    return {"logprob": worst, "tolerance": tolerance}


def _for_any_model(settings: Settings) -> Iterator[Check]:
    scenario = partial(gpu_scenarios.nan_in_unused_slots_changes_no_bit, partial(_launch, settings))
    for size in PAGE_SIZES:
        yield Check(f"NaN in unused slots, page size {size}", partial(scenario, size))
    yield Check("mixed load", partial(_mixed_load, settings))


def _for_window_models(settings: Settings) -> Iterator[Check]:
    short = cache_scenarios.Stage(partial(_launch, settings), TOLERANCE)
    for size in PAGE_SIZES:
        yield Check(
            f"whole pages, page size {size}", partial(cache_scenarios.whole_pages, short, size)
        )

    shape = {"num_attention_heads": 1, "num_key_value_heads": 1} if settings.emulated else {}
    launch = partial(_launch, settings, sliding_window=128, max_position_embeddings=32768, **shape)
    stage = cache_scenarios.Stage(launch, TOLERANCE)
    yield Check(
        "rewind to a partial endpoint", partial(cache_scenarios.rewind_to_a_partial_endpoint, stage)
    )
    sizes = {"shared": 318, "decode": 100} if settings.emulated else {}
    yield Check(
        "commit through a pinned tombstone",
        partial(cache_scenarios.commit_through_a_pinned_tombstone, stage, **sizes),
    )
    if not settings.emulated:  # Its cold runs would take the emulator hours.
        yield Check("agents under pressure", partial(cache_scenarios.agents_under_pressure, stage))


def checks(settings: Settings) -> Iterator[Check]:
    settings.program("oriel")
    every = [*_for_any_model(settings), *([] if settings.model else _for_window_models(settings))]
    return (check for check in every if settings.only in check.name)
