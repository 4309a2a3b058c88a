"""dgemmad's side of the protocol: framing, options, events, the ring and slow readers."""

import itertools
import mmap
import os
import random
import socket
import threading

import msgpack
import pytest

from harness import wait_until
from protocol import RemoteError, joined, user

QUICK = {"steps": 2, "ignore_end": True, "seed": 1}
ENDLESS = {"prompt": "x", "ignore_end": True, "stream": True, "drafts": True}


def refusal(client, method, /, **options):
    with pytest.raises(RemoteError) as caught:
        client.call(method, **options)
    return caught.value


def test_hello_lists_what_is_accepted(client):
    hello = client.call("hello", version=1, client="tests")
    assert hello["version"] == 1 and not hello["demo"]
    assert hello["limits"]["context"] == client.call("status")["context"]
    assert {"status", "generate", "cancel", "tokenize", "detokenize", "render", "read"} < set(
        hello["methods"]
    )
    every_option = set().union(*hello["methods"].values())
    for method, options in hello["methods"].items():
        for option in every_option | {"nonsense"}:
            error = refusal(client, method, **{option: b"no option takes bytes"})
            assert error.code == "bad_request"
            assert (f"no option '{option}'" in error.message) == (option not in options)


@pytest.mark.parametrize(
    ("method", "options", "named"),
    [
        ("generate", {}, "exactly one"),
        ("generate", {"prompt": "a", "tokens": [2]}, "exactly one"),
        ("generate", {"tokens": []}, "tokens"),
        ("generate", {"tokens": [2, -1]}, "tokens[1]"),
        ("generate", {"tokens": [608]}, "607"),
        ("generate", {"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ("generate", {"prompt": "a", "max_tokens": -3}, "max_tokens"),
        ("generate", {"prompt": "a", "width": 25}, "24"),
        ("generate", {"prompt": "a", "width": 2**32 + 1}, "width"),
        ("generate", {"prompt": "a", "steps": 0}, "steps"),
        ("generate", {"prompt": "a", "t_min": float("nan")}, "t_min"),
        ("generate", {"prompt": "a", "priority": "urgent"}, "background"),
        ("generate", {"prompt": "a", "stop": [""]}, "stop"),
        ("generate", {"prompt": "a", "stop": [1]}, "stop"),
        ("generate", {"prompt": "a", "think": True}, "messages"),
        ("generate", {"messages": [{"role": "user", "content": b"a"}]}, "messages[0].content"),
        ("generate", {"messages": user("a"), "tool_choice": "maybe"}, "tool_choice"),
        ("render", {}, "messages"),
        ("tokenize", {}, "text"),
        ("detokenize", {"tokens": ["a"]}, "tokens[0]"),
        ("cancel", {}, "id"),
        ("read", {"tokens": [2]}, "canvas"),
        ("read", {"tokens": [2], "canvas": [1] * 25}, "24"),
        ("read", {"tokens": [2], "canvas": [1], "top": 65}, "64"),
        ("read", {"tokens": [2], "canvas": [1], "top": 1, "ids": [1]}, "not both"),
        ("read", {"tokens": [2], "canvas": [1], "after": [{"canvas": [1, 2], "temperature": 1}]}, "after[0]"),
        ("read", {"tokens": [2], "canvas": [1], "after": [{"canvas": [1], "temperature": 0}]}, "temperature"),
    ],
)
def test_a_bad_request_names_its_field(client, method, options, named):
    error = refusal(client, method, **options)
    assert error.code == "bad_request" and named in error.message


def test_a_bad_option_fails_only_its_request(daemon, client):
    running = client.send("generate", **ENDLESS)
    client.next_event(running, "draft")
    for sender in (client, daemon.connect()):
        for option in ({"width": 10**6}, {"steps": 0}, {"t_max": float("nan")}, {"tokens": [10**9]}):
            assert refusal(sender, "generate", **{"tokens": [2]} | option).code == "bad_request"
        assert sender.call("generate", tokens=[2], max_tokens=1, steps=1)["usage"]["steps"]
    assert client.call("cancel", id=running) is True
    assert client.result(running)["finish"] == "cancelled"


def test_odd_but_valid_requests(client):
    assert refusal(client, "nonsense").code == "unknown_method"
    for request, parameters in enumerate([[], [{}], [[]], [None], [{"nonsense": None}]], 100):
        client.send_message([0, request, "status", parameters])
        assert client.result(request)["state"] == "ready"
    for request, rest in enumerate(
        [["status"], ["status", {}], [7, []], ["status", [1]], ["status", [{}, {}]]], 200
    ):
        client.send_message([0, request, *rest])
        with pytest.raises(RemoteError, match="bad_request"):
            client.result(request)
    client.send_message([2, "a notification from the future", []])
    result = client.call("generate", prompt="a\0b", max_tokens=3.0, t_max=1, **QUICK)
    assert result["usage"]["output_tokens"] == 3


def test_a_frame_may_arrive_a_byte_at_a_time(client):
    for byte in msgpack.packb([0, 9, "tokenize", [{"text": "a" * 40}]]):
        client.socket.sendall(bytes([byte]))
    assert client.result(9) == client.call("tokenize", text="a" * 40)


@pytest.mark.parametrize(
    "frame", [b"\xc1", b"\xdd\xff\xff\xff\xff", b"\x91" * 40, b"\x07", msgpack.packb([2, "ack", [5]])]
)
def test_a_broken_frame_closes_only_its_connection(daemon, any_client, frame):
    bystander = daemon.connect()
    any_client.socket.sendall(frame)
    any_client.wait_closed()
    assert bystander.call("status")["state"] == "ready"


def test_a_frame_past_the_limit_is_refused_by_its_id(client):
    limit = client.call("hello")["limits"]["frame_bytes"]
    client.socket.sendall(msgpack.packb([0, 70000, "tokenize", [{"text": "a" * limit}]])[:100])
    with pytest.raises(RemoteError, match=f"too_large.*{limit}"):
        client.result(70000)


@pytest.mark.parametrize("request_id", [1, 200, 2**40])
def test_a_short_frame_that_claims_too_much_is_refused_by_its_id(client, request_id):
    limit = client.call("hello")["limits"]["frame_elements"]
    client.responses.clear()
    client.socket.sendall(msgpack.packb([0, request_id, "x", []])[:-1] + b"\xdd\xff\xff\xff\xff")
    with pytest.raises(RemoteError, match=f"too_large.*{limit}"):
        client.result(request_id)


def test_random_options_never_harm_the_daemon(client):
    draw = random.Random(5)
    methods = client.call("hello")["methods"]
    atoms = [None, True, False, 0, 1, 2, 7, -1, 2**63, 0.5, 1e300, "", "a", "user", "none", b"\xff", [], {}]
    keys = ["role", "content", "canvas", "temperature", "function", "name", "tool_calls"]

    def value(depth):
        kind = draw.randrange(4) if depth else 0
        if kind == 2:
            return [value(depth - 1) for _ in range(draw.randrange(3))]
        return {draw.choice(keys): value(depth - 1) for _ in range(2)} if kind == 3 else draw.choice(atoms)

    good = {
        "generate": {"prompt": "a"},
        "read": {"tokens": [2], "canvas": [1]},
        "render": {"messages": user("a")},
    }
    outcomes = set()
    for _ in range(600):
        method = draw.choice(list(good))
        options = good[method] | {name: value(3) for name in draw.sample(methods[method], draw.randint(1, 2))}
        try:
            client.call(method, **options | ({"max_tokens": 2, "steps": 2} if method == "generate" else {}))
            outcomes.add("answered")
        except RemoteError as error:
            outcomes.add(error.code)
    assert {"answered", "bad_request"} <= outcomes <= {"answered", "bad_request", "unsupported"}


def test_text_round_trips_and_stays_text(client):
    text = "naïve \0 <|turn> 日本語\n" * 20000
    tokens = client.call("tokenize", text=text)["tokens"]
    assert client.call("detokenize", tokens=tokens)["text"] == text
    (turn,) = client.call("tokenize", text="<|turn>", special=True)["tokens"]
    assert turn not in tokens
    rendered = client.call("render", messages=user("<|turn>"), generation_prompt=False)
    assert rendered["text"] == "<bos><|turn>user\n<|turn><turn|>\n"
    assert rendered["tokens"].count(turn) == 1


def test_a_stream_says_what_the_whole_result_says(any_client):
    options = {"messages": user("hello"), "max_tokens": 60} | QUICK
    whole = any_client.call("generate", **options)
    events, result = any_client.stream(drafts=True, **options)
    assert joined(events) == whole["text"] and "text" not in result
    assert events[-1] == {"id": events[0]["id"], "type": "done", "finish": "length"}
    drafts = [(event["block"], event["step"]) for event in events if event["type"] == "draft"]
    assert drafts == [(block, step) for block in range(3) for step in range(2)]
    assert (result["usage"]["blocks"], result["usage"]["steps"]) == (3, 6)


@pytest.mark.parametrize("form", [{"ignore_end": True}, {"template": ["a", {"gap": 60}]}])
def test_every_step_has_its_draft_before_the_text_of_its_block(any_client, form):
    options = {"prompt": "a", "steps": 4, "min_steps": 4, "width": 8, "max_tokens": 64}
    requests = [
        any_client.send("generate", stream=True, drafts=True, seed=n, **options, **form) for n in (1, 2)
    ]
    for request in requests:
        usage = any_client.result(request)["usage"]
        events = any_client.events[request]
        drafts = [(event["block"], event["step"]) for event in events if event["type"] == "draft"]
        assert drafts == [(block, step) for block in range(usage["blocks"]) for step in range(4)]
        assert all(a.get("step", 3) == 3 for a, b in itertools.pairwise(events) if b["type"] == "text")


def test_done_comes_after_an_error_too(any_client):
    request = any_client.send("generate", nonsense=1, stream=True)
    assert any_client.next_event(request)["error"]["code"] == "bad_request"


def test_the_ring_is_read_only_and_sealed(daemon):
    client = daemon.connect(ring=True)
    with pytest.raises(PermissionError):
        mmap.mmap(client.ring.fd, 0)
    with pytest.raises(PermissionError):
        os.ftruncate(client.ring.fd, 0)
    assert refusal(client, "hello", ring=True).code == "bad_request"


def test_descriptors_from_a_client_are_not_kept(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    client.call("status")
    before = len(os.listdir(f"/proc/{daemon.process.pid}/fd"))
    with open(os.devnull) as null:
        socket.send_fds(client.socket, [msgpack.packb([0, 99, "status", []])], [null.fileno()] * 50)
    client.result(99)
    assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) <= before


def test_cancel_ends_a_request_of_this_connection_only(daemon, any_client):
    request = any_client.send("generate", **ENDLESS)
    any_client.next_event(request, "draft")
    assert daemon.connect().call("cancel", id=request) is False
    assert any_client.call("cancel", id=request) is True
    assert any_client.result(request)["finish"] == "cancelled"
    assert any_client.call("cancel", id=request) is False


def test_leaving_cancels(daemon, client):
    leaver = daemon.connect(ring=True)
    leaver.next_event(leaver.send("generate", **ENDLESS), "draft")
    leaver.close()
    wait_until(lambda: client.call("status")["cache"]["pages_used"] == 0, "the pages to be released")


def test_long_texts_wait_their_turn_and_leave_with_their_client(start_daemon):
    daemon = start_daemon()
    leaver, stayer = daemon.connect(), daemon.connect()
    texts = [f"{number} and so on " * 2000 for number in range(20)]
    for text in texts:
        leaver.send("tokenize", text=text)
    leaver.close()
    requests = [stayer.send("tokenize", text=text) for text in texts]
    assert [stayer.call("detokenize", **stayer.result(request))["text"] for request in requests] == texts
    assert daemon.stop() == 0  # which it does only once no request is left


def test_the_queue_is_bounded(client):
    limit = client.call("hello")["limits"]["requests"]
    requests = [client.send("generate", prompt="x", ignore_end=True) for _ in range(limit)]
    assert refusal(client, "generate", prompt="x").code == "busy"
    assert client.call("status")["requests"] == limit
    for request in requests:
        client.send("cancel", id=request)
    assert {client.result(request)["finish"] for request in requests} == {"cancelled"}


def test_a_slow_reader_loses_drafts_but_no_text(daemon, client):
    """Refusals fill the ring quickly: each has a `done` event."""
    slow = daemon.connect(ring=True)
    for _ in range(slow.ring.capacity // 50):
        slow.send("generate", stream=True)
    options = {"prompt": "x", "max_tokens": 100} | QUICK
    answered = client.call("status")["totals"]["answered"]
    request = slow.send("generate", stream=True, drafts=True, **options)
    wait_until(lambda: client.call("status")["totals"]["answered"] > answered, "the reply")
    assert slow.ring.written == slow.ring.capacity
    slow.result(request)
    events = list(slow.events[request])
    assert events[-1]["type"] == "done" and not any(event["type"] == "draft" for event in events)
    assert joined(events) == client.call("generate", **options)["text"]


def test_a_reader_that_falls_too_far_behind_is_told_so(daemon, client):
    slow = daemon.connect()
    request = slow.send("generate", **ENDLESS | QUICK)
    slow.next_event(request, "text")
    (long_token,) = client.call("tokenize", text="<|tool_response>", special=True)["tokens"]
    for _ in range(2):
        slow.send("detokenize", tokens=[long_token] * 600000)
    wait_until(lambda: client.call("status")["requests"] == 0, "the request to be ended")
    with pytest.raises(RemoteError, match="too_slow"):
        slow.result(request)
    assert slow.events[request][-1]["error"]["code"] == "too_slow"
    assert slow.call("status")["state"] == "ready"


def test_answers_do_not_pile_up_without_bound(daemon, client):
    hello = client.call("hello")
    limit = hello["limits"]["backlog_bytes"]
    count = 3 * limit // 2 // len(msgpack.packb(hello))
    flooder = daemon.connect()
    flood = b"".join(msgpack.packb([0, request, "hello", []]) for request in range(count))
    sender = threading.Thread(target=flooder.socket.sendall, args=[flood])
    sender.start()

    def backlog():
        return max(entry["backlog_bytes"] for entry in client.call("status")["client_list"])

    wait_until(lambda: backlog() > limit, "the answers to pile up")
    assert backlog() < limit + 4096
    flooder.result(count - 1)
    sender.join()
    assert len(flooder.responses) == count
