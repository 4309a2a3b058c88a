"""What dgemmad computes on the tiny `gemma4` model: tokens, draws, limits, the cache and forms."""

import array
import collections
import json
import math
import random
import re

import pytest

from harness import CONFORMANCE, TINY_GEMMA4, wait_until
from protocol import RemoteError, joined, user
from test_daemon_generate import PAGE, log_softmax, random_tokens
from test_schema import random_schema, record, shortest_reply, tool, validate, varied_schema
from test_template import FIXED

CASES = json.loads((TINY_GEMMA4.parent / "cases.json").read_text())
GREEDY = {"temperature": 0, "ignore_end": True}


@pytest.fixture
def client(gemma4_daemon):
    with gemma4_daemon.connect() as connection:
        yield connection


def tokens_in(events):
    return [token for event in events for token in event.get("tokens", [])]


def reply_tokens(client, **options):
    return tokens_in(client.stream(**options)[0])


def logits_after(case, length):
    """What transformers gave after so many tokens of the case."""
    size = CASES["vocab_size"]
    return array.array("f", (TINY_GEMMA4.parent / case["logits"]).read_bytes())[(length - 1) * size :][:size]


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"temperature": 1e-30}, {"top_k": 1}, {"top_p": 0}])
def test_greedy_replies_are_those_of_transformers(client, greedy):
    for case in CASES["cases"]:
        options = {"tokens": case["prompt"], "max_tokens": len(case["greedy"]), "ignore_end": True}
        assert reply_tokens(client, **options, **greedy) == case["greedy"]


def test_conformance_replies(start_daemon):
    folder = CONFORMANCE / "g4-tiny"
    if not folder.exists():
        pytest.skip("needs the conformance files")
    client = start_daemon(model=folder / "g4-tiny-F16.gguf").connect()
    for case in json.loads((folder / "cases.json").read_text())["cases"]:
        options = {"tokens": case["prompt"], "max_tokens": len(case["greedy"])}
        assert reply_tokens(client, **options, **GREEDY) == case["greedy"]


def test_read_gives_the_next_token_as_transformers_does(client):
    case = CASES["cases"][-1]
    text = case["prompt"] + case["greedy"]
    for length in (1, PAGE + 1, PAGE, PAGE, case["rows"]):  # at PAGE, all of it is cached
        (row,) = client.call("read", tokens=text[:length])["rows"]
        expected = log_softmax(logits_after(case, length))
        assert row["logprobs"] == pytest.approx(sorted(expected, reverse=True)[:5], abs=2e-3)
        assert row["logprobs"] == pytest.approx([expected[token] for token in row["tokens"]], abs=2e-3)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 3, "top_k": 4, "top_p": 1}, {"temperature": 6, "top_k": 0, "top_p": 0.3}]
)
def test_draws_follow_the_truncated_distribution(client, options):
    case, draws = CASES["cases"][0], 400
    temperature, top_k, top_p = ({"temperature": 1, "top_k": 64, "top_p": 0.95} | options).values()
    logits = logits_after(case, 1)
    ranked = sorted(range(len(logits)), key=lambda token: -logits[token])[: top_k or None]
    masses = [math.exp(logits[token] / temperature) for token in ranked]
    kept = {ranked[i]: mass for i, mass in enumerate(masses) if sum(masses[:i]) < top_p * sum(masses)}
    request = {"tokens": case["prompt"][:1], "max_tokens": 1, "ignore_end": True, **options}
    counts = collections.Counter(reply_tokens(client, seed=seed, **request)[0] for seed in range(draws))
    assert set(counts) <= set(kept) and len(counts) > 1
    for token, mass in kept.items():
        expected = draws * mass / sum(kept.values())
        assert abs(counts[token] - expected) < 4 * math.sqrt(expected) + 1


