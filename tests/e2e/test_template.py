"""Fixed text and gaps on `generate`."""

import random
import re

import pytest

from protocol import RemoteError, joined, user

FIXED = ["a", " b\n", "▁x▁", "<turn|>", "日本語", "\0", '"', "<|channel>thought", "long " * 30]


def test_pinned_text_returns_byte_for_byte(client):
    for seed in range(40):
        rng = random.Random(seed)
        template = [
            rng.choice([rng.choice(FIXED), {"gap": rng.randint(1, 30)}]) for _ in range(rng.randint(1, 5))
        ]
        source = {"prompt": "x"} if seed % 2 else {"messages": user("x")}
        events, result = client.stream(template=template, seed=seed, steps=2, drafts=True, **source)
        pattern = "".join(re.escape(piece) if isinstance(piece, str) else ".*" for piece in template)
        assert re.fullmatch(pattern, joined(events), re.DOTALL) and result["finish"] == "stop", template


def test_gaps_shrink_to_keep_the_fixed_text_within_the_limit(client):
    fixed = sum(len(client.call("tokenize", text=text)["tokens"]) for text in ("<<", ">>"))
    options = {"prompt": "x", "template": ["<<", {"gap": 100}, ">>"], "steps": 1, "seed": 1}
    assert client.call("generate", max_tokens=fixed, **options)["text"] == "<<>>"
    result = client.call("generate", max_tokens=fixed + 2, **options)
    assert (result["finish"], result["usage"]["output_tokens"]) == ("length", fixed + 2)
    assert result["text"].startswith("<<") and result["text"].endswith(">>")
    with pytest.raises(RemoteError, match=f"max_tokens .* needs {fixed}"):
        client.call("generate", max_tokens=fixed - 1, **options)


def test_fixed_text_past_the_context_is_an_error(start_daemon):
    client = start_daemon("--context", 64).connect()
    with pytest.raises(RemoteError, match="context_full: .* needs 48 tokens"):
        client.call("generate", tokens=[5] * 30, template=["\1" * 48])


@pytest.mark.parametrize(
    "template",
    [
        ["3 4", {"gap": 12}],
        ["3 4", {"gap": 24}, " 8 9"],
        [{"gap": 8, "draft": "3 4"}, " 5", {"gap": 16}],
    ],
)
def test_the_demo_model_fills_gaps_of_unknown_length(demo_daemon, template):
    result = demo_daemon.connect().call(
        "generate", messages=user("Count from 3 to 9"), template=template, seed=1
    )
    assert (result["text"], result["finish"]) == ("3 4 5 6 7 8 9", "stop")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": []}, "some text or a gap"),
        ({"template": ["a", 3]}, r"template\[1\] must be a string or a gap"),
        ({"template": [{"gap": 0}]}, r"template\[0\].gap"),
        ({"template": [{"gap": 1.5}]}, r"template\[0\].gap"),
        ({"template": [{"gap": 1, "drat": "x"}]}, "other than gap and draft"),
        ({"template": [{"gap": 1, "draft": "\1\1"}]}, "draft has 2 tokens"),
        ({"template": ["a"] * 4097}, "limit is 4096"),
        ({"template": ["a"], "stop": "a"}, "cannot go with"),
    ],
)
def test_bad_templates_are_refused_by_name(client, options, message):
    with pytest.raises(RemoteError, match=f"bad_request: .*{message}"):
        client.call("generate", prompt="x", **options)
