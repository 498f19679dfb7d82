"""NVFP4 copies of tiny checkpoints, each with a twin that holds the same weights dequantised."""

from pathlib import Path
from typing import Any

from .twins import is_quantised, save_twins, stored_twins

_SIZES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]  # Of the e2m1 codes 0 to 7. The top bit is the sign.
_WEIGHTS = {"num_bits": 4, "type": "float", "group_size": 16, "strategy": "tensor_group"}
CONFIGS: dict[str, dict[str, Any]] = {
    "modelopt": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "compressed-tensors": {
        "quant_method": "compressed-tensors",
        "format": "nvfp4-pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": _WEIGHTS}},
    },
}


def nvfp4_checkpoint(source: Path, tool: str) -> tuple[Path, Path]:
    """The folders of the checkpoint, as one of CONFIGS would name its tensors, and of its twin."""
    inputs = [source.name, tool, Path(__file__).read_text()]
    return stored_twins("nvfp4", inputs, lambda draft: _write(source, tool, draft))


def _quantize(weight: Any) -> tuple[Any, Any, Any, Any]:
    """The packed codes, the blocks' scales, the tensor's scale, and the numbers they stand for."""
    import torch

    blocks = weight.unflatten(-1, (-1, 16))
    overall = weight.abs().max() / (6 * 448)
    scales = (blocks.abs().amax(-1) / (6 * overall)).to(torch.float8_e4m3fn)
    steps = (scales.float() * overall).unsqueeze(-1)
    sizes = torch.tensor(_SIZES)
    nearest = ((blocks / steps).abs().unsqueeze(-1) - sizes).abs().argmin(-1)
    codes = (nearest + 8 * (blocks < 0)).flatten(-2).to(torch.uint8)
    values = (sizes[nearest] * blocks.sign() * steps).flatten(-2)
    return codes[:, 0::2] | codes[:, 1::2] << 4, scales, overall, values


def _write(source: Path, tool: str, folder: Path) -> None:
    import torch
    from safetensors.torch import load_file

    quantised = load_file(source / "model.safetensors")
    twin = dict(quantised)
    for name, weight in list(twin.items()):
        if weight.dim() != 2 or not is_quantised(name, with_head=True):
            continue
        codes, quantised[f"{name}_scale"], overall, values = _quantize(weight.float())
        twin[name] = values.to(weight.dtype)
        layer = name.removesuffix("weight")
        if tool == "modelopt":
            quantised |= {name: codes, f"{name}_scale_2": overall}
            quantised[f"{layer}input_scale"] = torch.ones(())
        else:
            del quantised[name]
            quantised |= {f"{name}_packed": codes, f"{name}_global_scale": 1 / overall.reshape(1)}
            quantised[f"{layer}input_global_scale"] = torch.ones(1)
    save_twins(source, folder, quantised, twin, CONFIGS[tool])
