"""The draw method, dgemma draw, its HTTP route, and getting the weights, on a tiny Janus."""

import base64
import contextlib
import json
import os
import shutil
import struct
import subprocess
import zlib

import pytest

from account import Account
from gateway import KEY, Gateway, fast_daemon
from harness import BUILD, SOURCE, TINY_MODEL, TINY_VISION, fall_behind, wait_until
from mock_hub import MockHub
from protocol import TIMEOUT, RemoteError, user

TINY = SOURCE / "tests/data/tiny-janus"
HERON = json.loads((TINY / "cases.json").read_text())["cases"][0]
ROUTE, SIDE, CELLS = "/v1/images/generations", 20, 25
LONG = {"prompt": "x " * 1500, "count": 10}  # a round for each picture


def dgemma(*arguments, status=0, **options):
    result = subprocess.run([BUILD / "dgemma", *arguments], capture_output=True, timeout=TIMEOUT, **options)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module")
def janus(tmp_path_factory):
    path = tmp_path_factory.mktemp("janus") / "janus.gguf"
    dgemma("convert", TINY / "model", path)
    return path


@pytest.fixture(scope="module")
def painter(janus):
    with fast_daemon("--pictures", janus) as daemon:
        yield daemon


def read_png(file):
    """Its side and its notes."""
    notes, at = {}, 8
    while at < len(file):
        size, kind = struct.unpack_from(">I4s", file, at)
        assert zlib.crc32(file[at + 4 : at + 8 + size]) == struct.unpack_from(">I", file, at + 8 + size)[0]
        if kind == b"iTXt":
            key, *_, text = file[at + 8 : at + 8 + size].decode().split("\0")
            notes[key] = text
        at += size + 12
    return struct.unpack_from(">I", file, 16)[0], notes


def test_draws_transformers_tokens_and_decodes_them_alone(painter):
    client = painter.connect()
    result = client.call("draw", prompt=HERON["prompt"], temperature=0)
    (picture,) = result["pictures"]
    assert [token for row in picture["grid"] for token in row] == HERON["tokens"]
    assert (picture["width"], picture["height"], len(picture["pixels"])) == (SIDE, SIDE, SIDE * SIDE * 3)
    assert (result["usage"]["prompt_tokens"], result["usage"]["output_tokens"]) == (len(HERON["ids"]), CELLS)
    assert client.call("draw", grid=picture["grid"])["pictures"][0]["pixels"] == picture["pixels"]
    (wide,) = client.call("draw", grid=[[1, 2, 3]])["pictures"]
    assert (wide["width"], wide["height"]) == (12, 4)


def test_each_of_several_pictures_comes_again_from_its_seed(painter):
    client = painter.connect(ring=True)
    events, result = client.stream("draw", prompt="herons", count=10)
    pictures = [event for event in events if event["type"] == "picture"]
    assert (result["finish"], result["pictures"]) == ("stop", [])
    assert len({picture["pixels"] for picture in pictures}) == 10
    assert max(event["done"] for event in events if event.get("stage") == "generating") == 10 * CELLS
    for picture in pictures[2], pictures[9]:
        assert (
            client.call("draw", prompt="herons", seed=picture["seed"])["pictures"][0]["grid"]
            == picture["grid"]
        )


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ({}, "bad_request", "prompt is required"),
        ({"prompt": " \n"}, "bad_request", "empty"),
        ({"prompt": "1" * 4070}, "context_full", "4071 fit"),
        ({"prompt": "e" * 100_000}, "context_full", "too long"),
        ({"prompt": "a", "count": 11}, "bad_request", "from 1 to 10"),
        ({"grid": [[1, 96]]}, "bad_request", r"grid\[0\]\[1\] must be a token id from 0 to 95"),
        ({"grid": [[1, 2], [3]]}, "bad_request", "the first row has 2"),
        ({"grid": [[1], 2]}, "bad_request", "must be a list"),
        ({"grid": [1, 2]}, "bad_request", "list of rows"),
        ({"grid": []}, "bad_request", "list of rows"),
        ({"grid": [[0] * 49] * 48}, "bad_request", "2304"),
        ({"grid": [[1]], "prompt": "a"}, "bad_request", "takes no prompt"),
    ],
)
def test_refusals_name_their_cause(painter, options, code, cause):
    with pytest.raises(RemoteError, match=f"{code}: .*{cause}"):
        painter.connect().call("draw", **options)


