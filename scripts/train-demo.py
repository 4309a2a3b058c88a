#!/usr/bin/env python3
"""Trains the demo model on generated tasks, then scores the exported file with transformers' `generate`.

Writes demo.gguf and demo-scores.json. Needs numpy, torch and transformers, and a GPU to learn anything.
"""

import argparse
import json
import time
from pathlib import Path

from dgtools import gguf
from dgtools.demo import batches, tokenizer
from dgtools.demo.tasks import TASKS
from dgtools.vocabulary import Vocabulary


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the results go")
    parser.add_argument(
        "--seconds", type=float, default=240, help="for the whole run; 0 only scores --resume"
    )
    parser.add_argument("--scoring-seconds", type=float, default=15, help="the part kept for scoring")
    parser.add_argument("--resume", type=Path, metavar="GGUF", help="start from this earlier result")
    parser.add_argument("--rate", type=float, default=3e-3, help="the peak learning rate")
    parser.add_argument(
        "--rows", type=int, default=32, help="of a batch; a row holds about five conversations"
    )
    parser.add_argument("--cases", type=int, default=500, help="the most to score for each task")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the training data")
    options = parser.parse_args()
    if not options.seconds and not options.resume:
        parser.error("--seconds 0 needs --resume")
    return options


def train(options: argparse.Namespace, path: Path, end: float) -> None:
    resume = options.resume
    vocabulary = Vocabulary.from_metadata(gguf.read(resume)[0]) if resume else tokenizer.build()
    with batches.workers(vocabulary, options.rows, [1 / len(TASKS)] * len(TASKS), options.seed) as feed:
        # Imported after the fork: the workers start at once and inherit none of torch's threads.
        from dgtools import oracle
        from dgtools.demo import training

        model = training.new_model(training.shape_for(vocabulary), oracle.best_device(), resume, options.seed)
        training.train(model, vocabulary, feed, options.rate, end, path)


def score(options: argparse.Namespace, path: Path, end: float) -> None:
    from dgtools import oracle
    from dgtools.demo import scoring

    scores = scoring.score(path, oracle.best_device(), options.cases, seed=0, end=end)
    (options.folder / "demo-scores.json").write_text(json.dumps(scores, indent=1) + "\n")
    for task, total in scores.items():
        right, cases = total["right"], total["cases"]
        print(f"{task:10} {right:4} of {cases}  {right / cases:6.1%}  {total['steps'] / cases:.1f} steps")


def main() -> None:
    start, options = time.monotonic(), parse_options()
    options.folder.mkdir(parents=True, exist_ok=True)
    if not options.seconds:
        score(options, options.resume, float("inf"))
        return
    path, end = options.folder / "demo.gguf", start + options.seconds
    train(options, path, end - options.scoring_seconds)
    score(options, path, end)
    print(f"{path}: {path.stat().st_size:,} bytes, {time.monotonic() - start:.0f} s in all")


if __name__ == "__main__":
    main()
