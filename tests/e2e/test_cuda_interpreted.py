"""The server on nvcc's own PTX, run by the interpreter in tests/ptx. Nothing here runs on a GPU."""

import functools
import json
import subprocess

import pytest
import torch
from tokenizers import Tokenizer

from tests.e2e.support import cache_scenarios
from tests.e2e.support.emulator import TOLERANCE, Interpreted, interpreted_program
from tests.e2e.support.oracle import Oracle, disagreement, load_in_transformers
from tests.e2e.support.server import REPOSITORY
from tests.e2e.support.tiny import WINDOW, random_tokens, tiny_checkpoint

QUESTION = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"


def test_published_weights_give_the_greedy_tokens_of_transformers(smollm2):
    prompt = Tokenizer.from_file(str(smollm2 / "tokenizer.json")).encode(QUESTION).ids
    with Interpreted(smollm2, "--max-seq-len", 1024, profile="h100") as server:
        assert "Device: Emulated H100" in server.output()
        answer = server.complete(QUESTION, max_tokens=12, temperature=0, return_token_ids=True)
    model = load_in_transformers(smollm2, "float32")
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
    assert answer["choices"][0]["token_ids"] == expected[0, len(prompt) :].tolist()
    assert "Paris" in answer["choices"][0]["text"]


@pytest.mark.parametrize(
    ("family", "profile"), [("gpt_oss", "h100"), ("gpt_oss", "a100"), ("qwen3_5_moe", "h100")]
)
def test_logprobs_agree_with_transformers(family, profile):
    model = tiny_checkpoint(family, dtype="float16")
    with Interpreted(model, "--max-prefill-length", 50, profile=profile) as server:
        found = disagreement(server, Oracle(model), random_tokens(3 * WINDOW), new_tokens=8)
    assert found.within(TOLERANCE["float16"]), found


def small_gpt_oss(**shape):
    model = tiny_checkpoint("gpt_oss", dtype="float16", **shape)
    launch = functools.partial(Interpreted, model, profile="h100")
    return cache_scenarios.Stage(launch, TOLERANCE["float16"])


@pytest.fixture
def with_the_true_window():
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    return small_gpt_oss(sliding_window=128, max_position_embeddings=32768, **heads)


def test_gpt_oss_commits_through_a_pinned_tombstone(with_the_true_window):
    cache_scenarios.commit_through_a_pinned_tombstone(with_the_true_window, shared=318, decode=100)


def test_gpt_oss_reads_only_the_written_slots_of_whole_pages():
    cache_scenarios.whole_pages(small_gpt_oss(), page_size=4)


def test_gpt_oss_rewinds_to_a_partial_endpoint(with_the_true_window):
    cache_scenarios.rewind_to_a_partial_endpoint(with_the_true_window)


def test_gpu_check_runs_on_the_interpreter(tmp_path):
    interpreted_program("kernel-checks")
    command = [REPOSITORY / "scripts" / "gpu-check", "1", "--interpreted", "--only", "96"]
    subprocess.run([*command, "--out", tmp_path], check=True)
    report = json.loads((tmp_path / "stage1.json").read_text())
    assert report["interpreted"] and report["passed"]
