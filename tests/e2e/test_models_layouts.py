"""One model, however its files were spelled, laid out or saved, gives the same bits."""

import json
import math

import pytest

from tests.e2e.support.editing import (
    ABSENT,
    copy_checkpoint,
    edit_json,
    filled,
    read_safetensors,
    read_tensors,
    safetensors_bytes,
    write_tensors,
)
from tests.e2e.support.server import Server
from tests.e2e.support.tiny import WINDOW, random_tokens, tiny_checkpoint
from tests.e2e.test_models import GEMMA3_ROPE, LLAMA3, YARN, checkpoint_of


def behaviour(folder):
    """Scores, then sampled tokens, which depend on the checkpoint's defaults too."""
    with Server(folder, "--threads", 1) as server:
        assert "warning" not in server.output()
        return server.fingerprint(random_tokens(80), echo=True, temperature=None, seed=1)


def old_rope(rope, type_key):
    scaling = {k: v for k, v in rope.items() if k not in ("rope_theta", "rope_type")}
    return {
        "rope_parameters": ABSENT,
        "rope_theta": rope["rope_theta"],
        "rope_scaling": scaling | {type_key: rope["rope_type"]},
    }


OLD_GEMMA3 = old_rope(GEMMA3_ROPE["full_attention"], "rope_type") | {
    "rope_local_base_freq": 300,
    "layer_types": ABSENT,
    "_sliding_window_pattern": ABSENT,
    "sliding_window_pattern": 2,
}

