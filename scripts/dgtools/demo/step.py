"""One training step through transformers' classes, with fixed shapes and no wait for the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.models.diffusion_gemma import modeling_diffusion_gemma as modeling

from ..oracle import Model
from .batches import IGNORED, Batch
from .tasks import TASKS

Tensor = Any
HIDDEN = -30000.0  # added to the score of a key that is not visible
SIDE_LOSS_WEIGHT = 0.3
# Losses are sums over this many positions a row, so a token weighs the same in every batch.
POSITIONS_A_ROW = 100


def _all_experts(self: Any, states: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """With few experts, running all of them is quicker than sorting rows, and has a fixed shape."""
    shares = weights.new_zeros(len(states), self.num_experts).scatter(1, chosen, weights)
    both = functional.linear(states, self.gate_up_proj.flatten(0, 1)).unflatten(1, (self.num_experts, -1))
    gate, up = both.chunk(2, dim=-1)
    inner = self.act_fn(gate) * up * shares[:, :, None].to(up.dtype)
    return functional.linear(inner.flatten(1), self.down_proj.transpose(0, 1).flatten(1))


def _fused_norm(self: Any, states: Tensor) -> Tensor:
    weight = self.weight.to(states.dtype) if self.with_scale else None
    with torch.autocast(states.device.type, enabled=False):
        return functional.rms_norm(states, states.shape[-1:], weight, self.eps)


@contextmanager
def quick_kernels() -> Iterator[None]:
    """The same functions in fewer launches. Scoring runs without them."""
    with (
        mock.patch.object(modeling.DiffusionGemmaTextExperts, "forward", _all_experts),
        mock.patch.object(modeling.DiffusionGemmaRMSNorm, "forward", _fused_norm),
        sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
    ):
        yield


def _masks(seen: Tensor, near: Tensor, log_repeats: Tensor, dtype: Any) -> dict[str, Tensor]:
    return {
        "full_attention": (log_repeats[:, None, :] + HIDDEN * ~seen)[:, None].to(dtype),
        "sliding_attention": (HIDDEN * ~(seen & near))[:, None].to(dtype),
    }


class WholeCache:
    """Keeps every key of one encoder pass, as it is. The masks apply the window."""

    is_compileable = False

    def __init__(self) -> None:
        self.layers: dict[int, SimpleNamespace] = {}

    def update(self, keys: Tensor, values: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        self.layers[layer] = SimpleNamespace(keys=keys, values=values)
        return keys, values


class PackedPass:
    """Encodes a batch's texts; `denoise` then runs on all of its canvases at once."""

    def __init__(self, model: Model, batch: Batch, dtype: Any) -> None:
        self.model, self.batch = model, batch
        window, keys = model.config.text_config.sliding_window, batch["positions"][:, None, :]
        behind = batch["positions"][:, :, None] - keys
        seen = (batch["owner"][:, :, None] == batch["owner"][:, None, :]) & (behind >= 0)
        self.cache = WholeCache()
        self.encoded = model.model.encoder.language_model(
            input_ids=batch["tokens"],
            position_ids=batch["positions"],
            attention_mask=_masks(seen, behind < window, batch["log_repeats"], dtype),
            past_key_values=self.cache,
            output_hidden_states=True,
        )

        behind = batch["canvas_start"][:, :, None] - keys
        seen = (batch["canvas_owner"][:, :, None] == batch["owner"][:, None, :]) & (behind > 0)
        own = batch["canvas"][:, :, None] == batch["canvas"][:, None, :]
        log_repeats = functional.pad(batch["log_repeats"], (0, own.shape[2]))
        self.masks = _masks(
            torch.cat([seen, own], 2), torch.cat([behind < window, own], 2), log_repeats, dtype
        )

    def denoise(self, canvases: Tensor, previous: Tensor = None) -> Any:
        return self.model(
            past_key_values=self.cache,
            decoder_input_ids=canvases,
            decoder_position_ids=self.batch["canvas_positions"],
            decoder_attention_mask=self.masks,
            self_conditioning_logits=previous,
            output_hidden_states=True,
        )

    def middle_logits(self, output: Any) -> Tensor:
        """What the head makes of the states half way up."""
        states = output.hidden_states[len(output.hidden_states) // 2]
        return self.model.lm_head(self.model.model.decoder.norm(states))


def _loss(logits: Tensor, wanted: Tensor) -> Tensor:
    total = functional.cross_entropy(
        logits.flatten(0, 1).float(), wanted.flatten(), ignore_index=IGNORED, reduction="sum"
    )
    return total / (len(wanted) * POSITIONS_A_ROW)


class Step:
    """Leaves a batch's gradients in the parameters. On CUDA it replays a recorded graph where it can."""

    def __init__(self, model: Model, first: Batch, precision: Any) -> None:
        self.model, self.precision = model, precision
        self.batch = {name: torch.from_numpy(values).to(model.device) for name, values in first.items()}
        self.loss = torch.zeros((), device=model.device)
        # For each task and then padding: canvases begun from pure noise, and those wrong after 1 and 2 steps.
        self.tally = torch.zeros(3, len(TASKS) + 1, device=model.device)
        self.graph: Any = None

    def record(self) -> None:
        """Leaves the step as it was if the recording raises."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(2):
                self._run()
        torch.cuda.synchronize()
        expected = self._gradient_norm()
        graph = torch.cuda.CUDAGraph()
        self.model.zero_grad()
        # The outer context restores the stream when a failed capture does not.
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            self._run()
        for _ in range(2):
            graph.replay()
        if not abs(self._gradient_norm() / expected - 1) < 0.05:
            raise RuntimeError("the recorded step gives other gradients")
        self.graph = graph

    def __call__(self, batch: Batch) -> None:
        for name, values in batch.items():
            self.batch[name].copy_(torch.from_numpy(values), non_blocking=True)
        if self.graph is None:
            self._run()
        else:
            self.graph.replay()

    def _gradient_norm(self) -> float:
        return float(
            torch.nn.utils.get_total_norm([p.grad for p in self.model.parameters() if p.requires_grad])
        )

    def _run(self) -> None:
        batch, device = self.batch, self.model.device.type
        self.model.zero_grad()
        with torch.autocast(device, self.precision, self.precision != torch.float32, cache_enabled=False):
            packed = PackedPass(self.model, batch, self.precision)
            opening = packed.denoise(batch["first_input"])
            first = opening.logits
            guess = first.argmax(-1)
            second = packed.denoise(
                torch.where(batch["own_guess"], guess, batch["second_input"]),
                first.detach() / batch["temperature"][:, :, None],
            ).logits
            loss = _loss(first, batch["clean"]) + _loss(second, batch["clean"])
            ahead = _loss(self.model.lm_head(packed.encoded.last_hidden_state), batch["next_token"])
            hinted = _loss(packed.middle_logits(packed.encoded), batch["hint"])
            hinted = hinted + _loss(packed.middle_logits(opening), batch["canvas_hint"])
        (loss + SIDE_LOSS_WEIGHT * (ahead + hinted)).backward()
        self.loss.copy_(loss.detach())
        self._count([guess, second.argmax(-1)])

    def _count(self, guesses: list[Tensor]) -> None:
        batch = self.batch
        columns = torch.arange(batch["canvas"].shape[1], device=self.model.device)
        counted = (batch["from_noise"] & (batch["canvas"] == columns)).float()
        amounts = [counted]
        for guess in guesses:
            errors = torch.zeros_like(counted).scatter_add(
                1, batch["canvas"], (guess != batch["clean"]).float()
            )
            amounts.append(counted * (errors > 0))
        self.tally.scatter_add_(1, batch["task"].flatten().expand(3, -1), torch.stack(amounts).flatten(1))
