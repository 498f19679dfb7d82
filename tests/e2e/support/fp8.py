"""FP8 copies of tiny checkpoints, each with a twin that holds the same weights dequantised."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .twins import is_quantised, save_twins, stored_twins

_LARGEST = 448


@dataclass(frozen=True)
class Scheme:
    method: str
    block: tuple[int, int]  # 0 spans the matrix.
    scale_dtype: str = "float32"
    head: bool = False

    def config(self) -> dict[str, Any]:
        """As the tool that writes this method does."""
        blocked = all(self.block)
        if self.method == "fbgemm_fp8":
            return {"quant_method": self.method, "activation_scale_ub": 1200.0}
        if self.method == "fp8":
            more = {"fmt": "e4m3", "weight_block_size": self.block} if blocked else {}
            scheme = "dynamic" if blocked else "static"
            return {"quant_method": self.method, "activation_scheme": scheme} | more
        weights = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": False}
        weights |= {"actorder": None, "group_size": None, "observer": "minmax"}
        weights["strategy"] = "block" if blocked else "channel" if self.block[0] else "tensor"
        weights["block_structure"] = self.block if blocked else None
        return {
            "quant_method": self.method,
            "format": "float-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "kv_cache_scheme": None,
            "sparsity_config": {},
            "transform_config": {},
        }


def fp8_checkpoint(source: Path, scheme: Scheme) -> tuple[Path, Path]:
    """The folders of the quantised checkpoint and of its twin."""
    inputs = [source.name, asdict(scheme), Path(__file__).read_text()]
    return stored_twins("fp8", inputs, lambda draft: _write(source, scheme, draft))


def _quantize(weight: Any, scheme: Scheme) -> tuple[Any, Any, Any]:
    """The codes, the scales, and the numbers that they stand for."""
    import torch

    *experts, rows, cols = weight.shape
    tall, wide = scheme.block[0] or rows, scheme.block[1] or cols
    sizes = torch.nn.functional.pad(weight.abs(), (0, -cols % wide, 0, -rows % tall))
    largest = sizes.unflatten(-1, (-1, wide)).unflatten(-3, (-1, tall)).amax((-1, -3))
    # Random weights would give every block the same scale, and a wrong one would not show.
    spare = 1.1 + 3 * torch.rand(largest.shape, generator=torch.Generator().manual_seed(0))
    scales = (largest.clamp(min=1e-6) * spare / _LARGEST).to(getattr(torch, scheme.scale_dtype))
    each = scales.float().repeat_interleave(tall, -2).repeat_interleave(wide, -1)[..., :rows, :cols]
    codes = (weight / each).to(torch.float8_e4m3fn)
    return codes, scales if any(scheme.block) else scales.reshape(experts), codes.float() * each


def _write(source: Path, scheme: Scheme, folder: Path) -> None:
    import torch
    from safetensors.torch import load_file

    quantised = load_file(source / "model.safetensors")
    twin = dict(quantised)
    suffix = "_scale_inv" if scheme.method == "fp8" and all(scheme.block) else "_scale"
    for name, weight in list(twin.items()):
        if weight.dim() < 2 or not is_quantised(name, scheme.head):
            continue
        quantised[name], quantised[name + suffix], twin[name] = _quantize(weight.float(), scheme)
        if not any(scheme.block) and name.endswith(".weight"):
            quantised[name.removesuffix("weight") + "input_scale"] = torch.ones(())
    save_twins(source, folder, quantised, twin, scheme.config())
