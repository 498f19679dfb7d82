"""AWQ, GPTQ and compressed-tensors copies of tiny checkpoints, each with a dequantised twin."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .twins import is_quantised, save_twins, stored_twins

# These share their inputs with another layer, and so their order.
_SAME_INPUTS = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj", "w3": "w1"}
_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


@dataclass(frozen=True)
class Packing:
    method: str  # awq, gptq, gptq_v2, pack-quantized or int-quantized
    bits: int = 4
    group: int = 32  # -1 spans a row.
    symmetric: bool = False
    reordered: bool = False
    scale_dtype: str = "float16"
    head: bool = False
    wider: str = ""  # With GPTQ, layers of this name have 8 bits, in groups of 64.

    def sizes_of(self, name: str) -> tuple[int, int]:
        """The bits and the group of the layer of this name."""
        return (8, 64) if self.wider and self.wider in name else (self.bits, self.group)

    def config(self) -> dict[str, Any]:
        """As the tool that writes this method does."""
        sizes = {"bits": self.bits, "group_size": self.group}
        if self.method == "awq":
            return sizes | {"quant_method": "awq", "version": "gemm", "zero_point": True}
        if self.method.startswith("gptq"):
            dynamic = {f"+:.*{self.wider}": {"bits": 8, "group_size": 64}} if self.wider else None
            return sizes | {
                "quant_method": "gptq",
                "checkpoint_format": self.method,
                "desc_act": self.reordered,
                "sym": self.symmetric,
                "lm_head": self.head,
                "dynamic": dynamic,
            }
        weights = {"num_bits": self.bits, "type": "int", "symmetric": self.symmetric}
        weights["strategy"] = "group" if self.group > 0 else "channel"
        weights["group_size"] = self.group if self.group > 0 else None
        weights["actorder"] = "group" if self.reordered else None
        return {
            "quant_method": "compressed-tensors",
            "format": self.method,
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": [] if self.head else ["lm_head"],
        }


def integer_checkpoint(source: Path, packing: Packing) -> tuple[Path, Path]:
    """The folders of the quantised checkpoint and of its twin."""
    inputs = [source.name, asdict(packing), Path(__file__).read_text()]
    return stored_twins("integers", inputs, lambda draft: _write(source, packing, draft))


def _words(values: Any, bits: int, order: list[int] | None = None) -> Any:
    """Packs each row into int32, lowest bits first."""
    import torch

    per_word = 32 // bits
    values = torch.nn.functional.pad(values.long(), (0, -values.shape[-1] % per_word))
    fields = values.unflatten(-1, (-1, per_word))[..., order or list(range(per_word))]
    return ((fields % 2**bits) << torch.arange(0, 32, bits)).sum(-1).int()


def _layer(name: str, weight: Any, packing: Packing) -> tuple[dict[str, Any], Any]:
    """The layer's tensors by their last names, and the weights that they stand for."""
    import torch

    bits, size = packing.sizes_of(name)
    outputs, inputs = weight.shape
    groups = torch.arange(inputs) // (size if size > 0 else inputs)
    owner = ".".join(_SAME_INPUTS.get(part, part) for part in name.split("."))
    generator = torch.Generator().manual_seed(sum(i * ord(c) for i, c in enumerate(owner)))
    if packing.reordered:
        groups = groups[torch.randperm(inputs, generator=generator)]

    # Random weights would give every group the same scale and zero, and a wrong one would not show.
    shape, middle = (outputs, int(groups.max()) + 1), 2 ** (bits - 1)
    spare = 1 + 2 * torch.rand(shape, generator=generator)
    scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-2) * spare / middle
    scales = scales.to(getattr(torch, packing.scale_dtype))
    spread = 0 if packing.symmetric else middle // 2
    zeros = middle + torch.randint(-spread, spread + 1, shape, generator=generator)
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, 2**bits - 1)
    values = (codes - zeros[:, groups]) * scales[:, groups].float()

    if packing.method == "awq":
        tensors = {"qweight": _words(codes.T, 4, _AWQ_ORDER), "scales": scales.T}
        tensors["qzeros"] = _words(zeros.T, 4, _AWQ_ORDER)
    elif packing.method.startswith("gptq"):
        tensors = {"qweight": _words(codes, bits).T, "scales": scales.T, "g_idx": groups.int()}
        tensors["qzeros"] = _words(zeros.T - int(packing.method == "gptq"), bits)
    elif packing.method == "int-quantized":
        tensors = {"weight": (codes - middle).char(), "weight_scale": scales}
        tensors |= {} if packing.symmetric else {"weight_zero_point": (zeros - middle).char()}
    else:
        tensors = {"weight_packed": _words(codes, bits), "weight_scale": scales}
        tensors["weight_shape"] = torch.tensor(weight.shape)
        tensors |= {} if packing.symmetric else {"weight_zero_point": _words(zeros.T, bits).T}
        tensors |= {"weight_g_idx": groups.int()} if packing.reordered else {}
    return tensors, values


def _write(source: Path, packing: Packing, folder: Path) -> None:
    from safetensors.torch import load_file

    quantised = load_file(source / "model.safetensors")
    twin = dict(quantised)
    for name, weight in list(twin.items()):
        if weight.dim() != 2 or not is_quantised(name, packing.head):
            continue
        tensors, twin[name] = _layer(name, quantised.pop(name).float(), packing)
        quantised |= {name.removesuffix("weight") + k: v.contiguous() for k, v in tensors.items()}
    save_twins(source, folder, quantised, twin, packing.config())