def test_an_editor_is_served_during_a_drawing_and_cancelling_stops_it(painter):
    client = painter.connect()
    request = client.send("draw", stream=True, **LONG)
    while client.next_event(request, "progress")["stage"] != "generating":
        pass
    assert painter.connect().call("generate", prompt="a", max_tokens=1, priority="interactive")["finish"]
    assert client.call("cancel", id=request)
    result = client.result(request)
    assert result["finish"] == "cancelled"
    assert result["usage"]["output_tokens"] < 10 * CELLS


def test_text_passes_images_that_wait_for_a_drawing(janus):
    with fast_daemon("--pictures", janus, "--vision", TINY_VISION) as daemon:
        artist, viewer = daemon.connect(), daemon.connect()
        drawing = artist.send("draw", stream=True, **LONG)
        while artist.next_event(drawing, "progress")["stage"] != "generating":
            pass
        messages = user([{"type": "image", "width": 1, "height": 1, "pixels": b"rgb"}])
        options = {"messages": messages, "image_tokens": 70, "max_tokens": 1, "steps": 1, "stream": True}
        looks = [viewer.send("generate", **options) for _ in range(viewer.call("status")["seats"] + 1)]
        for look in looks:
            viewer.next_event(look, "progress")
        assert daemon.connect().call("generate", prompt="a", max_tokens=1, steps=1)["finish"]
        assert artist.call("cancel", id=drawing) and artist.result(drawing)["finish"] == "cancelled"
        assert all(viewer.result(look)["usage"]["steps"] for look in looks)


@pytest.mark.parametrize("ring", [False, True])
def test_a_client_that_is_behind_is_waited_for_and_stalls_nobody(janus, tmp_path, ring):
    model, config = shutil.copy(TINY_MODEL, tmp_path / "model.gguf"), tmp_path / "config"
    config.write_text(f"model = {TINY_MODEL}")
    with fast_daemon("--pictures", janus, "--config", config, model=None) as daemon:
        slow, left, other = daemon.connect(ring), daemon.connect(), daemon.connect()
        fall_behind(slow, other, 1 << 20)
        fall_behind(left, other, 1 << 20)

        def await_requests(count):
            wait_until(lambda: len(other.call("status")["request_list"]) == count, f"{count} requests")

        requests = []
        for i in range(5):
            requests.append(slow.send("draw", grid=[[i]], stream=True))
            await_requests(i + 1)  # or the pool might change their order
        left.send("draw", grid=[[1]])
        await_requests(6)
        other.call("unload")
        config.write_text(f"model = {model}")
        other.call("reload")
        assert other.call("draw", grid=[[1]])["finish"] == "stop"
        slow.send("cancel", id=requests[2])
        await_requests(5)
        assert other.call("status")["networks"]["pictures"]["jobs"] == 1

        assert [slow.result(i)["finish"] for i in requests] == ["stop", "stop", "cancelled", "stop", "stop"]
        assert [i for i in slow.responses if i in requests] == [requests[i] for i in (2, 0, 1, 3, 4)]
        assert daemon.stop() == 0  # with a request that is still paused


