"""A model of the real shapes and published type mixes, with random weights, for benchmarks."""

import dataclasses
import math
from collections import Counter
from pathlib import Path

import numpy as np

from . import gguf, random_weights
from .quant import FORMATS, Array, dequantise
from .shape import Shape, Slot


@dataclasses.dataclass(frozen=True)
class Mix:
    file_type: int
    plain: str
    fine: str  # the embedding, and the value projections of some layers
    down: str
    fine_down: str


MIXES = {
    "Q4_K_M": Mix(15, "Q4_K", "Q6_K", "Q5_0", "Q8_0"),
    "Q5_K_M": Mix(17, "Q5_K", "Q6_K", "Q5_1", "Q8_0"),
    "Q6_K": Mix(18, "Q6_K", "Q6_K", "Q8_0", "Q8_0"),
    "Q8_0": Mix(7, "Q8_0", "Q8_0", "Q8_0", "Q8_0"),
    "BF16": Mix(32, "BF16", "BF16", "BF16", "BF16"),
}
FINE_VALUE_LAYERS = {0, 1, 2, 6, 9, 13, 16, 20, 24, 25, 26, 27, 28}
FINE_DOWN_LAYERS = {0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 26, 27, 28, 29}

# The spread of the log of the routers' row lengths. Long rows are chosen more often.
ROUTING_SKEWS = {"even": 0.0, "realistic": 0.85, "one-full": 0.85}
MATRIX_SPREAD, ROUTER_SPREAD = 0.02, 0.01
# Small branches keep each position's own token in its residual, so positions choose different experts.
VECTOR_SIZES = {
    "post_attention_norm": 0.05, "post_ffw_norm": 0.05, "attn_k_norm": 0.12, "self_cond_pre_norm": 0.3,
    "ffn_gate_inp.scale": 30.0,
}  # fmt: skip
# A router has no bias. For one expert to get every token, all embeddings share their first values, and that
# expert's row looks for them.
SHARED_VALUES, FULL_EXPERT_GAIN = 256, 4.0


def format_of(slot: Slot, mix: Mix) -> str:
    if slot.role == "f32":
        return "F32"
    if slot.role == "down":
        return mix.fine_down if slot.layer in FINE_DOWN_LAYERS else mix.down
    fine = slot.role == "embedding" or (slot.role == "value" and slot.layer in FINE_VALUE_LAYERS)
    return mix.fine if fine else mix.plain


def _with_shared_start(embedding: gguf.Tensor) -> tuple[gguf.Tensor, Array]:
    shared = embedding.rows(0, 1)[: FORMATS[embedding.kind].bytes_of(SHARED_VALUES)]

    def rows(first: int, count: int) -> Array:
        raw = embedding.rows(first, count).reshape(count, -1)
        raw[:, : len(shared)] = shared
        return raw

    return dataclasses.replace(embedding, rows=rows), dequantise(shared, embedding.kind)


def _f32_values(shape: Shape, slot: Slot, skew: float, shared: Array | None, seed: int) -> Array:
    rng = random_weights.generator(seed, slot.name)
    if slot.stem == "rope_freqs":
        return np.array(shape.rope_divisors())
    if slot.stem.endswith("layer_output_scale"):
        return np.ones(1)
    if slot.stem != "ffn_gate_inp":
        return VECTOR_SIZES.get(slot.stem, 1.0) * rng.uniform(0.8, 1.2, slot.dims)
    router = rng.normal(0, ROUTER_SPREAD, slot.dims[::-1]) * rng.lognormal(0, skew, (shape.experts, 1))
    if shared is not None:
        router[:, :SHARED_VALUES] = 0
        router[rng.integers(shape.experts), :SHARED_VALUES] = FULL_EXPERT_GAIN * shared
    return router


def shape_with(architecture: str, layers: int) -> Shape:
    """The real pattern of layers, cut short; the last one is always global."""
    return Shape(architecture, (*Shape.sliding[: layers - 1], False))


def tensors(shape: Shape, mix: str, routing: str, seed: int) -> list[gguf.Tensor]:
    made, shared = [], None
    for slot in shape.slots():
        if slot.role == "f32":
            values = _f32_values(shape, slot, ROUTING_SKEWS[routing], shared, seed)
            made.append(gguf.tensor_of_values(slot.name, values))
            continue
        tensor = random_weights.matrix(slot, format_of(slot, MIXES[mix]), MATRIX_SPREAD, seed)
        if slot.role == "embedding" and routing == "one-full":
            tensor, shared = _with_shared_start(tensor)
        made.append(tensor)
    return made


def write(path: Path, shape: Shape, mix: str, routing: str, seed: int) -> str:
    """Returns a line that describes the file."""
    made = tensors(shape, mix, routing, seed)
    metadata = shape.metadata(f"random weights ({mix}, {routing} routing)")
    metadata["general.file_type"] = MIXES[mix].file_type
    gguf.write(path, metadata | random_weights.vocabulary(shape.vocabulary).metadata(), made)
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(t.kind for t in made).most_common())
    values = sum(math.prod(tensor.dims) for tensor in made)
    return f"{path}: {path.stat().st_size / 1e9:.2f} GB, {values / 1e9:.2f} G values; tensors: {kinds}"
