"""Training batches of one fixed shape, made in worker processes.

Each row has a text, which holds several whole conversations for the encoder, and a sheet, which holds
canvases over their replies for the decoder. Masks keep the conversations apart, so little is padding.
"""

import itertools
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from ..cases import Case
from ..quant import Array
from ..vocabulary import CUTS, PAD, Vocabulary
from . import prompts
from .tasks import TASKS, draw

Batch = dict[str, Array]

TEXT_LENGTH, SHEET_LENGTH = 384, 160
WIDTHS = [32, 32, 32, 32, 16, 8]
NARROW_WIDTHS = [32, 16, 16, 8, 8, 4]  # for a reply that is only a label
IGNORED = -100
MISFITS_TO_CLOSE = 8
MOST_LOG_REPEATS, MOST_SKIPPED_POSITIONS = 6.0, 20000


@dataclass
class Example:
    task: int
    tokens: list[int]  # the prompt, then the reply
    positions: list[int]
    log_repeats: list[float]
    reply_start: int
    canvases: list[tuple[int, int]]  # first token and width
    hints: dict[int, int]  # for some tokens, by index, what the middle layer should already hold there


def reply_tokens(vocabulary: Vocabulary, case: Case) -> list[int]:
    thought, answer, end = prompts.reply_parts(case)
    tokens = vocabulary.encode(answer)
    if case.task == "uppercase":
        # No merge leads to the twins in capitals, so they are looked up piece by piece.
        source = vocabulary.encode(case.request["messages"][-1]["content"][-len(answer) :])
        twins = [vocabulary.ids.get(vocabulary.tokens[token].upper()) for token in source]
        tokens = tokens if None in twins else list(filter(None, twins))
    return vocabulary.encode(thought) + tokens + vocabulary.encode(end)


def _filler_lines(case: Case) -> set[str]:
    if case.task == "fill":
        lines = case.request["before"].split("\n")[:-1] + case.request["after"].split("\n")[1:]
    else:
        lines = case.request["messages"][-1]["content"].split("\n")[1:] if case.task == "other" else []
    return {*lines, "\n"} if lines else set()


def _pick_hints(vocabulary: Vocabulary, case: Case, prompt: list[int]) -> dict[int, int]:
    """From the label alone, training settles for a guess by position. These teach the halves of the lookup:
    each choice knows its label, and the reply knows the right choice."""
    hints = dict.fromkeys([len(prompt) - 1, len(prompt)], vocabulary.encode(case.text or "")[0])
    for label, choice in zip(prompts.PICK_LABELS, case.request["choices"], strict=False):
        line = vocabulary.encode(f"\n{label}. {choice}")
        start = next(at for at in range(len(prompt)) if prompt[at : at + len(line)] == line)
        hints[start + len(line) - 1] = vocabulary.ids[label]
    return hints


def make_example(vocabulary: Vocabulary, case: Case, rng: Random, stretch: bool) -> Example:
    """With `stretch`, a few lines of filler stand in for thousands: global layers see each of their
    tokens as if it were repeated, and positions jump."""
    filler = _filler_lines(case) if stretch else set()
    chat, repeats = prompts.as_chat(case), rng.uniform(0, MOST_LOG_REPEATS)
    example, position = Example(list(TASKS).index(case.task), [], [], [], 0, [], {}), 0

    def append(tokens: list[int], log_repeats: float) -> None:
        nonlocal position
        example.tokens += tokens
        example.positions += range(position, position + len(tokens))
        example.log_repeats += [log_repeats] * len(tokens)
        position += len(tokens)

    for piece in filter(None, CUTS.split(prompts.prompt_text(chat.request))):
        if piece in filler and piece != "\n" and rng.random() < 0.15:
            position += rng.randrange(MOST_SKIPPED_POSITIONS)
        append(vocabulary.encode(piece), repeats if piece in filler else 0.0)
    example.reply_start = len(example.tokens)
    if case.task == "pick":
        example.hints = _pick_hints(vocabulary, case, example.tokens)
    reply = reply_tokens(vocabulary, chat)
    append(reply, 0.0)
    for _ in range(1 + (len(reply) > max(WIDTHS))):
        width = rng.choice(NARROW_WIDTHS if case.task == "pick" else WIDTHS)
        start = rng.randrange(0, len(reply), width if rng.random() < 0.9 else 1)
        example.canvases.append((example.reply_start + start, width))
    return example