SPELLINGS = {
    "no rope keys": ("llama", {"rope_parameters": ABSENT}),
    "null rope_scaling": ("llama", {"rope_parameters": ABSENT, "rope_scaling": None}),
    "rope_scaling with rope_type": ("llama3 rope", old_rope(LLAMA3, "rope_type")),
    "rope_scaling with type": ("yarn", old_rope(YARN, "type")),
    "rope_scaling added to rope_parameters": (
        "llama3 rope",
        {
            "rope_parameters": {"rope_type": "default", "rope_theta": LLAMA3["rope_theta"]},
            "rope_scaling": old_rope(LLAMA3, "type")["rope_scaling"],
        },
    ),
    "torch_dtype that is not the weights'": ("llama", {"dtype": ABSENT, "torch_dtype": "float32"}),
    "no model_type": ("qwen3", {"model_type": ABSENT}),
    "no architectures": ("mistral", {"architectures": ABSENT}),
    "no head_dim": ("llama with awkward sizes", {"head_dim": ABSENT}),
    "no num_key_value_heads": ("llama with one layer", {"num_key_value_heads": ABSENT}),
    "whole numbers as floats": ("mistral", {"hidden_size": 64.0, "sliding_window": 1.0 * WINDOW}),
    "qwen2 without layer_types": ("qwen2", {"layer_types": ABSENT}),
    "qwen2 with an unused window": (
        "qwen2 without a window",
        {"layer_types": ABSENT, "sliding_window": WINDOW},
    ),
    "gemma2 without layer_types": ("gemma2", {"layer_types": ABSENT, "hidden_act": "gelu"}),
    "gemma2 tied by default": ("gemma2", {"tie_word_embeddings": ABSENT}),
    "gemma3 before layer_types": ("gemma3 with scaled rope", OLD_GEMMA3),
    "gemma3 with default bases": ("gemma3", {"rope_parameters": ABSENT}),
    "gpt2 with n_ctx": ("gpt2", {"n_ctx": 1024, "n_inner": ABSENT, "tie_word_embeddings": ABSENT}),
    "NaN and Infinity": ("llama", {"limits": [math.nan, math.inf, -math.inf], "note": 'a "NaN'}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_of_the_config_changes_nothing(tmp_path, spelling):
    variant, changes = SPELLINGS[spelling]
    folder = checkpoint_of(variant)
    assert behaviour(copy_checkpoint(folder, tmp_path, **changes)) == behaviour(folder)


SAVED_AS = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs and blank lines": lambda text: ("\n" + text.replace("  ", "\t") + "\n\n").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_saved_by_another_editor_load_like_clean_ones(tmp_path, form):
    folder = copy_checkpoint(checkpoint_of("sharded"), tmp_path)
    edit_json(folder / "generation_config.json", temperature=0.3)
    clean = behaviour(folder)
    for file in [*folder.glob("*config.json"), folder / "model.safetensors.index.json"]:
        values = json.loads(file.read_text()) | {"_name_or_path": "C:\\modèles\\🦙"}
        file.write_bytes(SAVED_AS[form](json.dumps(values, indent=2, ensure_ascii=False)))
    assert behaviour(folder) == clean


def test_shards_give_the_bits_of_a_single_file():
    sharded = checkpoint_of("sharded")
    assert len(list(sharded.glob("*.safetensors"))) > 2
    assert behaviour(sharded) == behaviour(tiny_checkpoint("llama"))


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_gemma3_is_read_from_either_multimodal_layout(tmp_path, prefix):
    text_only = checkpoint_of("gemma3 with scaled rope")
    folder = copy_checkpoint(text_only, tmp_path, **OLD_GEMMA3)
    text_config = json.loads((folder / "config.json").read_text())
    for key in ("architectures", "hidden_activation", "rms_norm_eps", "tie_word_embeddings"):
        del text_config[key]
    config = {"model_type": "gemma3", "text_config": text_config, "vision_config": {}}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {prefix + k.removeprefix("model."): v for k, v in read_tensors(folder).items()}
    write_tensors(folder, tensors | {"vision_tower.vision_model.head.probe": filled([1, 1, 16])})
    assert behaviour(folder) == behaviour(text_only)


EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"

LAYOUTS = {
    "a tied head stored twice": ("llama tied", lambda t: t | {HEAD: t[EMBEDDING]}),
    "a tied head stored as the head": (
        "llama tied",
        lambda t: {HEAD if k == EMBEDDING else k: v for k, v in t.items()},
    ),
    "a bare base model": ("qwen3", lambda t: {k.removeprefix("model."): v for k, v in t.items()}),
    "stored rope frequencies": (
        "llama",
        lambda t: t | {"model.layers.0.self_attn.rotary_emb.inv_freq": filled([16])},
    ),
    "gpt2 as first published": (
        "gpt2",
        lambda t: (
            {k.removeprefix("transformer."): v for k, v in t.items()}
            | {"h.0.attn.bias": filled([1, 1, 8, 8]), "h.0.attn.masked_bias": filled([])}
        ),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_another_layout_of_the_tensors_changes_nothing(tmp_path, layout):
    variant, rearrange = LAYOUTS[layout]
    folder = copy_checkpoint(checkpoint_of(variant), tmp_path)
    write_tensors(folder, rearrange(read_tensors(folder)))
    assert behaviour(folder) == behaviour(checkpoint_of(variant))


@pytest.mark.parametrize("variant", ["f32", "f16 transposed"])
def test_tensors_need_not_be_aligned(tmp_path, variant):
    folder = copy_checkpoint(checkpoint_of(variant), tmp_path)
    header, body = read_safetensors(folder / "model.safetensors")
    text = json.dumps(header).encode()
    odd = text.ljust(len(text) | 1)
    (folder / "model.safetensors").write_bytes(safetensors_bytes(odd, body))
    assert behaviour(folder) == behaviour(checkpoint_of(variant))


def test_a_lone_safetensors_file_may_have_any_name_in_any_folder(tmp_path):
    folder = copy_checkpoint(tiny_checkpoint("llama"), tmp_path / "my modèle {0}")
    (folder / "model.safetensors").rename(folder / "weights.safetensors")
    assert behaviour(folder) == behaviour(tiny_checkpoint("llama"))
