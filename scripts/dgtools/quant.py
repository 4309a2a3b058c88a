"""GGUF's block formats. The decoders take numpy arrays or torch tensors, so they also run on a GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # a numpy array or a torch tensor


class Blocks:
    """The fields of [blocks, bytes] of storage, in the few operations that numpy and torch spell alike."""

    def __init__(self, raw: Array, library: ModuleType) -> None:
        self.raw, self.library = raw, library

    def join(self, parts: list[Array], axis: int) -> Array:
        return self.library.concatenate(parts, axis=axis)

    def real(self, values: Array) -> Array:
        return self.library.asarray(values, dtype=self.library.float32)

    def field(self, start: int, size: int, kind: str) -> Array:
        """[blocks, n] f32 from `size` bytes read as `kind`."""
        flat = self.raw[:, start : start + size].flatten()
        return self.real(flat.view(getattr(self.library, kind))).reshape(len(self.raw), -1)

    def half(self, start: int) -> Array:
        return self.field(start, 2, "float16")

    def packed(self, start: int, size: int, run: int, bits: int) -> Array:
        """Unpacks values of `bits` bits: each `run` bytes give their lowest bits first, then the next."""
        runs = self.raw[:, start : start + size].reshape(len(self.raw), -1, run)
        parts = [(runs >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        return self.real(self.join(parts, 2).reshape(len(self.raw), -1))

    def grouped(self, values: Array, scales: Array, offsets: Array = None) -> Array:
        """Scales, then lowers, equal groups of each block's values."""
        groups = values.reshape(*scales.shape, -1) * scales[:, :, None]
        return groups if offsets is None else groups - offsets[:, :, None]


def _bf16(b: Blocks) -> Array:
    return b.join([b.library.zeros_like(b.raw), b.raw], 1).view(b.library.float32)


def _five_bits(b: Blocks, start: int) -> Array:
    return b.packed(start + 4, 16, 16, 4) + 16 * b.packed(start, 4, 1, 1)


def _with_six_bit_scales(b: Blocks, values: Array) -> Array:
    first, second, third = (b.raw[:, start : start + 4] for start in (4, 8, 12))
    scales = b.join([first & 63, (third & 15) | (first >> 6 << 4)], 1)
    offsets = b.join([second & 63, (third >> 4) | (second >> 6 << 4)], 1)
    return b.grouped(values, b.half(0) * b.real(scales), b.half(2) * b.real(offsets))


def _q5_k(b: Blocks) -> Array:
    return _with_six_bit_scales(b, b.packed(48, 128, 32, 4) + 16 * b.packed(16, 32, 32, 1))


def _q6_k(b: Blocks) -> Array:
    values = b.packed(0, 128, 64, 4) + 16 * b.packed(128, 64, 32, 2) - 32
    return b.grouped(values, b.half(208) * b.field(192, 16, "int8"))


@dataclass(frozen=True)
class Format:
    name: str
    code: int  # in a GGUF tensor entry
    block_values: int
    block_bytes: int
    decode: Callable[[Blocks], Array]

    def bytes_of(self, values: int) -> int:
        if values % self.block_values:
            raise ValueError(f"{self.name} needs a multiple of {self.block_values} values, not {values}")
        return values // self.block_values * self.block_bytes


FORMATS = {
    entry.name: entry
    for entry in (
        Format("F32", 0, 1, 4, lambda b: b.field(0, 4, "float32")),
        Format("F16", 1, 1, 2, lambda b: b.half(0)),
        Format("BF16", 30, 1, 2, _bf16),
        Format("Q4_0", 2, 32, 18, lambda b: b.half(0) * (b.packed(2, 16, 16, 4) - 8)),
        Format("Q5_0", 6, 32, 22, lambda b: b.half(0) * (_five_bits(b, 2) - 16)),
        Format("Q5_1", 7, 32, 24, lambda b: b.half(0) * _five_bits(b, 4) + b.half(2)),
        Format("Q8_0", 8, 32, 34, lambda b: b.half(0) * b.field(2, 32, "int8")),
        Format("Q4_K", 12, 256, 144, lambda b: _with_six_bit_scales(b, b.packed(16, 128, 32, 4))),
        Format("Q5_K", 13, 256, 176, _q5_k),
        Format("Q6_K", 14, 256, 210, _q6_k),
    )
}


def dequantise(raw: Array, kind: str, library: ModuleType = np) -> Array:
    """Flat f32 values from whole blocks of bytes. `library` is the module that `raw` belongs to."""
    entry = FORMATS[kind]
    return entry.decode(Blocks(raw.reshape(-1, entry.block_bytes), library)).reshape(-1)


def quantise(values: Array, kind: str) -> Array:
    """Flat bytes of a numpy array in F32, F16 or Q8_0."""
    if kind in ("F32", "F16"):
        return values.astype("<f4" if kind == "F32" else "<f2").reshape(-1).view(np.uint8)
    if kind != "Q8_0":
        raise ValueError(f"cannot quantise to {kind}")
    blocks = values.reshape(-1, 32).astype(np.float32)
    scales = (np.abs(blocks).max(axis=1, keepdims=True) / 127).astype("<f2")
    steps = np.divide(blocks, scales, out=np.zeros_like(blocks), where=scales != 0)
    levels = np.rint(steps).clip(-127, 127).astype(np.int8)
    return np.concatenate([scales.view(np.uint8), levels.view(np.uint8)], axis=1).reshape(-1)
