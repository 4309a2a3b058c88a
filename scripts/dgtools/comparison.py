"""dgemmad beside transformers on one file: their logits, and the time of a step."""

import time
from collections.abc import Iterator
from random import Random
from typing import Any

import torch

from . import oracle
from .cases import Map
from .client import Client
from .workload import FORCED_STEPS, PROMPT_TOKENS, random_ids

IDS_A_READ = 64
# A sampler's temperature, and one that spreads the self-conditioning sum over the whole vocabulary.
TEMPERATURES = 0.8, 4.0


def _row_errors(daemon: Client, request: Map, ids: list[int], logits: torch.Tensor) -> torch.Tensor:
    """Each row's rel_rms over `ids`. The daemon gives log-probabilities, so those are what is subtracted."""
    parts = []
    for first in range(0, len(ids), IDS_A_READ):
        asked = ids[first : first + IDS_A_READ]
        rows = daemon.call("read", request | {"ids": asked})["rows"]
        by_token = [dict(zip(row["tokens"], row["logprobs"], strict=True)) for row in rows]
        parts.append(torch.tensor([[row[token] for token in asked] for row in by_token], dtype=torch.float64))
    error = torch.cat(parts, 1) - logits.double().log_softmax(-1)[:, ids].cpu()
    return (error.norm(dim=1) / logits[:, ids].cpu().norm(dim=1)).nan_to_num(float("inf"))


def parity(
    model: oracle.Model, daemon: Client, prompt_tokens: int, id_count: int, seed: int
) -> Iterator[tuple[str, torch.Tensor]]:
    """The rows' errors for a first step, then for second steps self-conditioned on it."""
    rng, size = Random(seed), model.config.text_config.vocab_size
    prompt = random_ids(prompt_tokens, size, rng)
    first, second = (random_ids(model.config.canvas_length, size, rng) for _ in range(2))
    ids = rng.sample(range(size), min(id_count, size))
    cache = oracle.encode(model, prompt)
    logits = oracle.denoise(model, cache, first)
    yield "first step", _row_errors(daemon, {"tokens": prompt, "canvas": first}, ids, logits)
    for temperature in TEMPERATURES:
        request = {
            "tokens": prompt,
            "canvas": second,
            "after": [{"canvas": first, "temperature": temperature}],
        }
        conditioned = oracle.denoise(model, cache, second, logits / temperature)
        yield f"self-conditioned at {temperature}", _row_errors(daemon, request, ids, conditioned)


class DraftClock:
    """A streamer for `generate` that notes when each draft reaches the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put_draft(self, value: Any) -> None:
        self.times.append(time.perf_counter())

    def put(self, value: Any) -> None:
        """The prompt and finished blocks are not drafts."""

    def end(self) -> None:
        """There is nothing to flush."""


def step_ms(model: oracle.Model, blocks: int = 2) -> float:
    """The mean time between two drafts of transformers' `generate`, in its best block after a warm-up."""
    rng, size = Random(0), model.config.text_config.vocab_size
    means = []
    for steps in [3] + [FORCED_STEPS] * blocks:
        clock = DraftClock()
        model.generate(
            input_ids=torch.tensor([random_ids(PROMPT_TOKENS, size, rng)], device=model.device),
            streamer=clock,
            max_new_tokens=1,  # one whole block
            max_denoising_steps=steps,
            stability_threshold=steps,  # which a block cannot meet
        )
        if len(clock.times) != steps:
            raise ValueError(f"transformers took {len(clock.times)} steps, not {steps}")
        means.append(1000 * (clock.times[-1] - clock.times[0]) / (steps - 1))
    return min(means[1:])
