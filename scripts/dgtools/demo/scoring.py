"""Scores a demo GGUF with transformers' own `generate`, on the cases that scripts/evaluate.py draws."""

import time
from pathlib import Path

import torch

from .. import gguf, oracle
from ..cases import Case, Map
from ..vocabulary import END_IDS, PAD, Vocabulary
from . import prompts
from .batches import reply_tokens
from .tasks import TASKS, fresh_cases

BATCH = 100
FAILURES_KEPT = 5


def _generate(model: oracle.Model, vocabulary: Vocabulary, cases: list[Case]) -> list[tuple[str, float]]:
    """Each reply up to and with its end token, and the steps that it took."""
    encoded = [vocabulary.encode(prompts.prompt_text(case.request)) for case in cases]
    longest = max(map(len, encoded))
    ids = torch.tensor([[PAD] * (longest - len(row)) + row for row in encoded], device=model.device)
    output = model.generate(
        input_ids=ids,
        attention_mask=ids != PAD,
        max_new_tokens=max(len(reply_tokens(vocabulary, case)) for case in cases),
        eos_token_id=END_IDS,
        pad_token_id=PAD,
        return_dict_in_generate=True,
    )
    replies = []
    for row, rate in zip(
        output.sequences[:, longest:].tolist(), output.tokens_per_forward.tolist(), strict=True
    ):
        end = next((at + 1 for at, token in enumerate(row) if token in END_IDS), len(row))
        replies.append((vocabulary.decode(row[:end]), (len(row) - row.count(PAD)) / rate if rate else 0.0))
    return replies


def score(path: Path, device: str, number: int, seed: int, end: float) -> dict[str, Map]:
    """Takes the tasks in turns of one batch each, and starts no further turn that would pass `end`."""
    model = oracle.load(path, device, torch.float32, "sdpa")  # with eager attention, a padded batch raises
    vocabulary = Vocabulary.from_metadata(gguf.read(path)[0])
    cases = {task: [prompts.as_chat(case) for case in fresh_cases(task, number, seed)] for task in TASKS}
    scores: dict[str, Map] = {task: {"cases": 0, "right": 0, "steps": 0, "failures": []} for task in TASKS}
    for first in range(0, number, BATCH):
        began = time.monotonic()
        for task, total in scores.items():
            batch = cases[task][first : first + BATCH]
            for case, (reply, steps) in zip(batch, _generate(model, vocabulary, batch), strict=True):
                wanted = "".join(prompts.reply_parts(case))
                total["cases"] += 1
                total["right"] += reply == wanted
                total["steps"] += round(steps)
                if reply != wanted and len(total["failures"]) < FAILURES_KEPT:
                    total["failures"].append(
                        {"prompt": prompts.prompt_text(case.request), "wanted": wanted, "got": reply}
                    )
        if 2 * time.monotonic() - began > end:
            break
    return scores
