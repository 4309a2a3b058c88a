"""Images through the protocol: prompts, the tower's jobs, the cache, and sending them ahead."""

import array
import json
import math
import os
import random
import shutil
import struct
import time
import zlib

import pytest

from faults import Saboteur
from harness import CONFORMANCE, TINY_GEMMA4, TINY_VISION, Daemon, vulkan_device, wait_until
from protocol import RemoteError, user

SMALL = {"image_tokens": 70}
READ = SMALL | {"canvas": [9, 8, 7, 6], "ids": list(range(40, 72))}
BRIEF = SMALL | {"seed": 1, "steps": 1, "width": 4, "max_tokens": 4, "ignore_end": True}


def image(seed, width=16, height=12):
    pixels = random.Random(seed).randbytes(width * height * 3)
    return {"type": "image", "width": width, "height": height, "pixels": pixels}


def about(*parts):
    return user([{"type": "text", "text": part} if isinstance(part, str) else part for part in parts])


def towers(client):
    return client.call("status")["networks"]["vision"]["jobs"]


def logprobs(result):
    return [value for row in result["rows"] for value in row["logprobs"]]


def gap(a, b):
    return max(abs(x - y) for x, y in zip(logprobs(a), logprobs(b), strict=True))


def refusal(client, method, **options):
    with pytest.raises(RemoteError) as caught:
        client.call(method, **options)
    return caught.value


@pytest.fixture(scope="module")
def seeing():
    with Daemon("--vision", TINY_VISION, "--context", 8192, device="cpu") as daemon:
        yield daemon


@pytest.fixture
def viewer(seeing, request):
    """A connection whose cache is its own."""
    with seeing.connect() as connection:
        connection.call("hello", cache_space=request.node.name)
        yield connection


def test_without_a_tower_a_new_image_is_refused_and_an_old_one_noted(client):
    assert not client.call("hello")["networks"]["vision"]["configured"]
    choice = {"question": "q", "choices": ["a"], "images": [image(1)]}
    asked = {"messages": about(image(1))}
    for method, options in [("generate", asked), ("render", asked), ("pick", choice), ("image", {"id": 1})]:
        error = refusal(client, method, **options)
        assert error.code == "unsupported" and "dgemma pull vision" in error.message
    later = [*about(image(1)), {"role": "assistant", "content": "a"}, *user("b")]
    assert "[image left out" in client.call("render", messages=later)["text"]


def test_a_bad_tower_fails_only_images_and_a_reload_mends_it(start_daemon, tmp_path):
    tower = tmp_path / "tower.gguf"
    tower.write_bytes(TINY_VISION.read_bytes()[:5000])
    client = start_daemon("--vision", tower, "--context", 256, device="cpu").connect()
    assert "tower.gguf" in client.call("status")["networks"]["vision"]["failure"]
    assert "tower.gguf" in refusal(client, "generate", messages=about(image(1)), **BRIEF).message
    assert client.call("generate", prompt="a", **BRIEF)["finish"] == "length"
    shutil.copyfile(TINY_VISION, tower)
    client.call("reload")
    assert not client.call("status")["networks"]["vision"]["loaded"]
    assert client.call("generate", messages=about(image(1)), **BRIEF)["finish"] == "length"
    assert client.call("hello")["networks"]["vision"]["loaded"]
    tower.write_bytes(b"")
    error = refusal(client, "generate", messages=about(image(2)), **BRIEF)
    assert error.code == "load_failed" and "dgemma reload" in error.message
    client.call("unload")
    assert not client.call("status")["networks"]["vision"]["loaded"]


def test_render_expands_each_image_in_its_place(viewer):
    call = {"role": "assistant", "tool_calls": [{"id": "1", "name": "f", "arguments": {}}]}
    result = {"role": "tool", "tool_call_id": "1", "content": about(image(2), "ok")[0]["content"]}
    prompt = viewer.call("render", messages=[*about("a ", image(1), " <|image|>"), call, result], **SMALL)
    whole = prompt["text"].replace("a<|image|>", "a@").removesuffix("<|image|>") + "@"
    assert whole.endswith('ok<|"|>}<tool_response|>@')
    spelt = viewer.call("detokenize", tokens=prompt["tokens"])["text"]
    assert spelt == whole.replace("@", "<|image>" + "<|image|>" * 63 + "<image|>")
    (soft,) = viewer.call("tokenize", text="<|image|>", special=True)["tokens"]
    assert prompt["tokens"].count(soft) == 2 * 63


def test_pictures_with_equal_ids_share_no_page(viewer):
    first, second = (about(image(seed), "a b " * 40) for seed in (1, 2))
    ids = viewer.call("render", messages=first, **SMALL)["tokens"]
    assert ids == viewer.call("render", messages=second, **SMALL)["tokens"]
    results = [viewer.call("read", messages=messages, **READ) for messages in (first, second)]
    results.append(viewer.call("read", tokens=ids, **READ))
    assert [result["usage"]["cached_tokens"] for result in results] == [0, 0, 0]
    assert gap(results[0], results[1]) > 1e-3 and gap(results[0], results[2]) > 1e-3


