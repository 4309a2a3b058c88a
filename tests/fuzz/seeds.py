"""Where each fuzz target starts, and the words that its mutations insert. Its C file gives the format."""

import base64
import json
import re
import struct
from pathlib import Path

import msgpack

ROOT = Path(__file__).resolve().parents[2]

PAIRS = ["turn", "channel", "tool", "tool_call", "tool_response"]
CONTROLS = ["<bos>", "<eos>", "<pad>", "<|think|>", '<|"|>', "<|image|>"]
CONTROLS += [marker for name in PAIRS for marker in (f"<|{name}>", f"<{name}|>")]
CHARACTERS = ["\u2581", "\u00e9", "\U0001f44b", "\u00a0", "\u2028", "\ufeff"]
NUMBERS = [json.dumps(n) for n in (0, -1, 0.5, 1e308, 1e-320, 2**32, 2**63 - 1, -(2**63), True, False, None)]
CALL = '<|tool_call>call:f{a:<|"|>x<|"|>,b:[1,-2.5e3,true,null,{c:{}}]}<tool_call|>'


def literals(*patterns):
    """The short strings in these sources, so that a new option or keyword needs no edit here."""
    text = "".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return sorted(set(re.findall(r'"([\w$./-]{2,40})"', re.sub(r"#include.*", "", text))))


