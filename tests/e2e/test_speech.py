"""Kokoro with its published weights, against onnxruntime."""

import contextlib
import subprocess
import wave

import pytest

from account import Account
from harness import BUILD, CONFORMANCE, DEMO_MODEL, Daemon, fall_behind
from mock_hub import MockHub
from protocol import RemoteError, user

np = pytest.importorskip("numpy")
hub = pytest.importorskip("huggingface_hub")
pytest.importorskip("onnxruntime")

from dgtools.speech_oracle import Oracle, spectrum  # noqa: E402

REPOSITORY, REVISION = "onnx-community/Kokoro-82M-v1.0-ONNX", "1939ad2a8e416c0acfeecc08a694d14ef25f2231"
GRAPH = "onnx/model.onnx"
TEXT, PHONEMES = "The tea is ready.", "ðə tˈi ɪz ɹˈɛdi."
# Ten times what rounding to f16 is known to cause: of the weights alone, and of the products' inputs too.
EXACT = {
    "bert": 8e-3,
    "text": 9e-4,
    "length": 8e-4,
    "F0": 8e-4,
    "N": 8e-4,
    "body": 2e-3,
    "post": 7e-4,
    "wave": 5e-3,
}
ROUNDED = {
    "bert": 3e-2,
    "text": 1e-3,
    "length": 4e-3,
    "F0": 4e-3,
    "N": 4e-3,
    "body": 4e-3,
    "post": 2e-3,
    "wave": 2e-2,
}
IN_F32 = {"source": 5e-3, "har": 5e-6}
SPECTRUM_LIMIT = 0.1


