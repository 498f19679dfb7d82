"""A loaded model shares no state with another in the same process."""

import subprocess

import pytest

from tests.e2e.support.emulator import Emulated
from tests.e2e.support.server import Server, build_dir
from tests.e2e.support.tiny import random_tokens, tiny_checkpoint

PROMPT = random_tokens(30)


@pytest.mark.parametrize(("device", "launch"), [("cpu", Server), ("cuda", Emulated)])
def test_two_models_in_one_process_answer_as_each_does_alone(device, launch):
    # In f16 no processor rounds activations to bf16, so the two programs' arithmetic is the same.
    models = [tiny_checkpoint(family, dtype="float16") for family in ("gpt_oss", "qwen3_5")]
    command = [build_dir() / "tests/runtime/two_models", device, *models, *PROMPT]
    output = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True).stdout
    together = [line.split()[1:] for line in output.splitlines() if line.startswith("tokens:")]
    alone = []
    for model in models:
        with launch(model, "--deterministic") as server:
            alone.append([str(token) for token in server.fingerprint(PROMPT)[0][0]])
    assert together == alone