def loose(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{loose(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(loose, value)) + "]"
    if isinstance(value, str):
        return value if value.isalpha() else f"'{value}'"
    return json.dumps(value)


def tokenizer():
    seeds = [
        "\nabc cab thou aaaaa 000\n\n",
        "x y,xy z,y z,\u00e9 \u00e9\nxyz yz \u00e9\u00e9\u00e9",
        "<eo s>,< e,<e o\n<eos> <|turn>\u2581a",
        "<0x4 1>\n<0x41>",
    ]
    return seeds, [*CONTROLS, *CHARACTERS, "<0x41>", "a a,", "aa a,"]


def reply():
    seeds = [
        f"\0\0a~~~~<|channel>thought\nab<channel|>c \U0001f44b{CALL}<|turn>model\nx<turn|>",
        "\2\x20bab~bc~~~hm<channel|>a aab c<eos>",
        '\0\0c~~~~<|tool_call>f(a=\'\\u00e9\\ud83d\\ude00\\n\', "b": None, c=x<|"|>,)<tool_call|>',
        "\5\0daab~\u00e9a~~~aaa<eos>\u00e9b aaab",
        "\x08\0eab~~f(x, [~]) + two words\n~(y), z]) + two words",
        '\x09\0f~~say "~" now~a "b" c" no',
        "\0\0g~~~~<|tool_call>call:f{a:" + "[" * 23 + "]" * 23 + "}",
        '\x10\0h~~~~<|tool_call>:a.F{s=a, b,N:"3" tags:[a,<|"|>b],any:{p:q:[1]},all:{s:1}<tool_call|>',
        '\x10\0i~~~~<|tool_call>{"name":"run-it","arguments":"{\\"cmd\\":1}"}call:run_it("""a""")<eos>',
        '\x70\0jb~~~~thought\na<channel|>So. call:f{s:<|"|>}<|"|>}'
        " call:now{}<tool_call|>now()<|tool_response>",
        "\x70\0k~~~~<think>a</think>b.<channel|>c<eos>",
    ]
    return seeds, [
        *CONTROLS,
        *CHARACTERS,
        *NUMBERS,
        *literals("model/text/call_*.c", "model/chat/reply_lexer.c"),
        "<think>",
        "</think>",
        "call:f{",
        "\\ud83d",
    ]


SCHEMAS = [
    ({"type": "integer", "minimum": 150, "exclusiveMaximum": 160}, "157"),
    ({"type": "number", "exclusiveMinimum": True, "minimum": -0.5, "maximum": 1e9}, "-0.25e1"),
    ({"type": ["string", "null"], "minLength": 2, "maxLength": 3}, '```json\n"\\ud83d\\ude00\u00e9"\n```'),
    ({"enum": [1, 12, "a", [1], {"a": None}], "type": ["integer", "object", "array"]}, '{"a": null}'),
    ({"prefixItems": [{"const": 1}, True], "items": {"type": "boolean"}, "minItems": 3}, "[1, {}, tru"),
    ({"items": [{"type": "string"}], "additionalItems": False, "maxItems": 4}, '["a", 2]'),
    (
        {
            "properties": {"a": {"type": "string", "nullable": True}, "b": {"items": {}}},
            "required": ["a", "z"],
        },
        '<|channel>thought\nx<channel|>{"b": [1.5, {"c": []}], "a": "x" "z": 0}',
    ),
    (
        {
            "properties": {"a": {"$ref": "#"}},
            "additionalProperties": {"$ref": "#/d/0"},
            "d": [{"maximum": 3}],
        },
        '{"a":{"q":2}}',
    ),
    (
        {
            "allOf": [
                {"required": ["a"]},
                {"anyOf": [{"required": ["b"]}, {"additionalProperties": {"minimum": 1}}]},
            ]
        },
        '{"a":0',
    ),
    (
        {
            "oneOf": [{"type": "object", "properties": {"a": {"const": kind}}} for kind in "xy"],
            "discriminator": {"propertyName": "a"},
        },
        'Sure: {"a": "y"}',
    ),
    (
        {"oneOf": [{"type": "integer", "maximum": 0}, {"type": "number", "minimum": 1}, {"type": "string"}]},
        "0.5",
    ),
]


HARD_SCHEMAS = [
    ({"items": {"enum": ["a", "ab", 1, [1]]}, "uniqueItems": True, "minItems": 3}, '["a",1,"a",[1]]'),
    ({"propertyNames": {"maxLength": 1}, "minProperties": 2, "maxProperties": 3}, '{"a":1,"a":2}'),
    ({"oneOf": [{"required": ["a"]}, {"properties": {"b": {"multipleOf": 3}}}]}, '{"a":1,"b":6}'),
    ({"contains": {"not": {"const": {"a": 1}}}, "if": {"minItems": 2}, "then": {"items": False}}, "[{},1]"),
    ({"patternProperties": {"^a": {"format": "date"}}, "dependencies": {"a": ["b"]}}, '{"a":"2023-02-29"}'),
]


def pattern():
    patterns = [
        r"^[A-Z]{2}-\d{3,}$",
        r"\b(?:a|bc?)+?\B[^\s\w-]|^$",
        r"^(?!.*--)(?=.{2,9}$)(?<n>[a-c\u00e9-]*){2}",
        r"\p{Lu}\ud83d\ude00\u{1F44B}\x41\cJ\0",
        r"(a*|b{0,2}){3}]{,$",
    ]
    seeds = [f"{text}\fQX-204\fabc\u00e9-a\f\fa bb!" for text in patterns]
    words = [
        r"(",
        r"(?:",
        r"(?=",
        r"(?!",
        r")",
        r"[",
        r"[^",
        r"]",
        r"{2}",
        r"{0,9}",
        r"{99,}",
        r"\b",
        r"\B",
        r"\d",
        r"\W",
        r"\s",
        r"\u",
        r"\p{L}",
        r"\1",
    ]
    return seeds, [*words, *CHARACTERS, "\f"]


def schema():
    seeds = [f"{chr(mode)}\0{loose(shape)}{text}" for shape, text in SCHEMAS for mode in (0, 4)]
    seeds += [f"{chr(mode)}\x40{loose(shape)}{CALL}" for shape, _ in SCHEMAS[6:10] for mode in (1, 2, 13)]
    seeds += [
        f"{chr(mode)}\x18[ab,{{gap:6,draft:c}},' 8 9',{{gap:2}},{{gap:9}},'\"']abcc 8 9xy"
        for mode in (3, 7, 27)
    ]
    seeds += ["\1\0{}<|tool_call>call:f{a:" + "[" * 40]  # deeper than a frame holds
    seeds += [f"{chr(mode)}\x60{loose(shape)}{text}" for shape, text in HARD_SCHEMAS for mode in (0, 4)]
    shared = {"$id": "x", "$defs": {"a": {"enum": ["b"]}}, "anyOf": [{"$ref": "#/$defs/a"}, {"type": "NULL"}]}
    linked = {"properties": {"a": shared, "b": {"$ref": "#/properties/a"}, "c": {"allOf": [{"$ref": "#"}]}}}
    seeds += [f"\1\x40{loose(linked)}{CALL}"]
    keywords = [f"{word}:" for word in literals("model/schema/*.c", "model/guide/template_guide.c")]
    kinds = ["object", "array", "string", "number", "integer", "boolean"]
    return seeds, [
        *keywords,
        *kinds,
        *NUMBERS,
        *CONTROLS,
        *CHARACTERS,
        "{$ref:#}",
        "anyOf:[{",
        '"a":',
        "\\u0061",
    ]


def request():
    user = {"role": "user", "content": "a <eos>"}
    strings = {"type": "array", "items": {"type": "string", "enum": ["x"], "minimum": 1.5}, "nullable": True}
    parameters = {
        "type": "object",
        "properties": {"a": strings, "b": {"type": "object", "properties": {}}},
        "required": ["a"],
    }
    tools = [
        {
            "type": "function",
            "function": {
                "name": "f",
                "description": "d",
                "parameters": parameters,
                "response": {"type": "object"},
            },
        }
    ]
    call = {"id": "c", "function": {"name": "f", "arguments": {"a": ["x", 1, None], "b": {"c": True}}}}
    parts = [{"type": "text", "text": "<|channel>a<channel|>b"}, {"type": "image"}]
    history = [
        {"role": "system", "content": "s"},
        user,
        {"role": "assistant", "reasoning": "r", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "x"},
        {"role": "assistant", "content": parts, "tool_responses": [{"name": "f", "response": {"a": 1}}]},
    ]
    calls = [
        ("hello", {"version": 1, "client": "a", "ring": True}),
        ("status", {}),
        ("cancel", {"id": 1}),
        ("unload", {}),
        ("tokenize", {"text": "ab<bos>", "special": True}),
        ("detokenize", {"tokens": [1, 200, 300]}),
        ("render", {"messages": history, "think": True, "preserve_thinking": True}),
        ("render", {"messages": [user], "tools": tools, "generation_prompt": False}),
        (
            "generate",
            {"messages": [user], "stream": True, "drafts": True, "stop": ["c"], "seed": 1, "width": 8},
        ),
        ("generate", {"messages": [user], "tools": tools, "tool_choice": {"name": "f"}, "seed": 1}),
        ("generate", {"messages": [user], "schema": {"required": ["a"]}, "max_tokens": 20, "seed": 1}),
        ("generate", {"prompt": "a", "template": ["a", {"gap": 2}], "temperature": 0.5, "seed": 1}),
        ("generate", {"tokens": [1], "steps": 2, "t_min": 0.1, "priority": "background", "seed": 1}),
        (
            "read",
            {"tokens": [1], "canvas": [2, 3], "ids": [4], "after": [{"canvas": [5, 6], "temperature": 1}]},
        ),
        (
            "fill",
            {"before": "a b\n" * 30, "after": "c d\n" * 20, "instruction": "i", "window": 64, "seed": 1},
        ),
        ("pick", {"text": "t", "question": "q", "choices": ["a", "b"], "first": "text"}),
    ]
    messages = [[0, 1, method, [options]] for method, options in calls]
    seeds = ["\1" + loose(message) for message in messages] + ["\3" + loose(m) for m in messages[8:]]
    seeds += [b"\0" + msgpack.packb(message) for message in messages]
    image = {"type": "image", "width": 2, "height": 1, "pixels": b"abcdef"}
    seen = [{"role": "user", "content": [image, {"type": "text", "text": "a"}]}, history[2]]
    seen += [{"role": "tool", "tool_call_id": "c", "content": [image]}]
    pictured = [
        ("render", {"messages": seen}),
        ("generate", {"messages": seen, "image_tokens": 70, "max_tokens": 4, "seed": 1}),
        ("read", {"messages": seen[:1], "tools": tools, "image_tokens": 70, "canvas": [2]}),
        ("pick", {"images": [image, {"id": 1}], "question": "q", "choices": ["a"], "image_tokens": 70}),
        ("image", {"width": 1, "height": 2, "pixels": b"abcdef", "image_tokens": 70}),
        ("image", {"width": 9, "height": 3, "pixels": bytes(27)}),
        ("image", {"id": 1, "pixels": b"abc"}),
    ]
    seeds += [b"\0" + msgpack.packb([0, 1, method, [options]]) for method, options in pictured]
    seeds += ["\1" + ",".join(map(loose, [messages[0], messages[8], [0, 2, "status", []], [2, "ack", [9]]]))]
    names = literals(
        "daemon/server/options.c",
        "daemon/methods/methods.c",
        "model/chat/chat.c",
        "model/chat/tool_declarations.c",
        "model/chat/prompt_writer.c",
    )
    return seeds, [*names, *map(msgpack.packb, names), *NUMBERS, *CONTROLS, *CHARACTERS]


def gateway():
    chat, responses, responses_count, messages, messages_count, completions, infill = range(7)  # routes.c
    fim, pick, completion, tokenize, detokenize, _, ollama_chat, ollama_generate, show = range(11, 20)
    user, text = {"role": "user", "content": "a <eos>"}, {"type": "text", "text": "b"}
    shape = {"type": "object", "properties": {"input": {"type": "string"}}}
    function = {"name": "f", "description": "d", "parameters": shape, "strict": True}
    free = {"type": "custom", "name": "f", "format": {"type": "grammar", "definition": "s"}}
    call = {"name": "f", "arguments": '{"a": [1.5]}'}
    reply = {"role": "assistant", "content": [text], "reasoning": "r", "tool_calls": [{"id": "c", **call}]}
    history = [{"role": "system", "content": "s"}, user, reply, {"role": "tool", "tool_call_id": "c"}]
    items = [
        user,
        {"type": "reasoning", "summary": [text]},
        {"type": "function_call", "call_id": "c", **call},
    ]
    items += [{"type": "function_call_output", "call_id": "c", "output": [{"type": "image"}]}]
    blocks = [{"type": "thinking", "thinking": "t"}, text, {"type": "tool_use", "id": "c", "name": "f"}]
    note = {"type": "document", "title": "t", "source": {"type": "text", "data": "d"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [note], "is_error": True}
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result, text]}]
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"name": "f"}, {"type": "mcp"}]}
    space = {"type": "namespace", "name": "n", "tools": [function]}
    gap = {"input_prefix": "a\n", "input_suffix": "z", "input_extra": [{"filename": "f", "text": "t"}]}
    cut = {"role": "assistant", "tool_calls": [{"function": {"name": "", "arguments": '{"a'}}]}
    damaged = [{"role": "tool", "tool_call_id": "x"}, cut, {"role": "tool", "tool_name": "f"}]
    pictured = {"role": "user", "images": ["AA"]}
    png = base64.b64encode((ROOT / "tests/data/images/one-bit.png").read_bytes()).decode()
    link = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}", "detail": "low"}}
    seen = {"role": "tool", "images": [png]}
    bodies = [
        (chat, {"messages": [{"role": "user", "content": [text, link]}]}),
        (ollama_chat, {"messages": [user, reply, seen], "image_tokens": 70}),
        (chat, {"messages": history, "stream_options": {"include_usage": True}, "stop": ["x"]}),
        (chat, {"messages": [user], "tools": [{"function": function}], "parallel_tool_calls": False}),
        (chat, {"messages": [user], "response_format": {"type": "json_schema", "schema": shape}}),
        (responses, {"instructions": "s", "input": items, "reasoning": {"effort": "low"}}),
        (responses, {"input": "a", "tools": [free, space], "tool_choice": allowed}),
        (responses_count, {"input": "a", "tools": [{"type": "web_search"}]}),
        (messages, {"system": "x-anthropic-billing-header:\ns", "messages": turns, "max_tokens": 9}),
        (messages, {"messages": [user], "tools": [{"name": "f"}], "thinking": {"type": "enabled"}}),
        (messages, {"messages": [user, {"role": "assistant", "content": "a"}], "stop_sequences": ["d"]}),
        (messages_count, {"messages": [user], "tool_choice": {"type": "auto"}}),
        (completions, {"prompt": "a", "suffix": "b", "echo": True, "max_tokens": 0}),
        (completions, {"prompt": [1, 2], "top_k": -1, "temperature": 0.5}),
        (infill, gap | {"n_indent": 2, "response_fields": ["content", "timings/prompt_n"]}),
        (chat, {"messages": [*damaged, user], "structured_outputs": {"choice": ["c", "d"]}, "drafts": True}),
        (chat, {"messages": [user], "guided_json": "{}", "model": "dgemma-think"}),
        (chat, {"messages": [user, {"role": "assistant", "content": "a"}], "continue_final_message": True}),
        (chat, {"messages": [user], "template": ["a", {"gap": 2}]}),
        (completions, {"prompt": "x<fim_prefix>a<fim_suffix>b<fim_middle>"}),
        (fim, {"prompt": "a", "suffix": "b"}),
        (completion, {"prompt": "<PRE> a <SUF>b <MID>", "n_predict": 9}),
        (ollama_chat, {"messages": [*history, pictured, user], "tools": [function], "think": "low"}),
        (ollama_chat, {"keep_alive": "5m"}),
        (ollama_generate, {"prompt": "a", "system": "s", "format": "json", "options": {"num_predict": 9}}),
        (ollama_generate, {"prompt": "[SUFFIX]b[PREFIX]a", "raw": True}),
        (tokenize, {"content": "a<eos>", "add_special": True, "parse_special": False}),
        (detokenize, {"tokens": [1, 2]}),
        (show, {"model": "dgemma-think"}),
    ]
    seeds = [
        chr(route << 2 | mode) + loose(body | {"stream": mode == 1, "seed": 1})
        for route, body in bodies
        for mode in (1, 3)
    ]
    seeds += [chr(pick << 2 | 1) + loose({"text": "a", "question": "q", "choices": ["b", "c"]})]
    seeds += ["\0\ufeff" + json.dumps({"messages": [user], "user": "\ud83d", "seed": 1, "a": 2**64})]
    names = literals("client/http/api/*.c", "client/http/exchange/*.c", "client/http/fields/*.c")
    markers = re.findall(r'"( ?[<[][^" ]+[]>] ?)"', (ROOT / "client/http/fields/prompt.c").read_text())
    keys = [f",{name}:" for name in names]
    return seeds, [*names, *keys, *markers, *NUMBERS, *CONTROLS, *CHARACTERS, "\\ud83d"]


