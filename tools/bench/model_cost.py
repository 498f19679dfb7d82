"""What a Llama-style checkpoint must read and compute, from its config and tensor sizes alone."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

KV_ELEMENT_BYTES = 2


@dataclass(frozen=True)
class Work:
    bytes: float
    flops: float


@dataclass(frozen=True)
class ModelCost:
    """A multiply-add counts as two operations. Norms, softmax and activations count as none."""

    file_bytes: int
    weight_size: int
    layers: int
    layer_weights: int  # Of one layer's matrices,
    qkv_weights: int  # and of its Q, K and V projections among them.
    head_weights: int
    query_width: int
    kv_width: int

    @property
    def kv_bytes_per_token(self) -> int:
        return 2 * self.layers * self.kv_width * KV_ELEMENT_BYTES

    def prefill(self, tokens: int) -> Work:
        """Only the last token passes the rest of the last layer and the head."""
        rest = self.layer_weights - self.qkv_weights + self.head_weights
        matmuls = tokens * (self._weights() - rest) + rest
        pairs = tokens * (tokens + 1) / 2
        return Work(self._weights() * self.weight_size, 2 * matmuls + self._attention(pairs))

    def decode(self, streams: int, tokens: int) -> Work:
        """Each stream goes from a prompt of one token to `tokens` more."""
        pairs = streams * tokens * (tokens + 1) / 2
        return Work(
            tokens * self._weights() * self.weight_size + pairs * self.kv_bytes_per_token,
            2 * streams * tokens * self._weights() + self._attention(pairs),
        )

    def _weights(self) -> int:
        return self.layers * self.layer_weights + self.head_weights

    def _attention(self, pairs: float) -> float:
        """For this many pairs of a query and a key that it sees."""
        return 4 * self.layers * self.query_width * pairs


def read_model_cost(folder: Path) -> ModelCost:
    config = json.loads((folder / "config.json").read_bytes())
    tensors = {}
    for file in folder.glob("*.safetensors"):
        with file.open("rb") as stream:
            tensors.update(json.loads(stream.read(int.from_bytes(stream.read(8), "little"))))
    tensors.pop("__metadata__", None)
    layer = {
        name.split(".")[-2]: tensor
        for name, tensor in tensors.items()
        if "layers.0." in name and len(tensor["shape"]) == 2
    }
    slides = config.get("sliding_window") and config.get("use_sliding_window", True)
    if slides or not {"q_proj", "k_proj", "v_proj"} <= layer.keys():
        raise ValueError(f"{folder} is not a Llama-style checkpoint with full attention")
    weights = {name: math.prod(tensor["shape"]) for name, tensor in layer.items()}
    return ModelCost(
        file_bytes=sum(t["data_offsets"][1] - t["data_offsets"][0] for t in tensors.values()),
        weight_size=4 if layer["q_proj"]["dtype"] == "F32" else 2,
        layers=config["num_hidden_layers"],
        layer_weights=sum(weights.values()),
        qkv_weights=weights["q_proj"] + weights["k_proj"] + weights["v_proj"],
        head_weights=config["vocab_size"] * config["hidden_size"],
        query_width=layer["q_proj"]["shape"][0],
        kv_width=layer["k_proj"]["shape"][0],
    )


def cached_folder(hub_id: str) -> Path:
    """Where the server keeps a hub model that it has downloaded."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or user_cache / "huggingface")
    hub = Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()
    repo = hub / f"models--{hub_id.replace('/', '--')}"
    return repo / "snapshots" / (repo / "refs" / "main").read_text().strip()
