#!/usr/bin/env python3
"""Times images. Needs numpy and msgpack.

tower: the tower alone, by `make measure-tower`. On a GPU, transformers then runs it in BF16, and gives both
       results' distance from its own in f32. That needs torch and transformers.
draft: from the start of `dgemma --image` with a new 1080p PNG to its first draft, on a running daemon.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from dgtools import client, gguf, screenshot, tower
from dgtools.quant import Array

GRIDS = {70: (10, 7), 280: (20, 14), 1120: (40, 28)}
CELL = tower.PATCH * tower.POOL
RUNS = 5


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["tower", "draft"])
    parser.add_argument("--build", type=Path, default=Path("build"), help="has the programs (%(default)s)")
    parser.add_argument("--tower", type=Path, help="an mmproj file, as from random-tower.py")
    parser.add_argument(
        "--device", choices=["gpu", "offloaded", "cpu"], default="gpu", help="for the tower (%(default)s)"
    )
    parser.add_argument("--tokens", type=int, nargs="+", choices=GRIDS, default=[280], help="for an image")
    options = parser.parse_args()
    if options.what == "tower" and not options.tower:
        parser.error("tower needs --tower")
    return options


def beside_transformers(path: Path, results: list[tuple[Array, Array]]) -> None:
    import torch

    from dgtools import oracle, tower_oracle

    def run(pixels: Array) -> tuple[float, Array]:
        start = time.perf_counter()
        soft = model(torch.tensor(pixels).to(device)).cpu()
        return 1000 * (time.perf_counter() - start), soft.float().numpy()

    device = oracle.best_device()
    with torch.device(device):
        model = tower_oracle.Tower(tower.TowerShape.of(*gguf.read(path)))
    model.read(path)
    exact = [run(pixels)[1] for pixels, _ in results]
    model.bfloat16()
    for (pixels, ours), expected in zip(results, exact, strict=True):
        theirs = run(pixels)[1]
        ms = statistics.median(run(pixels)[0] for _ in range(RUNS))
        own, other = (np.linalg.norm(x - expected) / np.linalg.norm(expected) for x in (ours, theirs))
        print(f"{len(ours):5} tokens {ms:9.2f} ms in transformers; rel_rms {other:.1e}, and ours {own:.1e}")


def time_tower(options: argparse.Namespace, folder: Path) -> None:
    results = []
    for tokens in options.tokens:
        columns, rows = GRIDS[tokens]
        pixels = screenshot.pixels(columns * CELL, rows * CELL, seed=0)
        command = [options.build / "measure-tower", options.device, options.tower, str(columns), str(rows)]
        figures = json.loads(subprocess.check_output([*command, folder / "soft"], input=pixels.tobytes()))
        other = f"{figures['new_size_ms']:.2f} after another size"
        print(f"{tokens:5} tokens {figures['ms']:9.2f} ms on {figures['device']}; {other}", flush=True)
        results.append((pixels, np.fromfile(folder / "soft", np.float32).reshape(tokens, -1)))
    if options.device == "gpu":
        beside_transformers(options.tower, results)


def first_draft_ms(command: list[str | Path]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            if json.loads(line).get("type") == "draft":
                ms = 1000 * (time.perf_counter() - start)
                process.terminate()
                return ms
    raise ValueError("dgemma printed no draft")


def time_drafts(options: argparse.Namespace, folder: Path) -> None:
    for tokens in options.tokens:
        file, times = folder / "screenshot.png", []
        flags = ["--events", "--drafts", "--image-tokens", str(tokens), "--image"]
        for _ in range(1 + RUNS):  # never the same, so that a second run finds nothing cached
            file.write_bytes(screenshot.png(screenshot.pixels(1920, 1080, time.time_ns())))
            times.append(first_draft_ms([options.build / "dgemma", *flags, file, "What is this?"]))
        size = f"a PNG of {file.stat().st_size // 1000} kB"
        print(
            f"{tokens:5} tokens {statistics.median(times[1:]):9.1f} ms for {size}; at first {times[0]:.0f} ms"
        )


def main() -> bool:
    options = parse_options()
    options.build = options.build.absolute()
    with tempfile.TemporaryDirectory() as folder:
        (time_tower if options.what == "tower" else time_drafts)(options, Path(folder))
    return True


if __name__ == "__main__":
    client.run_command(main)
