#!/usr/bin/env python3
"""Times the fast CPU back end on one file, for each number of threads.

A diffusion model's step is set beside the processor's arithmetic ceilings, and a left-to-right model's rates
beside llama.cpp's. Needs `make -C BUILD measure-cpu`.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from dgtools import gguf
from dgtools.shape import DIFFUSION, Shape

STEP_PROMPT = 512  # tokens before the canvas, in the daemon's benchmark


def run_json(*command: object) -> tuple[Any, int]:
    """Returns what a program printed, and the most bytes that it had resident."""
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise OSError(f"{command[0]} ended with status {child.returncode}")
    return json.loads(output), usage.ru_maxrss * 1024


def step_operations(shape: Shape) -> int:
    """Two for each multiply-add of the weights and of attention. The self-conditioning sum is left out."""
    products = 0
    for slot in shape.slots():
        if len(slot.dims) > 1:
            products += math.prod(slot.dims[:2]) * (shape.experts_used if len(slot.dims) == 3 else 1)
    for sliding in shape.sliding:
        keys = shape.canvas + (min(STEP_PROMPT, shape.window - 1) if sliding else STEP_PROMPT)
        products += 2 * shape.heads * (shape.sliding_head if sliding else shape.global_head) * keys
    return 2 * products * shape.canvas


def show(name: str, value: str) -> None:
    print(f"{name:<28} {value}", flush=True)


def bench(options: argparse.Namespace, threads: int, rows: str) -> Any:
    figures, resident = run_json(
        options.build / "dgemmad", "--bench", "--json", "--device", "cpu", "--threads", threads,
        "--model", options.model, "--rows", rows, *(["--kernels"] if options.kernels else []),
    )  # fmt: skip
    show("device", f"{figures['device']}, {figures['tier']}")
    show("most resident", f"{resident / 1e9:.2f} GB; the file has {options.model.stat().st_size / 1e9:.2f}")
    for row in rows.split(","):
        if stages := figures.get(f"kernels_{row}"):
            show(f"{row} by stage, ms", ", ".join(f"{stage['name']} {stage['ms']:.1f}" for stage in stages))
    return figures


def time_step(options: argparse.Namespace, threads: int, shape: Shape) -> None:
    ceilings, _ = run_json(options.build / "measure-cpu", "ceiling", "auto", threads)
    step_ms, operations = bench(options, threads, "step")["step_ms"], step_operations(shape)
    rate = operations / step_ms / 1e6
    show("step", f"{step_ms:.0f} ms for {operations / 1e12:.2f} T operations: {rate:.0f} G/s")
    for kind in "quantised", "float":
        ceiling = ceilings[f"{kind}_gops"]
        show(
            f"ceiling of {ceilings[f'{kind}_instruction']}", f"{ceiling:.0f} G/s; {rate / ceiling:.0%} of it"
        )


def time_tokens(options: argparse.Namespace, threads: int) -> None:
    ours = bench(options, threads, "prefill,decode")
    prompt, reply = int(ours["prefill_tokens"]), int(ours["decode_tokens"])
    show("", f"tok/s in prefill of {prompt} tokens, and in decoding {reply}")
    show("dgemma", f"{ours['prefill_tok_s']:.1f}, {ours['decode_tok_s']:.2f}")
    for program in options.llama_bench:
        (prefill, decode), _ = run_json(
            program, "-m", options.model, "-t", threads, "-ngl", 0, "-p", prompt, "-n", reply,
            "-r", 1, "-o", "json",
        )  # fmt: skip
        rates = f"{prefill['avg_ts']:.1f}, {decode['avg_ts']:.2f}"
        show(f"llama.cpp {prefill['build_commit']}", f"{rates} ({program})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, such as scripts/random-model.py writes")
    parser.add_argument("--threads", type=int, nargs="+", required=True, metavar="N")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder (default: build)")
    parser.add_argument("--llama-bench", type=Path, nargs="+", default=[], metavar="PROGRAM")
    parser.add_argument("--kernels", action="store_true", help="break the times down by stage")
    options = parser.parse_args()
    try:
        shape = Shape.from_metadata(gguf.read(options.model)[0])
        for threads in options.threads:
            show("load average", f"{os.getloadavg()[0]:.2f}")
            if shape.architecture == DIFFUSION:
                time_step(options, threads, shape)
            else:
                time_tokens(options, threads)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
