"""With --deterministic, the CUDA back end's answers have the same bits whatever else the server is
doing. It runs on the emulator, whose sums round differently in every order."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.support import cache_scenarios
from tests.e2e.support.emulator import Emulated
from tests.e2e.support.tiny import random_tokens, tiny_checkpoint

SAMPLED = {"temperature": 0.9, "top_p": 0.95, "frequency_penalty": 0.3}
# Every other prompt starts alike. The longest has a scored prompt, which is never cached.
REQUESTS = [
    {"prompt": random_tokens(length, seed=i % 2 * i), "max_tokens": 4, "seed": i} | fields
    for i, (length, fields) in enumerate(
        [(1, {}), (15, SAMPLED), (33, {}), (8, {}), (62, SAMPLED | {"echo": True})]
    )
]


def alone(server):
    return [server.fingerprint(**request) for request in REQUESTS]


def together(server):
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        return list(pool.map(lambda request: server.fingerprint(**request), REQUESTS))


@pytest.fixture(params=["gpt_oss", "gemma4", "qwen3_5", "granitemoehybrid"])
def launch(request):
    model = tiny_checkpoint(request.param, dtype="bfloat16")
    return functools.partial(Emulated, model, "--deterministic")


def test_any_batch_chunking_page_size_and_cache_state(launch):
    with launch("--cache-type", "naive", "--cuda-graph-max-bs", 0) as server:
        reference = alone(server)
        [(tokens, decoded)] = reference[2]
        [(_, scored)] = server.fingerprint(REQUESTS[2]["prompt"] + tokens, echo=True, max_tokens=0)
    assert scored["token_logprobs"][-len(tokens) :] == decoded["token_logprobs"]
    with launch("--max-prefill-length", 13, "--page-size", 5, "--check-cache") as server:
        assert together(server) == reference
        assert together(server) == reference
        assert server.get("/v1/cache/status")["cached_tokens"] > 0


def test_a_context_that_is_split():
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    model = tiny_checkpoint("llama", dtype="float16", max_position_embeddings=2048, **heads)
    request = {"prompt": random_tokens(1020), "max_tokens": 8, "echo": True}
    with Emulated(model, "--deterministic") as whole:
        reference = whole.fingerprint(**request)
    with Emulated(model, "--deterministic", "--max-prefill-length", 77) as chunked:
        assert chunked.fingerprint(**request) == reference


def test_without_the_flag_the_chunking_does_change_the_bits():
    launch = functools.partial(Emulated, tiny_checkpoint("gpt_oss", dtype="bfloat16"))
    with launch() as whole, launch("--max-prefill-length", 1) as stepped:
        assert whole.fingerprint(**REQUESTS[-1]) != stepped.fingerprint(**REQUESTS[-1])


def test_whole_pages(launch):
    cache_scenarios.whole_pages(cache_scenarios.Stage(launch), 4)
