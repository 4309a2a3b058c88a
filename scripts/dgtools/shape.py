"""A model's dimensions, the GGUF keys that hold them, and the tensors that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

DIFFUSION, GEMMA4 = "diffusion-gemma", "gemma4"
ROTATED_SHARE = 0.25  # of a global head's pairs

KEYS = {
    "context": "context_length",
    "width": "embedding_length",
    "dense_width": "feed_forward_length",
    "experts": "expert_count",
    "experts_used": "expert_used_count",
    "expert_width": "expert_feed_forward_length",
    "heads": "attention.head_count",
    "window": "attention.sliding_window",
    "sliding_head": "attention.key_length_swa",
    "global_head": "attention.key_length",
    "epsilon": "attention.layer_norm_rms_epsilon",
    "sliding_theta": "rope.freq_base_swa",
    "global_theta": "rope.freq_base",
    "logit_cap": "final_logit_softcapping",
}


@dataclass(frozen=True)
class Slot:
    """One tensor of a model."""

    stem: str  # its name without the layer, and without ".weight"
    layer: int | None
    dims: tuple[int, ...]  # fastest first
    role: str  # "embedding", "plain", "value" or "down" for what gets quantised, else "f32"
    attribute: str | None  # its path in transformers, from the layer or else from the text model

    @property
    def name(self) -> str:
        prefix = "" if self.layer is None else f"blk.{self.layer}."
        return prefix + self.stem + ("" if self.stem.endswith(".scale") else ".weight")


@dataclass(frozen=True)
class Shape:
    """The defaults are those of the 26B-A4B models."""

    architecture: str = DIFFUSION
    sliding: tuple[bool, ...] = (True, True, True, True, True, False) * 5  # for each layer
    vocabulary: int = 262144
    context: int = 262144
    canvas: int = 256
    width: int = 2816
    dense_width: int = 2112
    experts: int = 128
    experts_used: int = 8
    expert_width: int = 704
    heads: int = 16
    window: int = 1024
    sliding_head: int = 256
    sliding_kv_heads: int = 8
    global_head: int = 512
    global_kv_heads: int = 2
    epsilon: float = 1e-6
    sliding_theta: float = 1e4
    global_theta: float = 1e6
    logit_cap: float = 30.0

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> "Shape":
        architecture = metadata["general.architecture"]
        sliding = tuple(metadata[f"{architecture}.attention.sliding_window_pattern"])
        kv_heads = metadata[f"{architecture}.attention.head_count_kv"]
        return cls(
            architecture=architecture,
            sliding=sliding,
            vocabulary=len(metadata["tokenizer.ggml.tokens"]),
            canvas=metadata.get("diffusion.canvas_length", cls.canvas),
            sliding_kv_heads=kv_heads[sliding.index(True)],
            global_kv_heads=kv_heads[sliding.index(False)],
            **{field: metadata[f"{architecture}.{key}"] for field, key in KEYS.items()},
        )

    def metadata(self, name: str) -> dict[str, Any]:
        own = {key: getattr(self, field) for field, key in KEYS.items()} | {
            "block_count": len(self.sliding),
            "attention.head_count_kv": [self.kv_heads(layer) for layer in range(len(self.sliding))],
            "attention.sliding_window_pattern": list(self.sliding),
            "attention.value_length": self.global_head,
            "attention.value_length_swa": self.sliding_head,
            "attention.shared_kv_layers": 0,
            "embedding_length_per_layer_input": 0,
            "rope.dimension_count": self.global_head,
            "rope.dimension_count_swa": self.sliding_head,
        }
        keys: dict[str, Any] = {"general.architecture": self.architecture, "general.name": name}
        if self.architecture == DIFFUSION:
            keys["diffusion.canvas_length"] = self.canvas
            own["attention.causal"] = False
        return keys | {f"{self.architecture}.{key}": value for key, value in own.items()}

    def kv_heads(self, layer: int) -> int:
        return self.sliding_kv_heads if self.sliding[layer] else self.global_kv_heads

    def rope_divisors(self) -> list[float]:
        pairs = self.global_head // 2
        return [1.0 if pair < pairs * ROTATED_SHARE else 1e30 for pair in range(pairs)]

    def slots(self) -> Iterator[Slot]:
        width, dense = self.width, self.dense_width
        yield Slot("token_embd", None, (width, self.vocabulary), "embedding", "embed_tokens.weight")
        yield Slot("output_norm", None, (width,), "f32", "norm.weight")
        yield Slot("rope_freqs", None, (self.global_head // 2,), "f32", None)
        if self.architecture == DIFFUSION:
            yield Slot("self_cond_pre_norm", None, (width,), "f32", "self_conditioning.pre_norm.weight")
            yield Slot("self_cond_gate", None, (width, dense), "plain", "self_conditioning.gate_proj.weight")
            yield Slot("self_cond_up", None, (width, dense), "plain", "self_conditioning.up_proj.weight")
            yield Slot("self_cond_down", None, (dense, width), "down", "self_conditioning.down_proj.weight")
        for layer in range(len(self.sliding)):
            for stem, dims, role, attribute in self._layer_tensors(layer):
                yield Slot(stem, layer, dims, role, attribute)

    def _layer_tensors(self, layer: int) -> Iterator[tuple[str, tuple[int, ...], str, str]]:
        width, dense, narrow, experts = self.width, self.dense_width, self.expert_width, self.experts
        head = self.sliding_head if self.sliding[layer] else self.global_head
        yield "attn_norm", (width,), "f32", "input_layernorm.weight"
        yield "attn_q", (width, self.heads * head), "plain", "self_attn.q_proj.weight"
        yield "attn_k", (width, self.kv_heads(layer) * head), "plain", "self_attn.k_proj.weight"
        if self.sliding[layer]:
            yield "attn_v", (width, self.kv_heads(layer) * head), "value", "self_attn.v_proj.weight"
        yield "attn_q_norm", (head,), "f32", "self_attn.q_norm.weight"
        yield "attn_k_norm", (head,), "f32", "self_attn.k_norm.weight"
        yield "attn_output", (self.heads * head, width), "plain", "self_attn.o_proj.weight"
        yield "post_attention_norm", (width,), "f32", "post_attention_layernorm.weight"
        yield "ffn_norm", (width,), "f32", "pre_feedforward_layernorm.weight"
        yield "ffn_gate", (width, dense), "plain", "mlp.gate_proj.weight"
        yield "ffn_up", (width, dense), "plain", "mlp.up_proj.weight"
        yield "ffn_down", (dense, width), "down", "mlp.down_proj.weight"
        yield "post_ffw_norm_1", (width,), "f32", "post_feedforward_layernorm_1.weight"
        yield "ffn_gate_inp", (width, experts), "f32", "router.proj.weight"
        yield "ffn_gate_inp.scale", (width,), "f32", "router.scale"
        yield "pre_ffw_norm_2", (width,), "f32", "pre_feedforward_layernorm_2.weight"
        yield "ffn_gate_up_exps", (width, 2 * narrow, experts), "plain", "experts.gate_up_proj"
        yield "ffn_down_exps", (narrow, width, experts), "down", "experts.down_proj"
        yield "ffn_down_exps.scale", (experts,), "f32", "router.per_expert_scale"
        yield "post_ffw_norm_2", (width,), "f32", "post_feedforward_layernorm_2.weight"
        yield "post_ffw_norm", (width,), "f32", "post_feedforward_layernorm.weight"
        yield "layer_output_scale", (1,), "f32", "layer_scalar"
        if self.architecture == DIFFUSION:
            yield "enc_layer_output_scale", (1,), "f32", "layer_scalar"