class Packer:
    def __init__(self, rows: int) -> None:
        def text(value: float) -> Array:
            return np.full((rows, TEXT_LENGTH), value)

        def sheet(value: int) -> Array:
            return np.full((rows, SHEET_LENGTH), value)

        self.used = [(0, 0)] * rows
        self.batch = {
            "tokens": text(PAD),
            "positions": text(0),
            "owner": text(-1),  # the conversation
            "log_repeats": text(0.0).astype(np.float32),
            "next_token": text(IGNORED),
            "hint": text(IGNORED),
            "clean": sheet(IGNORED),
            "canvas_hint": sheet(IGNORED),
            "canvas_positions": sheet(0),
            "canvas_start": sheet(0),  # the position of the canvas's first token
            "canvas_owner": sheet(-2),
            "canvas": sheet(SHEET_LENGTH - 1),  # the column of the canvas's first token
            "task": sheet(len(TASKS)),
        }

    def add(self, example: Example) -> bool:
        """Puts the example in the first row with room."""
        length, widths = len(example.tokens), sum(width for _, width in example.canvases)
        for row, (at, column) in enumerate(self.used):
            if at + length <= TEXT_LENGTH and column + widths <= SHEET_LENGTH:
                self._place(example, row, at, column)
                self.used[row] = at + length, column + widths
                return True
        return False

    def _place(self, example: Example, row: int, at: int, column: int) -> None:
        def put(name: str, start: int, values: Sequence[float]) -> None:
            self.batch[name][row, start : start + len(values)] = values

        put("tokens", at, example.tokens)
        put("positions", at, example.positions)
        put("log_repeats", at, example.log_repeats)
        put("next_token", at + example.reply_start - 1, example.tokens[example.reply_start :])
        put("hint", at, [example.hints.get(index, IGNORED) for index in range(example.reply_start)])
        self.batch["owner"][row, at : at + len(example.tokens)] = at
        for first, width in example.canvases:
            start = example.positions[first]
            put("clean", column, (example.tokens[first:] + [PAD] * width)[:width])
            put("canvas_hint", column, [example.hints.get(first, IGNORED)])
            put("canvas_positions", column, range(start, start + width))
            constants = {"canvas_start": start, "canvas_owner": at, "canvas": column, "task": example.task}
            for name, value in constants.items():
                self.batch[name][row, column : column + width] = value
            column += width


def add_noise(batch: Batch, vocabulary_size: int, rng: Any) -> Batch:
    """Draws the inputs of two consecutive steps. The step itself uses no random numbers."""
    shape, clean = batch["clean"].shape, batch["clean"].clip(min=0)

    def per_canvas() -> Array:
        return np.take_along_axis(rng.random(shape, np.float32), batch["canvas"], axis=1)

    def noise() -> Array:
        return rng.integers(vocabulary_size, size=shape)

    first_kept, second_kept = 2.5 * per_canvas() - 1.5, rng.random(shape) < 1.3 * per_canvas()
    return batch | {
        "from_noise": first_kept <= 0,
        "first_input": np.where(rng.random(shape) < first_kept, clean, noise()),
        "second_input": np.where(second_kept, clean, noise()),
        # Here the second step gets the first one's guess, right or wrong, as it does when sampling.
        "own_guess": second_kept & (per_canvas() < 0.6),
        "temperature": 0.4 + 0.5 * per_canvas(),
    }


def make_batch(vocabulary: Vocabulary, rows: int, shares: Sequence[float], rng: Random) -> Batch:
    packer, misfits = Packer(rows), 0
    names, bounds = list(TASKS), list(itertools.accumulate(shares))
    while misfits < MISFITS_TO_CLOSE:
        case = draw(rng.choices(names, cum_weights=bounds)[0], rng)
        misfits += not packer.add(make_example(vocabulary, case, rng, stretch=rng.random() < 0.5))
    return add_noise(packer.batch, len(vocabulary.tokens), np.random.default_rng(rng.getrandbits(64)))


def _work(vocabulary: Vocabulary, rows: int, shares: Any, queue: Any, seed: str) -> None:
    rng = Random(seed)
    while True:
        queue.put(make_batch(vocabulary, rows, shares[:], rng))


@contextmanager
def workers(vocabulary: Vocabulary, rows: int, shares: list[float], seed: int) -> Iterator[tuple[Any, Any]]:
    """A queue of batches, and the tasks' shares, which the caller may change. Enter before CUDA starts."""
    context = multiprocessing.get_context("fork")
    queue, live_shares = context.Queue(32), context.Array("d", shares, lock=False)
    processes = [
        context.Process(
            target=_work,
            args=(vocabulary, rows, live_shares, queue, f"training {seed} {number}"),
            daemon=True,
        )
        for number in range(max(1, min(len(os.sched_getaffinity(0)), 16) - 2))
    ]
    for process in processes:
        process.start()
    try:
        yield queue, live_shares
    finally:
        for process in processes:
            process.terminate()
