#!/usr/bin/env python3
"""Writes a GGUF with the shapes of the 26B-A4B models and random weights. Needs only numpy.

Its numbers are as lopsided as a trained model's. Its text is noise, of which it is soon sure, so a benchmark
must force the number of steps.
"""

import argparse
import sys
from pathlib import Path

from dgtools import full_size, gguf, lopsided
from dgtools.shape import DIFFUSION, GEMMA4, Shape


def main() -> None:
    most = len(Shape.sliding)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "--layers", type=int, choices=range(2, most + 1), metavar="N", default=most, help="to keep"
    )
    parser.add_argument("--mix", choices=full_size.MIXES, default="Q4_K_M", help="as in the published files")
    parser.add_argument(
        "--routing",
        choices=lopsided.ROUTING_SKEWS,
        default="realistic",
        help="a canvas touches all experts; or about 75 of 128; or also sends every token to one; "
        "or favours other experts after each prompt",
    )
    parser.add_argument("--architecture", choices=[DIFFUSION, GEMMA4], default=DIFFUSION, help="of the model")
    parser.add_argument("--vocabulary", type=Path, metavar="GGUF", help="take the tokenizer from this file")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same file")
    options = parser.parse_args()
    shape = full_size.shape_with(options.architecture, options.layers)
    try:
        keys = gguf.read(options.vocabulary)[0] if options.vocabulary else {}
        tokenizer = {name: value for name, value in keys.items() if name.startswith("tokenizer.")}
        if options.vocabulary and len(tokenizer.get("tokenizer.ggml.tokens", ())) != shape.vocabulary:
            raise ValueError(f"{options.vocabulary} has no vocabulary of {shape.vocabulary} tokens")
        model = lopsided.Lopsided(shape, routing=options.routing, seed=options.seed)
        print(full_size.write(options.file, model, options.mix, tokenizer))
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: cannot write {options.file}: {error}")


if __name__ == "__main__":
    main()
