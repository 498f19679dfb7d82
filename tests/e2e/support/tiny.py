"""Tiny random checkpoints of every family, written by transformers.

Their weights are large enough that attention is sharp, so a wrong mask or RoPE moves the logprobs
far outside any tolerance. A checkpoint is kept under .cache/, named by all that it depends on, so
torch is imported only to write a new one. Treat the folders as read-only.
"""

import itertools
import json
import random
import string
from pathlib import Path
from typing import Any

from .store import stored_folder

VOCAB_SIZE = 384
BOS_TOKEN, BOS_ID = "<|begin|>", 382
EOS_TOKEN, EOS_ID = "<|end|>", 383
WINDOW = 24
CONTEXT_LENGTH = 1024

_TOKENS = {"vocab_size": VOCAB_SIZE, "bos_token_id": BOS_ID, "eos_token_id": EOS_ID}
_DECODER = _TOKENS | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": CONTEXT_LENGTH,
}
_GEMMA = _DECODER | {"sliding_window": WINDOW, "query_pre_attn_scalar": 20}

# Qwen2 and the Gemmas mix full and window layers; Mistral has window layers alone.
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": _DECODER,
    "mistral": _DECODER | {"sliding_window": WINDOW},
    "qwen2": _DECODER
    | {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    "qwen3": _DECODER | {"head_dim": 64, "num_key_value_heads": 1, "tie_word_embeddings": True},
    "gpt2": _TOKENS | {"n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": CONTEXT_LENGTH},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 8.0},
    "gemma3": _GEMMA | {"num_hidden_layers": 3, "sliding_window_pattern": 2},
}

_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 16,
    "patch_size": 8,
}


def tiny_checkpoint(
    family: str,
    *,
    dtype: str = "bfloat16",
    max_shard_size: str = "1GB",
    multimodal: bool = False,
    **config: Any,
) -> Path:
    """The folder of a checkpoint of one of FAMILIES. `config` overrides config.json's values:

    tiny_checkpoint("gemma2", sliding_window=128, max_position_embeddings=32768)
    """
    recipe = (family, FAMILIES[family] | config, dtype, max_shard_size, multimodal)

    def write(folder: Path) -> None:
        _write_model(folder, *recipe)
        _write_tokenizer(folder)

    return stored_folder(family, [recipe, Path(__file__).read_text()], write)


def random_tokens(length: int, seed: int = 0) -> list[int]:
    """A prompt of ordinary tokens."""
    return random.Random(seed).choices(range(BOS_ID), k=length)


def _write_model(
    folder: Path, family: str, values: dict[str, Any], dtype: str, shard: str, multimodal: bool
) -> None:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    values = json.loads(json.dumps(values))  # transformers edits nested settings in place.
    if multimodal:
        config = transformers.Gemma3Config(
            text_config=values, vision_config=_VISION, mm_tokens_per_image=4
        )
        model = transformers.Gemma3ForConditionalGeneration(config)
    else:
        model_type = "gemma3_text" if family == "gemma3" else family
        config = transformers.AutoConfig.for_model(model_type, **values)
        model = transformers.AutoModelForCausalLM.from_config(config)

    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        weight.data.copy_(_shape_noise(family, name, noise))
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)


def _shape_noise(family: str, name: str, noise: Any) -> Any:
    """Turns unit noise into a parameter: attention scores and logits spread by about 2."""
    if name.endswith(".bias") or any(part in name for part in ("embed", "wte", "wpe", "lm_head")):
        return 0.3 * noise
    if noise.dim() == 1:
        # With tied embeddings, a final norm of one sign would make the model repeat its input.
        final = name.endswith((".norm.weight", "ln_f.weight"))
        centre = noise.sign() if final else 1.4 if "_norm." in name else 1.0
        return centre + 0.2 * noise - (1 if family.startswith("gemma") else 0)
    inputs = noise.shape[0 if family == "gpt2" else 1]
    gain = 1.4 if any(part in name for part in ("q_proj", "k_proj", "c_attn")) else 1.0
    return gain * noise / inputs**0.5


def _write_tokenizer(folder: Path) -> None:
    """Byte-level BPE in which a byte's id is its value, with a few merges of letters."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    stand_ins = itertools.count(0x100)
    alphabet = [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]
    merges = [[alphabet[ord(" ")], letter] for letter in string.ascii_lowercase]
    merges += [[first, second] for first in "etaoinshrl" for second in "etaoinshrl"]
    pieces = alphabet + ["".join(merge) for merge in merges]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": BOS_ID, "content": BOS_TOKEN, "special": True, **plain},
            {"id": EOS_ID, "content": EOS_TOKEN, "special": True, **plain},
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level | {"use_regex": True},
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {p: i for i, p in enumerate(pieces)}, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    names = {"bos_token": BOS_TOKEN, "eos_token": EOS_TOKEN}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