def test_resuming_inside_an_image_gives_what_a_fresh_prompt_does(start_daemon):
    daemon = start_daemon("--vision", TINY_VISION, "--context", 512, model=TINY_GEMMA4)
    warm, cold = daemon.connect(), daemon.connect()
    cold.call("hello", cache_space="cold")
    options = SMALL | {"ids": READ["ids"]}
    warm.call("read", messages=about(image(1), "x"), **options)
    resumed = warm.call("read", messages=about(image(1), "y"), **options)
    assert resumed["usage"]["cached_tokens"] == 64 and towers(warm) == 1
    assert gap(resumed, cold.call("read", messages=about(image(1), "y"), **options)) < 1e-4
    assert towers(warm) == 2


@pytest.mark.parametrize("turns", [4, pytest.param(40, marks=pytest.mark.slow)])
def test_each_turn_pays_only_for_what_is_new(viewer, turns):
    messages, known = [], 0
    for turn in range(turns):
        messages += about(image(turn), "and this?")
        before = towers(viewer)
        result = viewer.call("generate", messages=messages, **BRIEF)
        assert towers(viewer) == before + 1
        assert result["usage"]["cached_tokens"] >= known - 32 - 16  # a page, and the turn's opening
        known = result["usage"]["prompt_tokens"]
        messages.append({"role": "assistant", "content": "so"})


def test_requests_for_one_image_share_the_tower_and_survive_a_cancel(viewer):
    before = towers(viewer)
    requests = [viewer.send("read", messages=about(f"{i}", image(7)), **READ) for i in range(3)]
    viewer.call("cancel", id=requests[0])
    assert [viewer.result(request)["finish"] for request in requests][1:] == ["stop", "stop"]
    assert towers(viewer) - before in (1, 2)  # the first may have ended before the others came


def test_an_image_longer_than_a_usual_batch(viewer):
    result = viewer.call(
        "generate", messages=about("a " * 25, image(1, 16, 17)), **BRIEF | {"image_tokens": 280}
    )
    assert result["finish"] == "length" and result["usage"]["prompt_tokens"] > 16 * 17


def test_a_client_that_leaves_stops_its_tower(seeing):
    with seeing.connect() as leaver:
        leaver.send("generate", messages=about(*map(image, range(20))), image_tokens=280)
        leaver.call("status")
    with seeing.connect() as client:
        wait_until(lambda: client.call("status")["cache"]["pages_used"] == 0, "its pages")
        assert client.call("generate", messages=about(image(0)), **BRIEF)["finish"] == "length"


@pytest.mark.parametrize("size", [(901, 333), (40, 30), (120, 3000)])
def test_an_image_sent_in_strips_is_the_same_image(viewer, size):
    whole = image(1, *size)
    width, height = size
    sent = viewer.call("image", width=width, height=height, pixels=whole["pixels"], **SMALL)
    stored = viewer.call("image", width=width, height=height, **SMALL)
    assert (
        "rows have come"
        in refusal(viewer, "render", messages=about({"type": "image", "id": stored["id"]})).message
    )
    while stored["rows"] < height:
        start = stored["rows"] * width * 3
        strip = whole["pixels"][start : start + (height // 3 + 1) * width * 3]
        stored = viewer.call("image", id=stored["id"], pixels=strip)
    assert stored == sent == viewer.call("image", id=sent["id"])


def test_an_id_stands_for_its_image_in_its_cache_space(seeing, viewer):
    part = image(1)
    sent = viewer.call("image", width=16, height=12, pixels=part["pixels"], **SMALL)
    named = {"type": "image", "id": sent["id"]}
    options = SMALL | {"question": "q", "choices": ["a", "b"], "width": 4}
    by_id, inline = (viewer.call("pick", images=[given], **options) for given in (named, part))
    assert by_id["choice"] == inline["choice"] and inline["usage"]["cached_tokens"] >= sent["tokens"]
    with seeing.connect() as stranger:
        assert refusal(stranger, "generate", messages=about(named)).code == "unknown_image"
        assert refusal(stranger, "pick", images=[named], **options).message.startswith("images[0]")


def test_an_idle_connection_s_images_go_after_ten_minutes():
    fast = {"DG_CLOCK_RATE": "1200"}  # ten minutes in half a second
    with Saboteur() as saboteur, saboteur.start("--vision", TINY_VISION, environment=fast) as daemon:
        client = daemon.connect()
        sent = client.call("image", width=16, height=12, pixels=image(1)["pixels"], **SMALL)
        time.sleep(1.5)  # asking would renew it
        assert refusal(client, "image", id=sent["id"]).code == "unknown_image"


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"pixels": b"abc"}, "bad_request", "pixels has 3 bytes"),
        ({"pixels": "abc"}, "bad_request", "pixels must be binary"),
        ({"width": 0}, "bad_request", "at least 1"),
        ({"height": "12"}, "bad_request", "at least 1"),
        ({"width": 2**40, "height": 2**24}, "too_large", "pixels"),
        ({"width": 1, "height": 65501}, "too_large", "65500 pixels a side"),
        ({"width": 65501, "height": 1}, "too_large", "65500 pixels a side"),
        ({"pixels": None}, "unsupported", "needs width, height and pixels"),
    ],
)
def test_a_bad_image_is_refused_by_name(viewer, change, code, words):
    error = refusal(viewer, "generate", messages=about("a", image(1) | change))
    assert error.code == code and "messages[0].content[1]" in error.message and words in error.message


