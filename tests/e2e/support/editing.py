"""Changes copies of a checkpoint, as another tool or a failed download would, without torch."""

import json
import math
import shutil
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

ABSENT = object()  # As a value in edit_json, removes the key.


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes


def copy_checkpoint(source: Path, folder: Path, **config: Any) -> Path:
    """Copies a tiny checkpoint to `folder`, with `config` applied to its config.json."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    edit_json(folder / "config.json", **config)
    return folder


def edit_json(file: Path, **changes: Any) -> None:
    values = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({k: v for k, v in values.items() if v is not ABSENT}, indent=2))


def read_safetensors(file: Path) -> tuple[dict[str, Any], bytes]:
    """The header, and the bytes that follow it."""
    contents = file.read_bytes()
    end = 8 + int.from_bytes(contents[:8], "little")
    return json.loads(contents[8:end]), contents[end:]


def safetensors_bytes(header: Any, body: bytes = b"") -> bytes:
    """`header` is bytes, or a value to write as JSON. It is not padded."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def read_tensors(folder: Path) -> dict[str, Tensor]:
    header, body = read_safetensors(folder / "model.safetensors")
    return {
        name: Tensor(entry["dtype"], entry["shape"], body[slice(*entry["data_offsets"])])
        for name, entry in header.items()
        if name != "__metadata__"
    }


def write_tensors(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    body = b"".join(tensor.data for tensor in tensors.values())
    (folder / "model.safetensors").write_bytes(safetensors_bytes(header, body))


def filled(shape: list[int], value: float = 0) -> Tensor:
    return Tensor("F32", shape, struct.pack("<f", value) * math.prod(shape))