def test_a_damaged_or_absent_file_fails_only_drawing(janus, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(janus.read_bytes().replace(b"conv_out.bias", b"conv_out.beta"))
    for flags, cause in [
        (["--pictures", tmp_path / "bad.gguf"], "conv_out.bias is missing"),
        ([], "pull pictures"),
    ]:
        with fast_daemon(*flags) as daemon:
            with pytest.raises(RemoteError, match=cause):
                daemon.connect().call("draw", prompt="a")
            assert daemon.connect().call("generate", prompt="a", max_tokens=1)["finish"]


def test_the_command_writes_notes_and_keeps_files(painter, tmp_path):
    def draw(*arguments, **options):
        return dgemma("draw", *arguments, env=painter.environment, cwd=tmp_path, **options)

    (tmp_path / "a-2.png").write_text("mine")
    assert b"--force" in draw("--count=2", "-o", "a.png", "x", status=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    draw("--count=2", "--seed=7", "--guidance=2.5", "--force", "-o", "a.png", "a", "café", umask=0o022)
    second = (tmp_path / "a-2.png").read_bytes()
    assert read_png(second) == (
        SIDE,
        {"Software": "dgemma", "prompt": "a café", "seed": "8", "guidance": "2.5"},
    )
    assert (tmp_path / "a-1.png").stat().st_mode & 0o777 == 0o644
    assert draw("--seed=8", "--guidance=2.5", "-o", "-", "a café").stdout == second
    assert b"No such file" in draw("-o", "absent/a.png", "x", status=1).stderr
    assert b"ends in .png" in draw("me", "a", "map", status=2).stderr
    assert b"empty" in draw("-o", "b.png", " ", status=2).stderr


def test_openai_s_client_gets_pictures(painter):
    openai = pytest.importorskip("openai")
    with Gateway(painter) as gateway, openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY) as client:
        answer = client.images.generate(
            prompt="a heron", model="dall-e-3", n=2, quality="hd", extra_body={"seed": 4}
        )
        side, notes = read_png(base64.b64decode(answer.data[1].b64_json))
        assert (side, notes["seed"], answer.size, answer.usage.output_tokens) == (
            SIDE,
            "5",
            "20x20",
            2 * CELLS,
        )
        url = client.images.generate(prompt="a", size="256x256", response_format="url").data[0].url
        assert read_png(base64.b64decode(url.removeprefix("data:image/png;base64,")))[0] == 256
        (event,) = client.images.generate(prompt="a", stream=True, partial_images=2, output_format="webp")
        assert (event.type, base64.b64decode(event.b64_json)[8:12]) == ("image_generation.completed", b"WEBP")
        jpeg = client.images.generate(prompt="a", output_format="jpeg").data[0].b64_json
        assert base64.b64decode(jpeg).startswith(b"\xff\xd8\xff")
        for field, value in {"size": "1792x1024", "n": 0, "output_format": "gif", "prompt": ""}.items():
            status, body = gateway.ask(ROUTE, {"prompt": "a", field: value})
            assert status == 400
            assert field in body["error"]["message"]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("config.json", b'"intermediate_size": 96', b'"intermediate_size": 64', "does not have 64 rows"),
        ("config.json", b'"rms_norm_eps"', b'"other"', "lacks rms_norm_eps"),
        ("config.json", b"{", b"[", "config.json is damaged"),
        ("config.json", b'"rope_type": "default"', b'"rope_type": "yarn"', "scaled RoPE"),
        ("tokenizer.json", b"<|User|>", b"<|Usor|>", "lacks the token <|User|>"),
        ("tokenizer.json", b"[A-Za-z", b"([A-Za-z", "pattern 1 fails"),
        ("model.safetensors", b"conv_out.bias", b"conv_out.beta", "conv_out.bias is missing"),
    ],
)
def test_a_damaged_folder_names_its_cause_and_leaves_the_old_file(tmp_path, name, old, new, cause):
    folder = shutil.copytree(TINY / "model", tmp_path / "in", copy_function=shutil.copyfile)
    (folder / name).write_bytes((folder / name).read_bytes().replace(old, new))
    (tmp_path / "out.gguf").write_text("old")
    assert cause in dgemma("convert", "--force", folder, tmp_path / "out.gguf", status=1).stderr.decode()
    assert [path.read_text() for path in tmp_path.glob("out*")] == ["old"]


def test_pull_names_the_licence_and_sets_either_quant(janus):
    files = {path.name: path.read_bytes() for path in (TINY / "model").iterdir()}
    with (
        contextlib.closing(Account("dgemma", "dgemma-pull")) as user,
        contextlib.closing(MockHub(files)) as hub,
    ):
        hub.repository, hub.revision = (
            "deepseek-community/Janus-Pro-1B",
            "1655280bb75959cc1cb85529a2a8b26e7016072e",
        )
        user.environment["HF_ENDPOINT"] = hub.url
        result = user.run("pull", "pictures")
        assert "DeepSeek License Agreement" in result.stderr
        assert (user.home / result.stdout.strip()).stat().st_size == janus.stat().st_size
        smaller = user.run("pull", "pictures:q8_0").stdout
        assert (user.home / smaller.strip()).stat().st_size < janus.stat().st_size
        assert f"pictures = {smaller}" in user.config.read_text()
        assert "F16 or Q8_0" in user.run("pull", "pictures:Q4_0", status=2).stderr


@pytest.mark.slow
def test_the_tokenizer_and_the_llama_run_smollm2():
    hub = pytest.importorskip("huggingface_hub")
    try:
        folder = hub.snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            allow_patterns=["config.json", "tokenizer.json", "model.safetensors"],
        )
    except Exception as failure:
        pytest.skip(f"SmolLM2 cannot be fetched: {failure}")
    settings = {"DG_SMOLLM2": folder, "DG_SOURCE_DIR": str(SOURCE), "CK_RUN_SUITE": "smollm2"}
    result = subprocess.run(
        [BUILD / "test-picture"], env=os.environ | settings, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
    assert "SmolLM2" in result.stdout
