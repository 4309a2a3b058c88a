"""The tiny models in tests/data, and the logits that transformers computes for them in f32."""

import dataclasses
import itertools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import gguf, oracle, random_weights
from .shape import GEMMA4, Shape, Slot

Case = dict[str, Any]

TINY = Shape(
    sliding=(True, True, False), vocabulary=608, context=65536, canvas=24, window=20,
    width=256, dense_width=96, experts=6, experts_used=2, expert_width=64,
    heads=4, sliding_head=64, sliding_kv_heads=2, global_head=128, global_kv_heads=1,
)  # fmt: skip
TINY_GEMMA4 = dataclasses.replace(TINY, architecture=GEMMA4, sliding=(True, False), window=10, experts=5)

# The formats that each role takes in turn. Rows of the "down" role are too short for K-quants.
FORMATS_BY_ROLE = {
    "embedding": ["Q6_K"],
    "plain": ["Q4_K", "Q5_K", "Q4_K", "Q6_K", "Q4_K", "Q8_0", "Q4_K"],
    "value": ["Q6_K", "F16"],
    "down": ["Q5_0", "BF16", "Q8_0", "F16", "Q5_1", "Q8_0", "Q5_0"],
}
# Scores are not divided by the head's size, so small key norms keep attention from saturating.
VECTOR_SIZES = {
    "attn_k_norm": 0.2, "output_norm": 7.0, "ffn_gate_inp.scale": 2.0, "post_attention_norm": 0.6,
    "post_ffw_norm": 0.6, "layer_output_scale": 0.8,
}  # fmt: skip
# Half-precision activations move a router's scores by less than this.
LEAST_ROUTER_GAP = 0.02
# Prompt length, committed blocks, and the temperature of a self-conditioned second step.
DIFFUSION_CASES = [(1, 0, None), (6, 0, 0.8), (19, 0, None), (20, 0, None), (21, 0, 4.0), (70, 0, 0.5),
                   (9, 1, 0.7), (5, 2, None)]  # fmt: skip
GEMMA4_CASES = [(2, 14), (10, 6), (33, 8)]  # prompt length, greedy tokens


def _f32_values(shape: Shape, slot: Slot, seed: int) -> Any:
    rng = random_weights.generator(seed, slot.name)
    if slot.stem == "rope_freqs":
        return np.array(shape.rope_divisors())
    if slot.stem == "ffn_gate_inp":
        return rng.normal(0, 1, slot.dims[::-1])
    values = VECTOR_SIZES.get(slot.stem, 1.0) * rng.uniform(0.7, 1.3, slot.dims)
    # With one sign throughout, the tied head would give every row its own input back.
    return values * rng.choice([-1, 1], slot.dims) if slot.stem == "output_norm" else values


def write_model(path: Path, shape: Shape, seed: int) -> None:
    """No norm or scale is 1, so leaving any out shows."""
    formats = {role: itertools.cycle(kinds) for role, kinds in FORMATS_BY_ROLE.items()}
    tensors = [
        gguf.tensor_of_values(slot.name, _f32_values(shape, slot, seed))
        if slot.role == "f32"
        else random_weights.matrix(slot, next(formats[slot.role]), slot.dims[0] ** -0.5, seed)
        for slot in shape.slots()
    ]
    metadata = shape.metadata(f"dgemma {path.stem} (random weights)")
    gguf.write(path, metadata | random_weights.vocabulary(shape.vocabulary).metadata(), tensors)