TOWER_EDITS = [
    b"",
    b"block_count\n\0\4\1\x09",
    b"head_count\n\0\4\1\1",
    b"gemma4v\n\0\xff\1x",
    b"position_embd.weight\n\0\x0c\1\2",
    b"position_embd.weight\n\0\x1c\1\1",
    b"input_projection.weight\n\0\x0c\1\3",
    b"attn_q_norm.weight\n\0\4\1\1",
]


def gguf():
    def string(text):
        return struct.pack("<Q", len(text)) + text

    keys = string(b"general.alignment") + struct.pack("<II", 4, 8)
    keys += string(b"a") + struct.pack("<IIQ", 9, 8, 1) + string(b"b")
    tensor = string(b"t") + struct.pack("<IQQIQ", 2, 32, 1, 8, 0)
    seeds = [b"\2GGUF" + struct.pack("<IQQ", 3, 1, 2) + keys + tensor + bytes(48), b"\2\x08\0\0\0\0\0\0\0{}"]
    edits = [
        b"",
        b"block_count\n\0\4\1\1",
        b"attn_q.weight\n\0\x14\1\2",
        b"<bos>\n\0\xfe\1x",
        b"token_type\n\0\x12\1\6",
    ]
    edits += [b"merges\n\1\x18\1a\n\2\1\1", b"ffn_norm.weight\n\0\x0c\1\1", b"tokens\n\3\0\4"]
    seeds += [bytes([model]) + edit for model in (0, 1) for edit in edits]
    seeds += [b"t" + edit for edit in TOWER_EDITS]
    names = literals(
        "model/vision/weights.c",
        "model/gemma/model.c",
        "model/text/vocabulary.c",
        "model/gemma/block_sampler.c",
        "model/gguf/*.c",
    )
    return seeds, [*(f"{name}\n\0" for name in [*names, *CONTROLS]), *names, "\4\4", "\x14\4"]


