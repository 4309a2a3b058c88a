"""Puts GGUF tensors into transformers' classes, which define what the engine must compute."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from . import gguf
from .quant import dequantise
from .shape import DIFFUSION, ROTATED_SHARE, Shape, Slot

Model = Any  # DiffusionGemmaForBlockDiffusion or Gemma4ForCausalLM

LOAD_CHUNK_BYTES = 64 << 20
# The class cannot be built without a vision tower, which is then dropped.
SMALLEST_VISION = {"num_hidden_layers": 1}


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _text_config(shape: Shape) -> dict[str, Any]:
    return {
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.width,
        "intermediate_size": shape.dense_width,
        "moe_intermediate_size": shape.expert_width,
        "num_experts": shape.experts,
        "top_k_experts": shape.experts_used,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.sliding_kv_heads,
        "num_global_key_value_heads": shape.global_kv_heads,
        "head_dim": shape.sliding_head,
        "global_head_dim": shape.global_head,
        "sliding_window": shape.window,
        "num_hidden_layers": len(shape.sliding),
        "layer_types": ["sliding_attention" if sliding else "full_attention" for sliding in shape.sliding],
        "max_position_embeddings": shape.context,
        "rms_norm_eps": shape.epsilon,
        "final_logit_softcapping": shape.logit_cap,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": shape.sliding_theta},
            "full_attention": {
                "rope_type": "proportional",
                "partial_rotary_factor": ROTATED_SHARE,
                "rope_theta": shape.global_theta,
            },
        },
    }


def _empty_model(shape: Shape, attention: str, experts: str) -> Model:
    text = _text_config(shape)
    kernels = {"attn_implementation": attention, "experts_implementation": experts}
    with torch.device("meta"):
        if shape.architecture != DIFFUSION:
            text |= {"enable_moe_block": True, "attention_k_eq_v": True, "hidden_size_per_layer_input": 0}
            return transformers.Gemma4ForCausalLM(transformers.Gemma4TextConfig(**text, **kernels))
        config = transformers.DiffusionGemmaConfig(
            text_config=text, vision_config=dict(SMALLEST_VISION), canvas_length=shape.canvas, **kernels
        )
        return transformers.DiffusionGemmaForBlockDiffusion(config)


def _stacks(model: Model) -> list[Any]:
    """The text models: the decoder and then the encoder, or Gemma 4's only one."""
    inner = model.model
    return [inner.decoder, inner.encoder.language_model] if hasattr(inner, "decoder") else [inner]


def _places(model: Model, slot: Slot) -> Iterator[tuple[Any, str]]:
    """Each module that holds the tensor, with the attribute's name."""
    if slot.attribute is None:
        return
    stacks = _stacks(model)
    if slot.stem == "enc_layer_output_scale":
        stacks = stacks[1:]
    elif slot.stem.startswith(("layer_output_scale", "self_cond")):
        stacks = stacks[:1]
    *path, attribute = slot.attribute.split(".")
    for stack in stacks:
        root = stack if slot.layer is None else stack.layers[slot.layer]
        yield functools.reduce(getattr, path, root), attribute
    if slot.role == "embedding":
        yield model.lm_head, "weight"


def weight_of(model: Model, slot: Slot) -> torch.Tensor:
    return getattr(*next(_places(model, slot)))


def build(
    shape: Shape, values_of: Callable[[Slot], torch.Tensor], attention: str = "eager", experts: str = "eager"
) -> Model:
    """A model around the given tensors, on their device, with no time spent on initial values."""
    model = _empty_model(shape, attention, experts)
    for slot in shape.slots():
        if slot.attribute is not None:
            values = values_of(slot).reshape(slot.dims[::-1])
            shared = values if slot.attribute == "layer_scalar" else torch.nn.Parameter(values)
            for module, attribute in _places(model, slot):
                setattr(module, attribute, shared)
    device = model.lm_head.weight.device
    for stack in _stacks(model):
        stack.rotary_emb = type(stack.rotary_emb)(stack.rotary_emb.config).to(device)
        stack.embed_tokens.embed_scale = torch.tensor(shape.width**0.5, device=device)
    if shape.architecture == DIFFUSION:
        del model.model.encoder.vision_tower, model.model.encoder.embed_vision
    return model.eval()


def dequantised(tensor: gguf.Tensor, device: str, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Only the stored bytes cross to the device."""
    values = torch.empty(tensor.row_count, tensor.dims[0], dtype=dtype, device=device)
    for first, count in tensor.chunks(LOAD_CHUNK_BYTES):
        raw = torch.from_numpy(tensor.rows(first, count).copy()).to(device)
        values[first : first + count] = dequantise(raw, tensor.kind, torch).reshape(count, -1)
    return values


def load(path: Path, device: str = "cpu", dtype: torch.dtype = torch.float32, *kernels: str) -> Model:
    """The file's model, for inference. `kernels` are those of `build`."""
    metadata, tensors = gguf.read(path)
    model = build(
        Shape.from_metadata(metadata), lambda slot: dequantised(tensors[slot.name], device, dtype), *kernels
    )
    return model.requires_grad_(False)


def encode(model: Model, tokens: list[int], cache: Any = None) -> Any:
    """Appends tokens to a diffusion model's cache, or starts one."""
    ids = torch.tensor([tokens], device=model.device)
    return model.model.encoder.language_model(input_ids=ids, past_key_values=cache).past_key_values


def denoise(model: Model, cache: Any, canvas: list[int], previous: torch.Tensor = None) -> torch.Tensor:
    """[canvas, vocabulary] logits. `previous` is the last step's logits over its temperature."""
    return model(
        past_key_values=cache,
        decoder_input_ids=torch.tensor([canvas], device=model.device),
        self_conditioning_logits=None if previous is None else previous[None],
    ).logits[0]
