"""dgemma speak, --speak and /v1/audio/speech, against a scripted daemon."""

import io
import json
import os
import shutil
import struct
import subprocess
import time
import wave
from concurrent import futures

import pytest

from gateway import KEY, answer_of
from harness import BUILD, CONFORMANCE, TINY_MODEL, wait_until
from protocol import TIMEOUT, RemoteError

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")

SPEECH = "/v1/audio/speech"
SOUND = struct.pack("<4h", 0, 9000, 0, -9000) * 30


@pytest.fixture(autouse=True)
def voices(scripted):
    scripted.hello["voices"] = ["af_heart", "af_alloy", "bm_george"]


def speak(scripted, samples=SOUND):
    """Answer the next sentence, and return its options."""
    options = scripted.expect("speak")
    scripted.event("sound", samples=samples)
    scripted.finish()
    return options


def install_player(scripted, script="cat >heard"):
    player = scripted.folder / "paplay"
    player.write_text(f"#!/bin/sh\n{script}\n")
    player.chmod(0o755)
    scripted.environment["PATH"] = f"{scripted.folder}:{os.environ['PATH']}"
    return scripted.folder / "heard"


@pytest.mark.skipif(not CONFORMANCE.exists(), reason="needs the conformance folder")
@pytest.mark.parametrize(("voice", "field"), [("af_heart", "phonemes"), ("bm_george", "phonemes_british")])
def test_phonemes_are_those_that_the_network_expects(scripted, voice, field):
    cases = json.loads((CONFORMANCE / "speech/sentences.json").read_text())
    if cases["made_with"]["espeak-ng"] not in subprocess.check_output(["espeak-ng", "--version"], text=True):
        pytest.skip("another release of espeak-ng")
    text = "\n\n".join(case["text"] for case in cases["sentences"])
    scripted.start("speak", "--no-ring", "--voice", voice, "-o", "x.wav", input=text.encode("utf-16"))
    for case in cases["sentences"]:
        said = [speak(scripted)["phonemes"] for _ in range(1 + case["text"].count("! "))]
        assert " ".join(said).replace(":", "") == case[field]  # ours has a break after a time's hour
    assert scripted.outcome() == (0, "", "")


def test_sound_comes_before_the_text_ends(scripted):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([BUILD / "dgemma", "speak"], env=scripted.environment, **pipes) as process:
        scripted.processes.append(process)
        process.stdin.write(b"Here is one. And here")
        speak(scripted)
        assert process.stdout.read(44 + len(SOUND))[44:] == SOUND
        process.stdin.close()
        assert speak(scripted)["phonemes"].endswith(".")
        assert process.stdout.read() == SOUND
        assert process.wait(TIMEOUT) == 0


def test_a_file_has_its_length_and_text_is_no_option_or_markup(scripted):
    scripted.start("speak", "-o", "x.wav", "--speed", "1.5", "--", "-w y.wav [[qqq]] \x01900S. Two")
    first = speak(scripted)
    speak(scripted)
    assert scripted.outcome() == (0, "", "")
    assert first["speed"] == 1.5 and "q" not in first["phonemes"] and "nˈIn" in first["phonemes"]
    assert not (scripted.folder / "y.wav").exists()
    with wave.open(str(scripted.folder / "x.wav")) as file:
        assert (file.getframerate(), file.getnframes()) == (24000, len(SOUND))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [([], 2, "nothing to say"), ([" ... ***"], 2, "nothing to say"), (["Привет, мир"], 1, "Cyrillic script")],
)
def test_text_that_cannot_be_spoken_leaves_the_file_alone(scripted, arguments, status, message):
    (scripted.folder / "x.wav").write_text("kept")
    scripted.start("speak", "--force", "-o", "x.wav", *arguments)
    scripted.greet()
    outcome = scripted.outcome()
    assert outcome[0] == status and message in outcome[2]
    assert (scripted.folder / "x.wav").read_text() == "kept"


def test_a_file_that_exists_needs_force(scripted):
    (scripted.folder / "notes").write_text("kept")
    scripted.start("speak", "-o", "notes", "Hello")
    assert "give --force" in scripted.outcome()[2]
    assert (scripted.folder / "notes").read_text() == "kept"


def test_what_is_missing_is_named(scripted):
    scripted.start("speak", "-o", "x.aac", "Hello")
    assert "flac" in scripted.outcome()[2]
    espeak, scripted.environment["PATH"] = shutil.which("espeak-ng"), str(scripted.folder)
    scripted.start("speak", "Hello")
    scripted.greet()
    assert "install the package espeak-ng" in scripted.outcome()[2]
    (scripted.folder / "espeak-ng").symlink_to(espeak)
    scripted.start("speak", "--play", "Hello")
    speak(scripted)
    assert "install pulseaudio-utils" in scripted.outcome()[2]


