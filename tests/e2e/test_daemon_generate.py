"""What dgemmad computes on the tiny random model: logits, limits, seeds and the cache."""

import array
import json
import math
import random

import pytest

from harness import TINY_MODEL
from protocol import RemoteError, user

QUICK = {"steps": 2, "ignore_end": True, "seed": 1}
CANVAS = 24
PAGE = 32


def random_tokens(seed, count):
    return random.Random(seed).choices(range(240, 600), k=count)


def log_softmax(logits):
    total = math.log(sum(math.exp(logit) for logit in logits))
    return [logit - total for logit in logits]


def test_read_agrees_with_transformers(client):
    folder = TINY_MODEL.parent
    cases = json.loads((folder / "cases.json").read_text())
    by_logits = {case["logits"]: case for case in cases["cases"]}
    vocabulary = cases["vocab_size"]
    for case in cases["cases"]:
        after, step = [], case
        while step["self_cond"]:
            temperature, step = step["self_cond"]["temperature"], by_logits[step["self_cond"]["logits"]]
            after.insert(0, {"canvas": step["canvas"], "temperature": temperature})
        options = {"tokens": sum(case["committed"], case["prompt"]), "canvas": case["canvas"], "after": after}
        logits = array.array("f", (folder / case["logits"]).read_bytes())
        ranked = client.call("read", **options)["rows"]
        chosen = client.call("read", ids=[7, 0, 300], **options)["rows"]
        assert len(ranked) == len(case["canvas"])
        for index, (row, picked) in enumerate(zip(ranked, chosen, strict=True)):
            expected = log_softmax(logits[index * vocabulary : (index + 1) * vocabulary])
            assert row["logprobs"] == pytest.approx(sorted(expected, reverse=True)[:5], abs=2e-3)
            assert row["logprobs"] == pytest.approx([expected[token] for token in row["tokens"]], abs=2e-3)
            assert picked["logprobs"] == pytest.approx([expected[token] for token in (7, 0, 300)], abs=2e-3)
            assert row["entropy"] == pytest.approx(-sum(math.exp(x) * x for x in expected), abs=2e-3)


@pytest.mark.parametrize("limit", [1, CANVAS - 1, CANVAS, CANVAS + 1])
def test_the_limit_cuts_the_reply(client, limit):
    events, result = client.stream(prompt="a", max_tokens=limit, **QUICK)
    assert result["finish"] == "length"
    assert sum(len(event.get("tokens", [])) for event in events) == result["usage"]["output_tokens"] == limit
    assert result["usage"]["blocks"] == math.ceil(limit / CANVAS)


def test_settings_fill_in_what_a_request_leaves_out(start_daemon):
    client = start_daemon("--think", "--steps", 3, "--max-tokens", 5).connect()

    def usage(**options):
        counts = client.call("generate", prompt="a", ignore_end=True, seed=1, **options)["usage"]
        return counts["steps"], counts["output_tokens"]

    assert usage() == (3, 5)
    assert usage(steps=2, max_tokens=7) == (2, 7)
    assert usage(min_steps=4) == (4, 5)
    chat = [{"role": "user", "content": "a"}]
    assert "<|think|>" in client.call("render", messages=chat)["text"]
    assert "<|think|>" not in client.call("render", messages=chat, think=False)["text"]
    assert client.call("generate", messages=chat, template=["a"])["text"] == "a"


def test_a_stop_string_may_cross_blocks(client):
    events, _ = client.stream(prompt="a", max_tokens=3 * CANVAS, **QUICK)
    first, second, *_ = [event["text"] for event in events if event["type"] == "text"]
    stop = first[-4:] + second[:4]
    result = client.call("generate", prompt="a", stop=[stop + "?", stop], **QUICK)
    assert (result["finish"], result["text"], result["stop"]) == ("stop", first[:-4], stop)


