#!/usr/bin/env python3
"""Times `draw` with a full-size Janus-Pro-1B of random weights, and transformers on the same GPU.

transformers, and a daemon on the CPU, write only the first tokens of a picture; the time of all is reckoned
from theirs.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dgtools import client, janus

SHAPE = janus.Shape()
CELLS, SAMPLE, PROMPT_TOKENS = SHAPE.side**2, 32, 32
REQUEST = {"prompt": "a red boat on a lake at", "seed": 1}  # with its frame, PROMPT_TOKENS characters
GRID = {
    "grid": [[(7 * row + column) % SHAPE.codes for column in range(SHAPE.side)] for row in range(SHAPE.side)]
}


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def daemon(options: argparse.Namespace, file: Path, device: str) -> Iterator[client.Client]:
    path = file.with_name(f"{device}.socket")
    flags = {"model": options.model, "pictures": file, "socket": path, "device": device, "context": 512}
    command = [options.dgemmad.absolute(), *(f"--{name}={value}" for name, value in flags.items())]
    with subprocess.Popen(command) as process:
        try:
            yield client.connect_once_listening(path, process)
        finally:
            process.terminate()


def token_seconds(connection: client.Client, count: int) -> float:
    """The time of one step, from a drawing that is cancelled after SAMPLE of them."""
    request, marks = connection.send("draw", REQUEST | {"count": count, "stream": True}), []

    def mark(event: dict[str, Any]) -> None:
        if event.get("stage") == "generating" and event["done"] > count:
            marks.append((event["done"] // count, time.perf_counter()))
            if marks[-1][0] - marks[0][0] >= SAMPLE and connection.last_id == request:
                connection.send("cancel", {"id": request})

    for _ in range(2):
        if error := connection.response(mark)[1]:
            raise client.DaemonError(error["message"])
    return float((marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0]))


def warm_transformers() -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Functions that write SAMPLE tokens, and decode a grid."""
    import torch
    import transformers

    from dgtools import janus_oracle

    torch.backends.cuda.enable_cudnn_sdp(False)  # it would plan anew for each length of the cache
    with torch.device("cuda"):
        model = janus_oracle.build(SHAPE, torch.bfloat16)
        ids, grid = torch.arange(PROMPT_TOKENS)[None], torch.tensor(GRID["grid"]).reshape(1, -1)
    model.model.vision_model.config.num_image_tokens = SAMPLE
    model.generation_config.update(bos_token_id=0, pad_token_id=99, do_sample=True, guidance_scale=5)
    model.generation_config.generation_kwargs = {"boi_token_id": PROMPT_TOKENS - 1}

    def write() -> Any:
        cache, mask = transformers.DynamicCache(), torch.ones_like(ids)
        return model.generate(ids, mask, generation_mode="image", past_key_values=cache).cpu()

    def decode() -> Any:
        with torch.no_grad():
            return model.decode_image_tokens(grid).cpu()

    write()
    decode()
    return write, decode


def say(what: str, value: float, unit: str = "s") -> float:
    print(f"{what:44}{value:9.3f} {unit}", flush=True)
    return value


def time_gpu(connection: client.Client, warming: Any) -> None:
    for count in 1, 4:
        token_seconds(connection, count)  # loads, and compiles the shaders
    connection.call("draw", GRID)
    peers = warming.result() if warming else None

    def median(request: dict[str, Any]) -> float:
        return statistics.median(seconds(lambda: connection.call("draw", request)) for _ in range(3))

    one = say("one picture", median(REQUEST))
    say("four pictures", median(REQUEST | {"count": 4}))
    say("the decoder", 1000 * median(GRID), "ms")
    if peers:
        token = say("transformers, a token", 1000 * seconds(peers[0]) / SAMPLE, "ms")
        decoder = say("transformers, the decoder", 1000 * seconds(peers[1]), "ms")
        say("transformers, one picture, reckoned", (token * CELLS + decoder) / 1000)
        say("which is slower by", (token * CELLS + decoder) / 1000 / one, "times")


def time_cpu(connection: client.Client) -> None:
    token = say("CPU, a token", 1000 * token_seconds(connection, 1), "ms")
    decoder = say("CPU, the decoder", seconds(lambda: connection.call("draw", GRID)))
    say("CPU, one picture, reckoned", token * CELLS / 1000 + decoder)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dgemmad", type=Path)
    parser.add_argument("--model", type=Path, default=Path(__file__).parents[1] / "model/demo.gguf")
    parser.add_argument("--quant", choices=["F16", "Q8_0"], default="F16")
    parser.add_argument("--skip", choices=["gpu", "transformers", "cpu"], action="append", default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="dgemma-") as folder, ThreadPoolExecutor() as pool:
        warming = None if {"gpu", "transformers"} & set(options.skip) else pool.submit(warm_transformers)
        file = Path(folder, "janus.gguf")
        janus.write_random(file, SHAPE, options.quant)
        if "gpu" not in options.skip:
            with daemon(options, file, "vulkan") as connection:
                time_gpu(connection, warming)
        if "cpu" not in options.skip:
            with daemon(options, file, "cpu") as connection:
                time_cpu(connection)
    return True


if __name__ == "__main__":
    client.run_command(main)