def config():
    text = 'version = 1\n# c\nModel = "a b" # d\nsocket=~/s\ncontext = 1.5K\nvram=22 GiB\ndevice = vulkan:1\n'
    text += "tier='matrix'\nidle_unload = 10m\nexact-conditioning = yes"
    seeds = [
        f"m\n{text}",
        "a #'\nmodel = /\u00e9 #\r\n",
        "m\n",
        b"m\n" + "model=~/\U0001f44b".encode("utf-16"),
    ]
    seeds += [
        b"\xc3\xa9\nmodel=/caf\xe9\n",
        b"m\n\xef\xbb\xbfmodel=\xe9",
        b"m\n" + "\ufeffmodel=a".encode("utf-16"),
    ]
    seeds += [
        "\x1e" * 40,
        "\u0416".encode() * 20 + b"\n" + "model=a".encode("utf-16-le"),
    ]  # unreadable once set
    return seeds, [
        *literals("daemon/common/settings.c"),
        *CHARACTERS,
        "\nmodel = ",
        "\r\n",
        b"\xff\xfe",
        b"\xfe\xff",
    ]


def ring():
    events = [
        {"id": 1, "type": "text", "text": "\u00e9", "tokens": [1, -2, 0.5, None, True]},
        {"id": 2.0},
        {"id": 0},
    ]
    socket = [
        [2, "event", [events[0]]],
        [2, "wake", []],
        [1, 1, None, {"a": b"b"}],
        [1, 2, {"code": "busy", "message": "m"}, None],
    ]
    streams = b"\xc1".join(b"".join(map(msgpack.packb, values)) for values in (events, socket))
    forged = b"\1DGR1" + struct.pack("<IQ48xQ", 72, 8, 5) + b"abcdefgh"
    return [b"\0" + streams, b"\xa0" + streams, forged], [
        *map(msgpack.packb, ["id", "event", "wake", "code", "message"])
    ]