@pytest.mark.parametrize(("arguments", "typed"), [(["--speak", "Hi"], b""), (["chat"], b"/speak\nHi\n")])
def test_replies_are_read_aloud_without_their_thoughts(scripted, arguments, typed):
    heard = install_player(scripted)
    scripted.start(*arguments, "--voice", "bm_george", input=typed)
    scripted.expect()
    scripted.event("thought", text="Hmm. ")
    scripted.event("text", text="**Yes**")
    scripted.finish()
    assert speak(scripted) == {"phonemes": "jˈɛs.", "voice": "bm_george", "stream": True}
    assert scripted.outcome()[:2] == (0, "**Yes**\n")
    assert heard.read_bytes()[44:] == SOUND


def test_the_player_stops_with_the_command(scripted):
    heard = install_player(scripted, "echo $$ >heard; exec sleep 600")
    process = scripted.start("speak", "--play", "Hello")
    speak(scripted)
    player = wait_until(lambda: heard.exists() and heard.read_text().strip(), "the player")
    process.kill()
    assert scripted.outcome()[0] == -9, player  # its standard error closes only once the player has gone


@pytest.mark.parametrize("form", ["wav", "pcm", "flac", "mp3", "opus"])
def test_openai_client_gets_each_format(scripted_gateway, scripted, form):
    openai, soundfile = pytest.importorskip("openai"), pytest.importorskip("soundfile")
    second = SOUND * 200
    with openai.OpenAI(base_url=scripted_gateway.url + "/v1", api_key=KEY) as client:
        reply = futures.ThreadPoolExecutor().submit(
            client.audio.speech.create, model="tts-1", voice="alloy", input="One. Two.", response_format=form
        )
        assert [speak(scripted, second)["voice"] for _ in range(2)] == ["af_alloy"] * 2
        content = reply.result(TIMEOUT).content
    raw = {"format": "RAW", "subtype": "PCM_16", "channels": 1, "samplerate": 24000} if form == "pcm" else {}
    samples, rate = soundfile.read(io.BytesIO(content), dtype="int16", **raw)
    assert rate == 24000 and 48000 <= len(samples) < 51000
    if form in ("mp3", "opus"):
        assert samples[4000:44000].std() == pytest.approx(9000 / 2**0.5, rel=0.2)
    else:
        assert samples.tobytes() == second * 2


@pytest.mark.slow
def test_sound_that_is_held_counts_against_the_gateway_s_memory(scripted_gateway, scripted):
    connection = scripted_gateway.send(SPEECH, {"input": "One.", "response_format": "flac"})
    scripted.expect("speak")
    for _ in range(28):
        scripted.event("sound", samples=bytes(8 << 20))
    status, answer = answer_of(connection)
    assert status == 413 and "224 MiB" in answer["error"]["message"]


@pytest.mark.slow
def test_a_player_may_take_minutes_over_what_the_socket_holds(scripted_gateway, scripted):
    sound = bytes(12 << 20)
    connection = scripted_gateway.send(SPEECH, {"input": "One.", "response_format": "pcm"})
    speak(scripted, sound)
    time.sleep(130)  # other connections close after 120 s
    assert connection.getresponse().read() == sound


def test_the_gateway_streams_and_a_client_that_leaves_cancels(scripted_gateway, scripted):
    connection = scripted_gateway.send(
        SPEECH, {"input": "One. Two. " * 10_000, "voice": "onyx", "response_format": "pcm"}
    )
    assert "voice" not in speak(scripted)
    response = connection.getresponse()
    assert response.read(len(SOUND)) == SOUND
    scripted.expect("speak")
    response.close()
    connection.close()
    assert scripted.peer.recv(1) == b""


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "input"),
        ({"input": " "}, "input"),
        ({"input": "Hello. 你好世界。"}, "input"),
        ({"input": "a", "response_format": "aac"}, "response_format"),
        ({"input": "a", "stream_format": "sse"}, "stream_format"),
        ({"input": "a", "voice": 3}, "voice"),
    ],
)
def test_the_gateway_refuses_before_any_sound(scripted_gateway, scripted, body, field):
    connection = scripted_gateway.send(SPEECH, body)
    scripted.greet()
    status, answer = answer_of(connection)
    assert (status, answer["error"]["param"]) == (400, field)


def test_a_daemon_without_speech_says_how_to_get_it(daemon, start_daemon):
    for arguments in (["speak", "Hello"], ["--speak", "Hello"]):
        command = [BUILD / "dgemma", *arguments]
        result = subprocess.run(command, env=daemon.environment, capture_output=True, text=True, input="")
        assert (result.returncode, result.stdout) == (1, "") and "dgemma pull speech" in result.stderr
    with pytest.raises(RemoteError, match="not Kokoro"):
        start_daemon("--speech", TINY_MODEL).connect().call("speak", phonemes="a")
