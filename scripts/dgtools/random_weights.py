"""Random tensors, made straight in their stored form: random bytes are valid blocks once scales are set."""

import functools
import math
import zlib

import numpy as np

from .gguf import Tensor
from .quant import FORMATS, Array, dequantise
from .shape import Slot
from .vocabulary import Vocabulary, learn_words

# For each F16 field of a block: its index in halves, and the multiple of the scale that centres the values.
SCALE_FIELDS: dict[str, dict[int, float]] = {
    "Q4_0": {0: 1},
    "Q5_0": {0: 1},
    "Q5_1": {0: 1, 1: -15.5},
    "Q8_0": {0: 1},
    "Q4_K": {0: 1, 1: 7.5},
    "Q5_K": {0: 1, 1: 15.5},
    "Q6_K": {104: 1},
}
MANTISSA_BITS_AND_BIAS = {"F16": (10, 15), "BF16": (7, 127)}
COMMON_WORDS = "the of and to in is that it for you was with on as are this be at from or hello world"


def generator(seed: int, name: str, part: int = 0) -> np.random.Generator:
    """A stream of its own for each part of each tensor, so that threads cannot change the file."""
    return np.random.Generator(np.random.SFC64([seed, zlib.crc32(name.encode()), part]))


def _blocks(rng: np.random.Generator, kind: str, values: int, scale: float) -> Array:
    size = FORMATS[kind].bytes_of(values)
    raw = rng.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size]
    halves = raw.view(np.uint16).reshape(-1, FORMATS[kind].block_bytes // 2)
    if kind in MANTISSA_BITS_AND_BIAS:
        # The sign, the mantissa and the exponent's last bit stay random: magnitudes of 1 to 4 scales.
        bits, bias = MANTISSA_BITS_AND_BIAS[kind]
        halves &= 0x8000 | (2 << bits) - 1
        halves += round(math.log2(scale)) + bias << bits
        return raw
    if kind == "Q6_K":
        halves.view(np.int8)[:, 192:208] >>= 2  # smaller group scales keep the block's scale a normal F16
    for index, multiple in SCALE_FIELDS[kind].items():
        middle = int(np.float16(scale * multiple).view(np.uint16))
        halves[:, index] = (halves[:, index] & 63) + (middle - 32)
    return raw


@functools.cache
def _spread_at_unit_scale(kind: str) -> float:
    return float(dequantise(_blocks(generator(0, kind), kind, 1 << 16, 1), kind).std())


def matrix(slot: Slot, kind: str, spread: float, seed: int) -> Tensor:
    """Values around zero whose standard deviation is near `spread`."""
    scale = spread / _spread_at_unit_scale(kind)

    def rows(first: int, count: int) -> Array:
        return _blocks(generator(seed, slot.name, first), kind, count * slot.dims[0], scale)

    return Tensor(slot.name, slot.dims, kind, rows)


def vocabulary(size: int) -> Vocabulary:
    """A working tokenizer: characters, bytes, the chat format's words and a few English ones."""
    words = ["user", "model", "system", "thought", "call", "\n\n"]
    return Vocabulary.build(learn_words(words + [f" {word}" for word in COMMON_WORDS.split()]), size)