def lsp():
    def change(text, *places):
        start, end = ({"line": line, "character": unit} for line, unit in places)
        return json.dumps({"range": {"start": start, "end": end}, "text": text}, separators=(",", ":"))

    whole = json.dumps({"text": "a\U0001f44bb\r\n\u00e9\rc\n\nd"})
    changes = [change("x\n", (0, 3), (1, 1)), change("", (1, 9), (9, 0)), change("\ud83d", (0, 1), (0, 2))]
    kinds = ["", "content-type: a; charset=utf-8\r\n", "Content-Type: a; charset=latin1\r\n"]
    framed = "".join(f"{kind}Content-Length: {len(whole)}\r\n\r\n{whole}" for kind in kinds)
    seeds = [f"\1{whole}\n{body}" for body in changes] + [
        "\0" + framed,
        "\0Content-Length: 99999999\r\n\r\nx",
    ]
    escapes = ["\\n", "\\r", "\\r\\n", "\\ud83d", "\\udc4b", "\\u0000", "\\\\"]
    return seeds, [
        *escapes,
        *CHARACTERS,
        *NUMBERS,
        "\r\n",
        "Content-Length:",
        'charset="utf8',
        '\n{"text":"a\\n"}',
    ]


def edit():
    old = "a = load(path)\nb = parse(a)\nreturn b\n"
    blocks = [
        old.replace("b", "c"),
        "a = 1\n# ... rest unchanged\n",
        "-b = parse(a)\n+b = 2\n",
        f"top\n{old}",
        "",
    ]
    replies = [*(f"```\n{block}```" for block in blocks), old, f"Sure:\n```py\n{old}```\n```\nrun\n```"]
    seeds = [f"{asked}\ftop\n\f{old}\fend\n\f{reply}" for asked in ("Fix", "Remove b") for reply in replies]
    return seeds, ["\f", "```", "````\n", "...", "@@ ", "delete all but ", "not ", "unchanged", "I cannot "]