def test_other_refusals(viewer):
    system = [{"role": "system", "content": [image(1)]}, *user("a")]
    assert "system message" in refusal(viewer, "generate", messages=system).message
    assert "70, 140" in refusal(viewer, "render", messages=user("a"), image_tokens=100).message
    assert refusal(viewer, "read", messages=about(*[image(1)] * 200), **READ).code == "context_full"
    assert "rows of 48" in refusal(viewer, "image", width=16, height=2, pixels=bytes(49)).message


def read_png(path):
    """Only the kinds that the cases use: 8 bits, no alpha and no interlacing."""
    data, chunks, at = path.read_bytes(), {}, 8
    while at < len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        chunks[name] = chunks.get(name, b"") + data[at + 8 : at + 8 + size]
        at += size + 12
    width, height, depth, colour = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    step, raw = {0: 1, 2: 3, 3: 1}[colour], zlib.decompress(chunks[b"IDAT"])
    stride, values = width * step, bytearray()
    assert depth == 8
    above = bytearray(stride + step)
    for start in range(0, len(raw), stride + 1):
        row = bytearray(step) + raw[start + 1 : start + 1 + stride]
        for i in range(step, len(row)):
            a, b, c = row[i - step], above[i], above[i - step]
            paeth = (
                min(a, b, c, key=lambda value, guess=a + b - c: abs(guess - value)) if raw[start] == 4 else 0
            )
            row[i] = (row[i] + (0, a, b, (a + b) // 2, paeth)[raw[start]]) % 256
        values += row[step:]
        above = row
    palette = chunks.get(b"PLTE") or bytes(value for value in range(256) for _ in range(3))
    pixels = bytes(values) if colour == 2 else b"".join(palette[3 * i : 3 * i + 3] for i in values)
    return {"type": "image", "width": width, "height": height, "pixels": pixels}


def conformance_cases():
    path = CONFORMANCE / "vision/cases.json"
    cases = json.loads(path.read_text())["cases"] if path.exists() else []
    for case in cases:
        for device in ("reference", "cpu", "matrix", "portable"):
            quick = (case["name"], device) in [("dg-tool", "cpu"), ("g4-two", "cpu")]
            marks = [] if quick else [pytest.mark.slow]
            # The largest image takes minutes on the reference and on lavapipe, so it must be asked for.
            if case["budget"] <= 280 or device in ("cpu", os.environ.get("DG_BACKEND")):
                yield pytest.param(case, device, id=f"{case['name']}-{device}", marks=marks)


@pytest.mark.parametrize(("case", "device"), list(conformance_cases()))
def test_conformance(start_daemon, case, device):
    folder = CONFORMANCE / "vision"
    arguments = ["--vision", folder / case["tower"], "--context", 2048]
    on_vulkan = device in ("matrix", "portable")
    arguments += ["--tier", device] if on_vulkan else []
    chosen = vulkan_device(device) if on_vulkan else device
    client = start_daemon(*arguments, model=folder / case["model"], device=chosen).connect()
    messages = json.loads(
        json.dumps(case["messages"]),
        object_hook=lambda part: read_png(folder / part["image_url"]["url"]) if "image_url" in part else part,
    )
    chat = {"messages": messages, "tools": case.get("tools"), "image_tokens": case["budget"]}
    prompt = client.call("render", **chat)
    assert (prompt["text"], prompt["tokens"]) == (case["text"], case["tokens"])

    size = client.call("hello")["vocabulary"]
    logits = array.array("f", (folder / case["logits"]).read_bytes())
    rows = client.call("read", canvas=case.get("canvas"), top=64, **chat)["rows"]
    errors = []
    for start, row in zip(range(len(logits) - len(rows) * size, len(logits), size), rows, strict=True):
        expected = logits[start : start + size]
        total = math.log(sum(map(math.exp, expected)))
        found = zip(row["tokens"], row["logprobs"], strict=True)
        squares = sum((logprob + total - expected[token]) ** 2 for token, logprob in found)
        errors.append(math.sqrt(squares / 64 / (sum(value**2 for value in expected) / size)))
    print(
        f" {case['name']} on {device}: {max(errors):.2g} worst, {sorted(errors)[len(errors) // 2]:.2g} median"
    )
    assert max(errors) < 1e-4 if device == "reference" else sorted(errors)[len(errors) // 2] < 1e-2
