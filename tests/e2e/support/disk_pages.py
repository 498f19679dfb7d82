"""Reads a cache folder as docs/reference/disk-tier.md describes it, with none of Oriel's code."""

import ctypes
import struct
from collections import defaultdict
from pathlib import Path

_PRIME = 2**61 - 1


class _Digest(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


_xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits_withSeed
_xxh3.restype = _Digest
_xxh3.argtypes = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64)


class DiskPages:
    """The pages of a folder that holds one identity's, and that no server is writing."""

    def __init__(self, folder: Path) -> None:
        self._blocks: dict[bytes, dict[int, bytes]] = defaultdict(dict)
        for file in folder.glob("*.pages"):
            data = file.read_bytes()
            slots, size = struct.unpack_from("<IQ", data, 12)
            self._secret = struct.unpack_from("<4Q", data, 40)
            first = -(-(128 + 64 * slots) // 4096) * 4096
            for slot in range(slots):
                key, _, part, parts = struct.unpack_from("<16sqII", data, 128 + 64 * slot)
                if parts > 0:
                    self._blocks[key][part] = data[first + slot * size : first + (slot + 1) * size]

    def __len__(self) -> int:
        return len(self._blocks)

    def page(self, tokens: list[int], group: int) -> bytes:
        """The group's page that ends with the last of `tokens`, under no salt. It may be empty."""
        lanes = [1, 1]
        for token in tokens:
            lanes = [
                (lane * (point & _PRIME) + 256 + token) % _PRIME
                for lane, point in zip(lanes, self._secret, strict=False)
            ]
        key = bytes(_xxh3(struct.pack("<3Q", *lanes, group), 24, self._secret[2]))
        return b"".join(block for _, block in sorted(self._blocks.get(key, {}).items()))