def source():
    names = ["Q8_0", "gemma4:Q4_0", "a/b:c", "hf.co/a/b", "a/b-GGUF", "BF16/m.gguf", "a/..:q"]
    return [f"{flag}{name}".encode() for flag in "01" for name in names]


def safetensors():
    header = {"__metadata__": {"format": "pt"}}
    header["a"] = {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}
    header["b"] = {"dtype": "F32", "shape": [], "data_offsets": [12, 16]}
    return [f"\0{json.dumps(header)}\f{'~' * 16}"], [*NUMBERS, *literals("client/pull/convert/safetensors.c")]


def image():
    files = [path.read_bytes() for path in sorted(ROOT.glob("tests/data/images/*")) if path.suffix != ".json"]
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 1, 0x0112, 3, 1, 6)
    return [*files, exif], [exif, "eXIf", "tRNS", "EXIF", "ANMF", "ALPH", b"\xff\xe1", b"\xff\xda"]


def bpe():
    texts = ["", "the cat's 12 hats\r\n", "  <a> caf\u00e9 <a>b\u5c71  ", "aaaaaaaababthe"]
    return [f"a a,aa a,a b,t h,th e,\u0120 c,ab ab\f{text}" for text in texts], ["<a>", "<a>b", "\u0120"]


def onnx():
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    plain = field(5, b"\x08\x02\x08\x01\x10\x01" + field(8, b"w") + field(9, bytes(8)))
    packed = field(5, field(1, b"\x01\x01") + b"\x10\x01" + field(8, b"bias") + field(9, bytes(4)))
    node = field(1, field(1, b"x") + field(1, b"w") + field(1, b"bias") + field(3, b"/a/Conv"))
    return [b"\x08\x09" + field(7, node + plain + packed)], [b"\xff" * 9 + b"\x01", b"\x80\x80\x80\x80\x10"]


