"""The work that step times are quoted for."""

from random import Random

PROMPT_TOKENS, FORCED_STEPS = 512, 16


def random_ids(count: int, vocabulary: int, rng: Random) -> list[int]:
    return [rng.randrange(vocabulary) for _ in range(count)]
