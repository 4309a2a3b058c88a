"""The tiny `gemma4` model, rewritten with the names, keys and extra tensors that Ollama's files have."""

import pytest

from harness import TINY_GEMMA4
from protocol import user

np = pytest.importorskip("numpy")

from dgtools import gguf  # noqa: E402

ORDINARY, CONTROL, USER_DEFINED, BYTE = 1, 3, 4, 6
TOWERS = {
    "v.patch_embd.weight": (8, 3, 16, 16),
    "v.blk.0.attn_q.weight": (8, 8),
    "v.clamp_data": (32,),
    "a.blk.0.per_dim_scale.weight": (8,),
    "mm.input_projection.weight": (256, 8),
    "model.vision_tower.encoder.layers.0.self_attn.q_proj.input_min": (1,),
}


def ollama_keys(keys):
    dropped = ("general.name", "general.sampling.", "tokenizer.chat_template")
    types = [{BYTE: ORDINARY, USER_DEFINED: CONTROL}.get(x, x) for x in keys["tokenizer.ggml.token_type"]]
    return {name: value for name, value in keys.items() if not name.startswith(dropped)} | {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.pre": "gemma4",
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.scores": [float(token) for token in range(len(types))],
        "gemma4.vision.block_count": 1,
    }


def split_experts(tensor):
    """The halves of each expert's fused matrix, as two tensors."""
    columns, rows, experts = tensor.dims
    halves = tensor.rows(0, tensor.row_count).reshape(experts, 2, -1)
    for index, part in enumerate(("gate", "up")):
        name = tensor.name.replace("gate_up", part)
        yield gguf.tensor_of_bytes(name, (columns, rows // 2, experts), tensor.kind, halves[:, index].ravel())


def ollama_tensors(tensors, early):
    """`early` files have gate and up apart, and another name for the experts' scales."""
    for name, shape in TOWERS.items():
        yield gguf.tensor_of_values(name, np.ones(shape, np.float32))
    for name, tensor in tensors.items():
        if early and "gate_up_exps" in name:
            yield from split_experts(tensor)
        elif early and name.endswith("ffn_down_exps.scale"):
            renamed = name.replace("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
            yield gguf.Tensor(renamed, tensor.dims, tensor.kind, tensor.rows)
        else:
            yield tensor


@pytest.mark.parametrize("early", [False, True])
def test_a_blob_answers_as_the_plain_file_does(start_daemon, gemma4_daemon, tmp_path, early):
    keys, tensors = gguf.read(TINY_GEMMA4)
    blob = tmp_path / ("sha256-" + "0" * 64)
    gguf.write(blob, ollama_keys(keys), list(ollama_tensors(tensors, early)))
    client = start_daemon(model=blob).connect()
    with gemma4_daemon.connect() as plain:
        for method, options, field in [
            ("tokenize", {"text": "the 日本語 <0x41> <|tool_call>", "special": True}, "tokens"),
            ("render", {"messages": user("héllo")}, "tokens"),
            ("read", {"tokens": list(range(300, 320))}, "rows"),
            ("generate", {"prompt": "é", "seed": 1, "max_tokens": 40, "ignore_end": True}, "text"),
        ]:
            assert client.call(method, **options)[field] == plain.call(method, **options)[field]
        assert (
            client.call("status")["memory"]["weight_bytes"] == plain.call("status")["memory"]["weight_bytes"]
        )