def error_of(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def convert(folder, out):
    return subprocess.run([BUILD / "dgemma", "convert", folder, out], capture_output=True, text=True)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    if not CONFORMANCE.exists():
        pytest.skip("the voices are in the conformance folder")
    folder = tmp_path_factory.mktemp("kokoro")
    (folder / "onnx").mkdir()
    (folder / "voices").symlink_to(CONFORMANCE / "speech")
    for name in (GRAPH, "tokenizer.json"):
        try:
            (folder / name).symlink_to(hub.hf_hub_download(REPOSITORY, name))
        except Exception as failure:
            pytest.skip(f"Kokoro's weights cannot be fetched: {failure}")
    return folder


@pytest.fixture(scope="module")
def kokoro(published):
    result = convert(published, published / "kokoro.gguf")
    assert result.returncode == 0, result.stderr
    yield published / "kokoro.gguf"
    (published / "kokoro.gguf").unlink()


@pytest.fixture(scope="module")
def speaking(kokoro):
    with Daemon("--speech", kokoro, "--threads", 1, model=DEMO_MODEL, device="cpu") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def taps(published):
    return Oracle(published, taps=True).speak(PHONEMES)


def test_a_sentence_has_the_spectrum_that_onnxruntime_gives(speaking, published, tmp_path):
    command = [BUILD / "dgemma", "speak", "-o", tmp_path / "x.wav", TEXT]
    subprocess.run(command, env=speaking.environment, check=True)
    with wave.open(str(tmp_path / "x.wav")) as file:
        found = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32767
    expected = Oracle(published).speak(PHONEMES)["wave"]
    assert len(found) == len(expected)
    assert error_of(spectrum(found), spectrum(expected)) < SPECTRUM_LIMIT

    client = speaking.connect()
    assert client.call("hello")["voices"] == ["af_heart", "bm_george"]
    for options, cause in [
        ({"phonemes": "a", "voice": "af_heart+nobody"}, "no voice 'nobody'"),
        ({"phonemes": "a", "voice": "af_heart+"}, "no voice ''"),
        ({"phonemes": "a", "speed": 0.2}, "from 0.25 to 4"),
        ({"phonemes": "$ 漢"}, "no symbol"),
        ({"phonemes": "a" * 20000}, "need stream"),
    ]:
        with pytest.raises(RemoteError, match=cause):
            client.call("speak", **options)


def test_text_is_served_during_speech_and_cancelling_stops_it(speaking):
    client = speaking.connect()
    request = client.send("speak", phonemes=PHONEMES * 3000, stream=True)
    other = client.call("generate", messages=user("Count from 7 to 9"), priority="interactive")
    assert "8" in other["text"] and client.call("cancel", id=request)
    assert client.result(request)["finish"] == "cancelled"


@pytest.mark.slow
@pytest.mark.parametrize("device", ["reference", "cpu", "matrix", "portable"])
def test_each_tap_agrees(kokoro, taps, tmp_path, device):
    for name, values in taps.items():
        values.tofile(tmp_path / name)
    status = subprocess.run(
        [BUILD / "speech-probe", device, "2", kokoro, PHONEMES, "taps", tmp_path]
    ).returncode
    if status == 77:
        pytest.skip(f"no device has the {device} tier")
    assert status == 0
    ours = {path.stem: np.fromfile(path, np.float32) for path in tmp_path.glob("*.ours")}
    ours["length"] = ours["length"].reshape(-1, 50).sum(1)
    # Where the voice is off, angles are rounding noise. The graph scales its first ten samples by mistake.
    parts = {"har": np.s_[:, :11], "wave": np.s_[10:]}
    limits = (EXACT if device in ("reference", "cpu") else ROUNDED) | IN_F32
    errors = {
        name: error_of(
            ours[name].reshape(taps[name].shape)[parts.get(name, ...)], taps[name][parts.get(name, ...)]
        )
        for name in limits
    }
    errors["spectrum"] = error_of(spectrum(ours["whole"]), spectrum(taps["wave"]))
    print(device, *(f"{name} {error:.1e}" for name, error in errors.items()))
    assert {
        name: error for name, error in errors.items() if not error < limits.get(name, SPECTRUM_LIMIT)
    } == {}


@pytest.mark.slow
def test_voices_mix_and_speed_shortens(speaking):
    def say(**options):
        return speaking.connect().call("speak", phonemes="jˈɛs.", **options)["samples"]

    usual = say()
    assert say(voice="af_heart+af_heart") == usual != say(voice="af_heart+bm_george")
    assert len(say(speed=2)) == pytest.approx(len(usual) / 2, rel=0.2)


@pytest.mark.slow
def test_a_job_goes_on_where_it_yielded(speaking):
    def say(phonemes):
        return speaking.connect().call("speak", phonemes=phonemes, speed=4)["samples"]

    first, second = "jˈɛs.", "ti" * 253  # together too long for one pass
    assert say(f"{first} {second}") == say(first) + say(second)


@pytest.mark.slow
def test_a_stream_waits_for_its_listener_however_far_behind(speaking):
    slow, other = speaking.connect(), speaking.connect()
    request = slow.send("speak", phonemes=f"jˈɛs. {'ti' * 253} jˈɛs.", speed=4, stream=True)  # three passes
    fall_behind(slow, other, 16 << 20)
    other.call("unload")  # which waits for the pass that is running
    assert len(other.call("status")["request_list"]) == 1
    expected = other.call("speak", phonemes="jˈɛs.", speed=4)["samples"]
    assert slow.result(request)["finish"] == "stop"
    first, _, last = (event["samples"] for event in slow.events[request] if event["type"] == "sound")
    assert first == last == expected


@pytest.mark.slow
def test_a_pass_that_would_be_too_long_is_cut(speaking):
    events, _ = speaking.connect(ring=True).stream("speak", phonemes=" ".join([PHONEMES] * 7), speed=0.25)
    seconds = [len(event["samples"]) / 48000 for event in events if event["type"] == "sound"]
    assert len(seconds) > 1 and max(seconds) <= 30 < sum(seconds)


@pytest.mark.slow
def test_pull_fetches_the_english_voices_and_sets_the_file(published, kokoro):
    names = [GRAPH, "tokenizer.json", "voices/af_heart.bin", "voices/bm_george.bin"]
    files = {name: (published / name).read_bytes() for name in names} | {"voices/zf_xiaoni.bin": b"?"}
    with (
        contextlib.closing(MockHub(files)) as mock,
        contextlib.closing(Account("dgemma", "dgemma-pull")) as account,
    ):
        mock.repository, mock.revision = REPOSITORY, REVISION
        account.environment["HF_ENDPOINT"] = mock.url
        account.run("pull", "speech")
        (path,) = (account.home / ".local/share/dgemma/models").iterdir()
        assert f"speech = {path}\n" in account.config.read_text()
        assert path.read_bytes() == kokoro.read_bytes()


@pytest.mark.parametrize(
    ("graph", "cause"), [(b"\x3a\x7f\x0a", "cut short or damaged"), (b"\x3a\0", "not Kokoro-82M")]
)
def test_a_damaged_graph_is_refused(tmp_path, graph, cause):
    (tmp_path / "onnx").mkdir()
    (tmp_path / GRAPH).write_bytes(graph)
    result = convert(tmp_path, tmp_path / "x.gguf")
    assert result.returncode == 1 and cause in result.stderr and not (tmp_path / "x.gguf").exists()
