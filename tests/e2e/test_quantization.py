"""--quantization on the CPU, on tiny models that between them have every kind of matrix."""

import re
import statistics

import pytest

from tests.e2e.support.client import cached_tokens
from tests.e2e.support.oracle import Oracle
from tests.e2e.support.server import Server
from tests.e2e.support.tiny import random_tokens, tiny_checkpoint

PROMPT = random_tokens(70)
# Of a logprob's mean error. Random weights magnify rounding; unrelated logprobs differ by 3.
TOLERANCE = {"int8": 0.3, "int4": 1.4}
UNITS = {"KiB": 2**10, "MiB": 2**20}


def start(model, precision, *flags):
    return Server(model, "--device", "cpu", "--quantization", precision, *flags)


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        ("gpt2", "int4"),
        ("llama", "int4"),
        ("gemma4", "int8"),
        ("gpt_oss", "int8"),
        ("qwen3_5_moe", "int8"),
    ],
)
def test_logprobs_stay_near_those_of_transformers_and_warm_equals_cold(family, precision):
    model = tiny_checkpoint(family)
    with start(model, precision, "--max-prefill-length", 32) as server:
        cold = server.fingerprint(PROMPT, max_tokens=4, temperature=0)
        assert server.fingerprint(PROMPT, max_tokens=4, temperature=0) == cold
        scored = server.complete(PROMPT, max_tokens=1, echo=True, logprobs=1)["choices"][0]
    wanted, _ = Oracle(model).scores(PROMPT)
    got = scored["logprobs"]["token_logprobs"][1 : len(PROMPT)]
    error = statistics.mean(abs(a - b) for a, b in zip(got, wanted, strict=True))
    assert 0 < error < TOLERANCE[precision]


def test_each_precision_counts_its_own_bytes_and_keeps_its_own_pages_on_the_disk(tmp_path):
    model = tiny_checkpoint("llama", hidden_size=128, intermediate_size=256)
    sizes, cached = [], []
    for precision in ["none", "int8", "int4", "int4"]:
        with start(model, precision, "--cache-dir", tmp_path) as server:
            cached.append(cached_tokens(server.complete(PROMPT, max_tokens=1)))
            size, unit = re.search(r"Memory: ([\d.]+) (\w+) of weights", server.output()).groups()
            sizes.append(float(size) * UNITS[unit])
    assert cached == [0, 0, 0, 64]
    assert 0.5 < sizes[1] / sizes[0] < 0.55
    assert 0.25 < sizes[2] / sizes[0] < 0.37
