#!/usr/bin/env python3
"""Times a paragraph from its text to its sound, through `dgemma speak` and through the gateway.

With --onnx it compares instead the processor time that dgemmad and onnxruntime take for the same phonemes.
"""

import argparse
import http.client
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from io import BufferedIOBase
from pathlib import Path

from dgtools.client import Client, connect_once_listening, run_command

ROOT = Path(__file__).resolve().parents[1]
RATE, WAV_HEADER, KEY = 24000, 44, "a-key-for-the-benchmark"
SENTENCES = [
    "ðə kˈɛTᵊl hæd ʤˈʌst bɪɡˈʌn tə wˈɪsᵊl wɛn ðə fˈOn ɹˈæŋ.",
    "plˈiz lˈiv jʊɹ wˈɛt bˈuts bI ðə bˈæk dˈɔɹ.",
]
PARAGRAPH = """The ferry was already late when the fog came down over the eastern end of the bay.
Nobody on the upper deck could see the harbour wall, although it lay less than a mile ahead.
The captain slowed the engines, and asked two of the crew to stand in the bow and listen.
For a long while they heard nothing but the water.
Then a bell began to ring somewhere to the left, far closer than anyone had expected it to be.
An old fisherman, who had made the crossing every week for forty years, said that it was the chapel.
If that was so, the tide had carried them well past the entrance and towards the rocks.
The captain believed him, turned the ship about, and crept back along the shore.
It was nearly midnight when the green lamp at the end of the pier rose out of the mist.
The passengers cheered, gathered their bags, and hurried off to find that the last bus had waited for them.
Next morning the fisherman learned that the chapel had sold its bell in the spring."""

Speaker = Callable[[], AbstractContextManager[BufferedIOBase]]


@contextmanager
def running(*command: Path | str, stderr: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, stderr=stderr) as process:
        try:
            yield process
        finally:
            process.terminate()


def time_way(name: str, speaker: Speaker, rounds: int) -> None:
    """Prints the medians. The first round loads the network, and does not count."""
    firsts, speeds = [], []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        with speaker() as sound:
            sound.read(WAV_HEADER + 2)
            firsts.append(1000 * (time.perf_counter() - start))
            seconds = len(sound.read()) / 2 / RATE
        speeds.append(seconds / (time.perf_counter() - start))
    print(
        f"{name}: {seconds:.1f} s of sound at {statistics.median(speeds[1:]):.1f} times real time; "
        f"the first after {statistics.median(firsts[1:]):.0f} ms ({firsts[0]:.0f} in the first round)",
        flush=True,
    )


def time_clients(options: argparse.Namespace) -> None:
    text = options.text.read_text() if options.text else PARAGRAPH

    @contextmanager
    def command() -> Iterator[BufferedIOBase]:
        with subprocess.Popen([options.build / "dgemma", "speak", text], stdout=subprocess.PIPE) as process:
            assert isinstance(process.stdout, BufferedIOBase)
            yield process.stdout
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, "dgemma speak")

    @contextmanager
    def gateway() -> Iterator[BufferedIOBase]:
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            body = json.dumps({"input": text, "response_format": "wav"})
            connection.request("POST", "/v1/audio/speech", body, headers)
            response = connection.getresponse()
            if response.status != http.HTTPStatus.OK:
                raise ValueError(response.read().decode())
            yield response

    time_way("dgemma speak", command, options.rounds)
    with running(options.build / "dgemma", "http", "--listen=127.0.0.1:0", stderr=subprocess.PIPE) as process:
        listening = re.search(rb"127.0.0.1:(\d+)", process.stderr.readline() if process.stderr else b"")
        if not listening:
            raise ValueError("the gateway did not start")
        port = int(listening[1])
        time_way("/v1/audio/speech", gateway, options.rounds)


def processor_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def compare(client: Client, daemon: int, options: argparse.Namespace) -> None:
    from dgtools.speech_oracle import Oracle

    oracle = Oracle(options.onnx, options.threads)
    client.call("speak", {"phonemes": "a"})
    oracle.speak("a")
    for _ in range(options.rounds):
        ours = theirs = seconds = 0.0
        for phonemes in SENTENCES:
            ours -= processor_seconds(daemon)
            client.call("speak", {"phonemes": phonemes})
            ours += processor_seconds(daemon)
            theirs -= time.process_time()
            seconds += len(oracle.speak(phonemes)["wave"]) / RATE
            theirs += time.process_time()
        print(f"a second of sound: {ours / seconds:.3f} s; onnxruntime {theirs / seconds:.3f} s")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="what `dgemma convert` made of Kokoro")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder of the programs")
    parser.add_argument("--device", choices=["vulkan", "cpu"], help="default: with --onnx the CPU")
    parser.add_argument("--text", type=Path, metavar="FILE", help="another paragraph")
    parser.add_argument("--onnx", type=Path, metavar="FOLDER", help="laid out as Kokoro's repository is")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    options.build = options.build.absolute()
    with tempfile.TemporaryDirectory(prefix="dgemma-") as folder:
        path = Path(folder, "socket")
        os.environ.update(DGEMMA_SOCKET=str(path), DGEMMA_API_KEY=KEY)
        flags = {"model": ROOT / "model/demo.gguf", "speech": options.file, "socket": path, "context": 512}
        flags |= {
            "device": options.device or ("cpu" if options.onnx else "vulkan"),
            "threads": options.threads,
        }
        with (
            running(
                options.build / "dgemmad", *(f"--{name}={value}" for name, value in flags.items())
            ) as daemon,
            closing(connect_once_listening(path, daemon)) as client,
        ):
            if options.onnx:
                compare(client, daemon.pid, options)
            else:
                time_clients(options)
    return True


if __name__ == "__main__":
    run_command(main)