def prose():
    texts = [
        '# Dr. Lee\n\n- [x] paid $1,200.50 on 2024-03-21 at 7:08 p.m. in 1999, etc. 5 km\n1. "Go!" he said.',
        "```c\nx. y\n```\n| a | [b](http://c.d/e) |\n|-|-|\n> 555-010-2030 U.S. \u4f60\u597d \u03c0 3 May",
    ]
    return [f"\0{text}" for text in texts], literals("client/common/speech/prose.c")


def markdown():
    texts = [
        "# a\x1b[2J\n> 1. **b\x07** `c\x9b1m` ~~d\r~~ 2*3\n- [e\x08](f\x1b]0;g\x07) &#27; \0\x7f\n",
        "```\x1bc\n\t\x1b[31m\u202e\x85\n```\r\n| \x0c | \u4f60 |\n---\n" + "long \x1b[0m " * 20,
    ]
    return [f"{seed}{text}" for seed in "\0\1" for text in texts], ["```", "**", "](", "\x1b[", "\x9b"]


TARGETS = {
    target.__name__: target
    for target in (
        request,
        gateway,
        gguf,
        tokenizer,
        bpe,
        reply,
        pattern,
        schema,
        config,
        edit,
        lsp,
        ring,
        image,
        safetensors,
        onnx,
        prose,
        markdown,
        source,
    )
}