def test_a_seed_repeats_its_reply_alone_cached_and_in_a_crowd(client):
    requests = [
        {"tokens": random_tokens(i % 3, 20 + 4 * i), "seed": i % 5, "max_tokens": 50, "ignore_end": True}
        for i in range(10)
    ]
    alone = [client.call("generate", **request)["text"] for request in requests]
    assert len(set(alone)) == len(alone)
    before = client.call("status")["totals"]
    crowd = [client.send("generate", **request) for request in requests * 3]
    assert [client.result(request)["text"] for request in crowd] == alone * 3
    after = client.call("status")["totals"]
    assert after["steps"] - before["steps"] == 30 * 50 > 3 * (after["batches"] - before["batches"])


def test_a_finished_reply_stays_in_the_cache(client):
    prompt = random_tokens(100, 10)
    reply = reply_tokens(client, tokens=prompt, max_tokens=3 * PAGE - 10, **GREEDY)
    wait_until(lambda: client.call("status")["cache"]["pages_used"] == 0, "the reply's last token")
    usage = client.call("generate", tokens=[*prompt, *reply, 300], max_tokens=1, **GREEDY)["usage"]
    assert usage["cached_tokens"] == 3 * PAGE


def test_streams_stop_strings_and_end_tokens(client):
    options = {"messages": user("x"), "seed": 3, "max_tokens": 60, "ignore_end": True}
    events, result = client.stream(drafts=True, **options)
    text = joined(events)
    assert (result["finish"], result["usage"]["output_tokens"], result["usage"]["steps"]) == (
        "length",
        60,
        60,
    )
    assert client.call("generate", **options)["text"] == text
    assert {event["type"] for event in events} <= {"progress", "thought", "text", "done"}
    stop = text[len(text) // 2 :][:6]
    result = client.call("generate", stop=[stop], **options)
    assert (result["finish"], result["text"]) == ("stop", text[: text.index(stop)])

    options = {"prompt": "x", "seed": 1, "temperature": 100, "top_k": 0, "top_p": 1}
    ends = client.call("tokenize", text="<eos><turn|><|tool_response>", special=True)["tokens"]
    events, result = client.stream(**options)
    longer = reply_tokens(client, max_tokens=result["usage"]["steps"], ignore_end=True, **options)
    assert result["finish"] == "stop" and tokens_in(events) == longer[:-1] and longer[-1] in ends


def test_the_context_is_used_to_its_end(start_daemon):
    client = start_daemon("--context", 64, model=TINY_GEMMA4).connect()
    for length in (1, 32, 63):
        result = client.call("generate", tokens=[5] * length, **GREEDY)
        assert (result["finish"], result["usage"]["output_tokens"]) == ("length", 64 - length)
    with pytest.raises(RemoteError, match="context_full: .*64 tokens .* one more"):
        client.call("generate", tokens=[5] * 64)
    result = client.call("generate", tokens=[5] * 54, template=["\1" * 10, {"gap": 5}])
    assert (result["finish"], result["text"]) == ("length", "\1" * 10)
    with pytest.raises(RemoteError, match="context_full: .* needs 11 tokens"):
        client.call("generate", tokens=[5] * 54, template=["\1" * 11])


def test_an_interactive_request_overtakes_and_a_cancelled_one_ends(client):
    seats = client.call("status")["seats"]
    endless = [client.send("generate", prompt=str(i), stream=True, ignore_end=True) for i in range(seats)]
    for request in endless:
        client.next_event(request, "text")
    case = CASES["cases"][0]
    options = {"tokens": case["prompt"], "max_tokens": len(case["greedy"]), "priority": "interactive"}
    assert reply_tokens(client, **options, **GREEDY) == case["greedy"]
    assert all(client.call("cancel", id=request) for request in endless)
    assert {client.result(request)["finish"] for request in endless} == {"cancelled"}


def test_options_for_a_canvas(client):
    result = client.call("generate", prompt="a", max_tokens=1, width=999, steps=0, **GREEDY)
    assert "ignored_option" in [warning["code"] for warning in result["warnings"]]
    with pytest.raises(RemoteError, match="unsupported: canvas .* gemma4"):
        client.call("read", tokens=[2], canvas=[1])
    with pytest.raises(RemoteError, match="bad_request: tokens must hold"):
        client.call("read", tokens=[])
    with pytest.raises(RemoteError, match="bad_request: temperature is 101"):
        client.call("generate", prompt="a", temperature=101)


def test_pick_and_fill(client):
    result = client.call("pick", text="t", question="q", choices=["x", "y", "z"], width=500)
    assert sum(result["probabilities"]) == pytest.approx(1) and result["usage"]["steps"] == 1
    assert result["probabilities"][result["index"]] == max(result["probabilities"])
    assert len(set(result["probabilities"])) == 3
    events, result = client.stream("fill", before="a", after="b", max_tokens=9, seed=1, ignore_end=True)
    assert joined(events) and result["usage"]["output_tokens"] == 9


def test_replies_fit_their_schemas(client):
    finishes = set()
    for seed in range(80):
        options = {"schema": varied_schema(seed), "schema_prompt": False, "seed": seed}
        options |= {"prompt": "x"} if seed % 3 == 0 else {"messages": user("x"), "think": seed % 3 == 1}
        limit = shortest_reply(client, **options) + (0, 1, 5, 40, 80)[seed % 5]
        result = client.call("generate", max_tokens=limit, temperature=seed % 7, **options)
        validate(json.loads(result["text"]), options["schema"])
        assert result["usage"]["output_tokens"] <= limit
        finishes.add(result["finish"])
    assert finishes == {"stop", "length"}


def test_forced_calls_fit_their_tools(client):
    for seed in range(20):
        schemas = {"f": record(x=random_schema(random.Random(seed), 1)), "g": record()}
        options = {"messages": user("x"), "tools": [tool(*pair) for pair in schemas.items()]}
        options["tool_choice"] = ["required", {"name": "f"}][seed % 2]
        limit = shortest_reply(client, **options) + seed * 2
        calls = client.call("generate", max_tokens=limit, seed=seed, **options)["calls"]
        assert calls and (seed % 2 == 0 or [call["name"] for call in calls] == ["f"])
        for call in calls:
            validate(call["arguments"], schemas[call["name"]])


def test_templates_keep_their_fixed_text_within_any_limit(client):
    for seed in range(60):
        rng = random.Random(seed)
        gaps = [{"gap": rng.randint(1, 12)}, {"gap": 9, "draft": "a"}]
        template = [rng.choice([rng.choice(FIXED), rng.choice(gaps)]) for _ in range(rng.randint(1, 5))]
        options = {"template": template, "seed": seed, "prompt": "x"}
        limit = shortest_reply(client, **options) + rng.choice([0, 1, 3, 100])
        result = client.call("generate", max_tokens=limit, **options)
        pattern = "".join(re.escape(piece) if isinstance(piece, str) else ".*" for piece in template)
        assert re.fullmatch(pattern, result["text"], re.DOTALL), template
        assert result["usage"]["output_tokens"] <= limit


def test_a_gap_ends_where_the_model_writes_the_text_after_it(client):
    """The model's free reply is known, so the text after the gap can be made of its own words."""
    tried = collections.Counter()
    for seed in range(150):
        options = {"prompt": "x", "seed": seed}
        free = reply_tokens(client, max_tokens=4, ignore_end=True, **options)
        words = [client.call("detokenize", tokens=[token])["text"] for token in free]
        if len(set(words)) < 4 or re.search("[<\ufffd]", "".join(words)):
            continue
        for after, gap in ((words[2], 2), (words[2] + words[3] + "\1", 2), (words[1] + "\1", 4)):
            first = client.call("tokenize", text=after)["tokens"][0]
            if first in free[1:3] and not any(after.startswith(word) for word in words[:gap] if gap == 2):
                result = client.call("generate", template=[{"gap": 4}, after], **options)
                assert result["text"] == "".join(words[:gap]) + after
                tried[gap, after[-1] == "\1"] += 1
    assert len(tried) == 3
