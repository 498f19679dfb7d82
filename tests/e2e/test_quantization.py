"""--quantization on the CPU, on tiny models that between them have every kind of matrix."""

import re

import pytest

from tests.e2e.support.client import cached_tokens
from tests.e2e.support.editing import copy_checkpoint
from tests.e2e.support.oracle import Oracle
from tests.e2e.support.rounding import TOLERANCE, QuantizingOracle, mean_error
from tests.e2e.support.server import Server
from tests.e2e.support.tiny import random_tokens, tiny_checkpoint

PROMPT = random_tokens(70)
# What quantising may cost a logprob, on average. It finds a quantiser that has gone wrong: random
# weights magnify rounding, but unrelated logprobs differ by 3.
LOSS = {"int8": 0.3, "int4": 1.4}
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
def test_logprobs_agree_with_transformers_rounded_alike_and_warm_equals_cold(family, precision):
    model = tiny_checkpoint(family)
    with start(model, precision, "--max-prefill-length", 32) as server:
        cold = server.fingerprint(PROMPT, max_tokens=4, temperature=0)
        assert server.fingerprint(PROMPT, max_tokens=4, temperature=0) == cold
        assert mean_error(server, QuantizingOracle(model, int(precision[-1])), PROMPT) < TOLERANCE
        assert 0 < mean_error(server, Oracle(model), PROMPT) < LOSS[precision]


def test_a_fault_far_smaller_than_the_quantisers_loss_is_noticed(tmp_path):
    model = tiny_checkpoint("llama")
    faulty = copy_checkpoint(model, tmp_path, rope_parameters={"rope_theta": 10_700})
    with start(faulty, "int4") as server:
        assert TOLERANCE < mean_error(server, QuantizingOracle(model, 4), PROMPT) < 0.18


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
