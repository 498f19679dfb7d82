"""Times one stream of newer families, at their true widths, beside this machine's bandwidth.

Each model has random weights and a few layers. Its vocabulary is small, since a true output matrix
would hide the layers' cost. Only weights count as bytes read. Run it with .venv's Python.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.e2e.support.server import Server
from tests.e2e.support.tiny import BOS_ID, EOS_ID, VOCAB_SIZE, write_tokenizer

from .machine import Machine
from .model_cost import read_headers

GOAL = 0.7
TOKENS = 128

# What differs from the defaults of each family's class in transformers.
SHAPES: dict[str, dict[str, Any]] = {
    "nemotron_h": {  # Nemotron 3 Nano 30B-A3B
        "layers_block_type": [
            "linear_attention",
            "moe",
            "linear_attention",
            "full_attention",
            "moe",
        ],
        "hidden_size": 2688,
        "num_key_value_heads": 2,
        "mamba_num_heads": 64,
        "n_routed_experts": 128,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1856,
        "moe_shared_expert_intermediate_size": 3712,
        "max_position_embeddings": 262144,
    },
    "glm4_moe_lite": {"num_hidden_layers": 4},
    "qwen4_text": {"num_hidden_layers": 4},
}


def write_model(folder: Path, family: str) -> float:
    """Returns the share of a layer's experts that a token visits."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    tokens = {"vocab_size": VOCAB_SIZE, "bos_token_id": BOS_ID, "eos_token_id": EOS_ID}
    config = transformers.AutoConfig.for_model(family, **SHAPES[family], **tokens)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu")
    # Drawing every value would take minutes, so one run of noise is repeated. Its length is prime.
    noise = torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))
    for weight in model.state_dict().values():
        scaled = noise / weight.shape[-1] ** 0.5 if weight.dim() > 1 else 1 + noise / 10
        values = scaled.to(weight.dtype)
        for piece in weight.view(-1).split(len(values)):
            piece.copy_(values[: len(piece)])
    model.save_pretrained(folder)
    write_tokenizer(folder)
    experts = getattr(config, "n_routed_experts", 0)
    return config.num_experts_per_tok / experts if experts else 0


def step_bytes(folder: Path, expert_share: float) -> float:
    return float(
        sum(
            (tensor["data_offsets"][1] - tensor["data_offsets"][0])
            * (0 if "embed" in name else expert_share if ".experts." in name else 1)
            for name, tensor in read_headers(folder).items()
        )
    )


def seconds_a_token(server: Server, context: int) -> float:
    prompt = random.Random(0).choices(range(BOS_ID), k=context)
    server.complete(prompt, max_tokens=1)  # This fills the cache.
    start = time.perf_counter()
    answer = server.complete(prompt, max_tokens=TOKENS, ignore_eos=True, temperature=1)
    return (time.perf_counter() - start) / int(answer["usage"]["completion_tokens"])


def measure(
    server: Server, context: int, size: float, machine: Machine, rounds: int
) -> tuple[float, float]:
    """The medians of the seconds a token and of the share of the bandwidth.

    A shared machine's bandwidth drifts, so each round has the better of the probes on either side.
    """
    times, shares = [], []
    after = machine.probe().bandwidth
    for _ in range(rounds):
        times.append(seconds_a_token(server, context))
        before, after = after, machine.probe().bandwidth
        shares.append(size / times[-1] / max(before, after))
    return statistics.median(times), statistics.median(shares)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--contexts", nargs="+", type=int, default=[16, 4096])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    machine = Machine(None)
    met = True
    for family in options.only:
        with tempfile.TemporaryDirectory() as name:
            size = step_bytes(Path(name), write_model(Path(name), family))
            flags = ("--device", "cpu", "--speculation", "off", "--kv-cache-size", "1GiB")
            with Server(name, *flags, timeout=600) as server:
                for context in options.contexts:
                    seconds, share = measure(server, context, size, machine, options.rounds)
                    met &= share >= GOAL or context > min(options.contexts)
                    print(
                        f"{family}, after {context} tokens: {1 / seconds:.1f} tokens a second, "
                        f"{size / 1e6:.0f} MB each, {share:.0%} of the bandwidth",
                        flush=True,
                    )
    print(*(f"{key}: {text}" for key, text in machine.describe().items()), sep="\n")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
