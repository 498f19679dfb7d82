"""The server on nvcc's own PTX, run by the interpreter in tests/ptx. Nothing here runs on a GPU."""

import pytest
import torch
from tokenizers import Tokenizer

from tests.e2e.support.emulator import Interpreted
from tests.e2e.support.oracle import load_in_transformers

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
