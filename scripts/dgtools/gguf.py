"""Reads and writes single-file GGUF, version 3."""

import math
import mmap
import os
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .quant import FORMATS, Array, quantise

Metadata = dict[str, Any]

MAGIC, VERSION, ALIGNMENT = b"GGUF", 3, 32
STRING, ARRAY = 8, 9
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
SCALAR_CODES = {int: 4, float: 6, bool: 7, str: STRING}
ELEMENT_CODES = SCALAR_CODES | {int: 5}  # published files have unsigned numbers but signed arrays
WRITE_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # fastest first, as in the file
    kind: str
    rows: Callable[[int, int], Array]  # (first, count) to their stored bytes; any thread may call it

    @property
    def row_count(self) -> int:
        return math.prod(self.dims[1:])

    @property
    def row_bytes(self) -> int:
        return FORMATS[self.kind].bytes_of(self.dims[0])

    def chunks(self, most_bytes: int) -> Iterator[tuple[int, int]]:
        step = max(1, most_bytes // self.row_bytes)
        return ((first, min(step, self.row_count - first)) for first in range(0, self.row_count, step))


def tensor_of_bytes(name: str, dims: tuple[int, ...], kind: str, raw: Array) -> Tensor:
    """`raw` starts with the tensor's data and may go on past it."""
    size = FORMATS[kind].bytes_of(dims[0])
    if len(raw) < size * math.prod(dims[1:]):
        raise ValueError(f"the data of {name} is cut short")
    return Tensor(name, dims, kind, lambda first, count: raw[first * size : (first + count) * size])


def tensor_of_values(name: str, values: Array, kind: str = "F32") -> Tensor:
    return tensor_of_bytes(name, values.shape[::-1], kind, quantise(values, kind))


def _aligned(offset: int, alignment: int = ALIGNMENT) -> int:
    return offset + -offset % alignment


def _pack(code: int, values: list[Any]) -> bytes:
    if code == STRING:
        return b"".join(struct.pack("<Q", len(text)) + text for text in map(str.encode, values))
    return struct.pack(f"<{len(values)}{NUMBERS[code]}", *values)


def _pack_key(name: str, value: Any) -> bytes:
    if isinstance(value, list):
        code = ELEMENT_CODES[type(value[0])]
        return _pack(STRING, [name]) + struct.pack("<IIQ", ARRAY, code, len(value)) + _pack(code, value)
    code = SCALAR_CODES[type(value)]
    return _pack(STRING, [name]) + struct.pack("<I", code) + _pack(code, [value])


def write(path: Path, metadata: Metadata, tensors: list[Tensor]) -> None:
    """Asks for the tensors' rows on all cores. The file takes its name only when it is whole."""
    header = [MAGIC, struct.pack("<IQQ", VERSION, len(tensors), len(metadata))]
    header += [_pack_key(name, value) for name, value in metadata.items()]
    jobs, end = [], 0
    for tensor in tensors:
        rank, code = len(tensor.dims), FORMATS[tensor.kind].code
        header += [_pack(STRING, [tensor.name]), struct.pack(f"<I{rank}QIQ", rank, *tensor.dims, code, end)]
        jobs += [(tensor, end, first, count) for first, count in tensor.chunks(WRITE_CHUNK_BYTES)]
        end = _aligned(end + tensor.row_count * tensor.row_bytes)
    start = _aligned(sum(map(len, header)))
    partial = path.with_name(path.name + ".partial")

    def write_rows(job: tuple[Tensor, int, int, int]) -> None:
        tensor, offset, first, count = job
        with partial.open("r+b") as file:
            file.seek(start + offset + first * tensor.row_bytes)
            file.write(tensor.rows(first, count))

    try:
        partial.write_bytes(b"".join(header))
        os.truncate(partial, start + end)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(write_rows, jobs))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data

    def numbers(self, form: str) -> tuple[Any, ...]:
        return struct.unpack("<" + form, self.data.read(struct.calcsize("<" + form)))

    def value(self, code: int) -> Any:
        if code == STRING:
            return self.data.read(*self.numbers("Q")).decode()
        if code != ARRAY:
            return self.numbers(NUMBERS[code])[0]
        element, count = self.numbers("IQ")
        if element in NUMBERS:
            return list(self.numbers(f"{count}{NUMBERS[element]}"))
        return [self.value(element) for _ in range(count)]

    def key(self) -> tuple[str, Any]:
        return self.value(STRING), self.value(*self.numbers("I"))

    def entry(self) -> tuple[str, tuple[int, ...], str, int]:
        name, (rank,) = self.value(STRING), self.numbers("I")
        dims, (code, offset) = self.numbers(f"{rank}Q"), self.numbers("IQ")
        for kind, entry in FORMATS.items():
            if entry.code == code:
                return name, dims, kind, offset
        raise ValueError(f"{name} has type {code}; these scripts read {', '.join(FORMATS)}")


def read(path: Path) -> tuple[Metadata, dict[str, Tensor]]:
    """Maps the file; the tensors' rows are views of the mapping."""
    with path.open("rb") as file:
        if file.read(8) != MAGIC + struct.pack("<I", VERSION):
            raise ValueError(f"{path} is not a GGUF file of version {VERSION}")
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data.seek(8)
    cursor = _Cursor(data)
    try:
        tensor_count, key_count = cursor.numbers("QQ")
        metadata = dict(cursor.key() for _ in range(key_count))
        entries = [cursor.entry() for _ in range(tensor_count)]
    except (struct.error, KeyError, OverflowError) as error:
        raise ValueError(f"the header of {path} is damaged or cut short") from error
    raw = np.frombuffer(data, np.uint8)[_aligned(data.tell(), metadata.get("general.alignment", ALIGNMENT)) :]
    return metadata, {name: tensor_of_bytes(name, dims, kind, raw[at:]) for name, dims, kind, at in entries}