class CaseMaker:
    """Draws inputs until no router is near a tie, where rounding could choose another expert."""

    def __init__(self, path: Path, shape: Shape, seed: int) -> None:
        self.path, self.shape, self.model = path, shape, oracle.load(path)
        self.rng = np.random.default_rng(seed)
        self.gaps: list[torch.Tensor] = []  # for each router call of a run, each position's gap
        for name, module in self.model.named_modules():
            if name.endswith("router.proj"):
                module.register_forward_hook(self._note_gap)

    def _note_gap(self, _module: Any, _inputs: Any, scores: torch.Tensor) -> None:
        best = scores.topk(self.shape.experts_used + 1).values
        self.gaps.append(best[:, -2] - best[:, -1])

    def clear_tokens(self, length: int, run: Callable[[list[int]], Any]) -> tuple[list[int], Any, float]:
        """Tokens, what `run` makes of them, and the least gap. Only offending positions are drawn again."""
        tokens = self.rng.integers(self.shape.vocabulary, size=length)
        while True:
            self.gaps.clear()
            result = run(tokens.tolist())
            gaps = torch.stack(self.gaps[-len(self.shape.sliding) :]).amin(0).numpy()
            near = np.flatnonzero(gaps < LEAST_ROUTER_GAP).clip(max=length - 1)
            if not len(near):
                return tokens.tolist(), result, float(gaps.min())
            tokens[near] = self.rng.integers(self.shape.vocabulary, size=len(near))

    def record(self, name: str, logits: torch.Tensor, scored: int, router_gap: float) -> Case:
        """Stores the logits, and describes the last `scored` rows."""
        logits.numpy().astype("<f4").tofile(self.path.with_name(f"{name}.f32"))
        best = logits[-scored:].topk(2).values
        return {
            "name": name,
            "model": self.path.name,
            "logits": f"{name}.f32",
            "argmax_gap": [round(gap, 4) for gap in (best[:, 0] - best[:, 1]).tolist()],
            "router_gap": math.floor(router_gap * 1e4) / 1e4,
        }

    def diffusion_cases(self, length: int, blocks: int, temperature: float | None) -> list[Case]:
        width = self.shape.canvas
        total = length + blocks * width
        tokens, _, prefix_gap = self.clear_tokens(total, lambda ids: oracle.encode(self.model, ids))
        prompt, committed = tokens[:length], [tokens[at : at + width] for at in range(length, total, width)]
        cache = None
        for part in prompt, *committed:
            cache = oracle.encode(self.model, part, cache)

        def step(name: str, previous: torch.Tensor, self_cond: Case | None) -> tuple[Case, torch.Tensor]:
            canvas, logits, gap = self.clear_tokens(
                width, lambda ids: oracle.denoise(self.model, cache, ids, previous)
            )
            inputs = {"prompt": prompt, "committed": committed, "canvas": canvas, "self_cond": self_cond}
            case = self.record(name, logits, width, min(gap, prefix_gap))
            return case | inputs | {"argmax": logits.argmax(-1).tolist()}, logits

        first, logits = step(f"p{length}" + (f"-block{blocks}" if blocks else ""), None, None)
        if temperature is None:
            return [first]
        self_cond = {"logits": first["logits"], "temperature": temperature}
        return [first, step(first["name"] + "-sc", logits / temperature, self_cond)[0]]

    def gemma4_case(self, length: int, count: int) -> Case:
        def continued(tokens: list[int]) -> torch.Tensor:
            logits = self.model(input_ids=torch.tensor([tokens])).logits[0]
            done = len(tokens) == length + count - 1
            return logits if done else continued([*tokens, int(logits[-1].argmax())])

        prompt, logits, gap = self.clear_tokens(length, continued)
        inputs = {"prompt": prompt, "greedy": logits[-count:].argmax(-1).tolist(), "rows": len(logits)}
        return self.record(f"p{length}", logits, count, gap) | inputs


def write_folder(folder: Path, shape: Shape, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{folder.name}.gguf"
    write_model(path, shape, seed)
    maker = CaseMaker(path, shape, seed)
    if shape.architecture == GEMMA4:
        canvas, cases = None, [maker.gemma4_case(*plan) for plan in GEMMA4_CASES]
    else:
        canvas, cases = shape.canvas, [c for plan in DIFFUSION_CASES for c in maker.diffusion_cases(*plan)]
    head = json.dumps({"vocab_size": shape.vocabulary, "canvas_length": canvas})[:-1]
    lines = ",\n".join(map(json.dumps, cases))
    (folder / "cases.json").write_text(f'{head}, "cases": [\n{lines}\n]}}\n')