def test_the_context_is_used_to_its_end_and_never_cut(start_daemon):
    client = start_daemon("--context", 100).connect()
    result = client.call("generate", tokens=[2] * (100 - CANVAS - 3), max_tokens=10**12, **QUICK)
    assert (result["finish"], result["usage"]["output_tokens"]) == ("length", CANVAS + 3)
    assert client.call("generate", tokens=[2] * 90, width=10, **QUICK)["usage"]["output_tokens"] == 10
    with pytest.raises(RemoteError, match=r"context_full.*77 .*24 .*100"):
        client.call("generate", tokens=[2] * 77)


def test_a_seed_repeats_its_reply(client):
    options = {"prompt": "a", "steps": 2, "max_tokens": 30, "ignore_end": True}
    first, second = client.call("generate", **options), client.call("generate", **options)
    assert first["text"] != second["text"]
    assert client.call("generate", seed=first["seed"], **options)["text"] == first["text"]


def test_warnings(client):
    result = client.call("generate", prompt="a", max_tokens=5, temperature=0.5, **QUICK)
    assert {warning["code"] for warning in result["warnings"]} == {"unsettled", "ignored_option"}


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"temperature": 1e-9}, {"top_k": 1}, {"top_p": 0}])
def test_a_greedy_request_repeats_unless_it_has_a_seed(client, greedy):
    for method, prompt in (("generate", {"prompt": "a"}), ("fill", {"before": "a", "after": "b"})):
        options = prompt | {"max_tokens": 5} | QUICK | greedy | {"seed": None}
        first, second = client.call(method, **options), client.call(method, **options)
        assert (first["seed"], first["text"]) == (0, second["text"])
        assert "ignored_option" not in str(first["warnings"])
        assert client.call(method, **options | {"seed": 7})["seed"] == 7


def test_cache_spaces_share_nothing(daemon):
    def cached(space):
        client = daemon.connect()
        client.call("hello", cache_space=space)
        return client.call("generate", tokens=[7, 9] * 20, max_tokens=1, steps=1)["usage"]["cached_tokens"]

    # The last two have the same FNV-1a, once it is folded to 32 bits.
    spaces = (None, "", "a", "a\0", "salt-a40b5178c7", "salt-b376894605")
    assert [cached(space) for space in spaces * 2] == [0] * 6 + [32] * 6


def test_generate_encodes_what_render_shows(client):
    tools = [{"type": "function", "function": {"name": "look", "description": "Looks"}}]
    for choice in ("auto", "none"):
        chat = {"messages": user("hello"), "tools": tools, "tool_choice": choice, "think": True}
        rendered = client.call("render", **chat)
        assert ("look" in rendered["text"]) == (choice == "auto")
        usage = client.call("generate", max_tokens=1, **chat, **QUICK)["usage"]
        assert usage["prompt_tokens"] == len(rendered["tokens"])


def test_alternating_conversations_stay_cached(client):
    conversations = [user(f"{name} " * 200) for name in ("cat", "dog")]
    known = [0, 0]
    for turn in range(6):
        messages = conversations[turn % 2]
        result = client.call("generate", messages=messages, max_tokens=30, **QUICK)
        assert known[turn % 2] - PAGE <= result["usage"]["cached_tokens"] <= known[turn % 2] + 30 + PAGE
        known[turn % 2] = result["usage"]["prompt_tokens"]
        messages += [{"role": "assistant", "content": result["text"]}, *user("go on")]


def test_requests_that_arrive_together_encode_their_prefix_once(client):
    prefix = random_tokens(1, 40 * PAGE)
    before = client.call("status")["cache"]
    requests = [
        client.send("generate", tokens=[*prefix, 300 + i], max_tokens=1, stream=True, **QUICK)
        for i in range(4)
    ]
    cached = sum(client.result(request)["usage"]["cached_tokens"] for request in requests)
    assert cached == 3 * len(prefix)
    assert client.call("status")["cache"]["cached_tokens"] - before["cached_tokens"] == cached
    progress = [event for event in client.events[requests[0]] if event["type"] == "progress"]
    assert progress[-1] | {"id": 0} == {
        "id": 0,
        "type": "progress",
        "stage": "prompt",
        "done": 1281,
        "total": 1281,
    }
