"""Gemma 4's tokenizer scheme (BPE on characters, with byte fallback), and small vocabularies in it."""

import functools
import heapq
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

SPACE = "▁"
ORDINARY, CONTROL, USER_DEFINED, BYTE = 1, 3, 4, 6
FIRST_BYTE = 238
# These keep their ids in the real vocabulary. The media tokens come last.
SPECIAL_IDS = {
    "<pad>": 0, "<eos>": 1, "<bos>": 2, "<unk>": 3, "<mask>": 4,
    "<|tool>": 46, "<tool|>": 47, "<|tool_call>": 48, "<tool_call|>": 49,
    "<|tool_response>": 50, "<tool_response|>": 51, '<|"|>': 52,
    "<|think|>": 98, "<|channel>": 100, "<channel|>": 101, "<|turn>": 105, "<turn|>": 106,
}  # fmt: skip
MEDIA = ["<|image>", "<|audio>", "<|image|>", "<|audio|>", "<image|>", "<audio|>", "<|video|>"]
USER_DEFINED_IDS = {48, 49, 50, 51, 52, 100, 101}
PAD = SPECIAL_IDS["<pad>"]
END_IDS = [SPECIAL_IDS[text] for text in ("<eos>", "<turn|>", "<|tool_response>")]
ALPHABET = ["\n", "\t", SPACE, *map(chr, range(33, 127))]

# No token mixes a newline with anything else, so lines can be encoded, and remembered, apart.
CUTS = re.compile("(" + "|".join([*map(re.escape, [*SPECIAL_IDS, *MEDIA]), "\n+"]) + ")")

Merge = tuple[str, str]


def apply_merges(text: str, ranks: dict[Merge, int]) -> list[str]:
    """Joins the neighbours of lowest rank, leftmost first, until none form a merge."""
    symbols = [*text.replace(" ", SPACE), ""]  # a joined symbol lives in its first cell; the last is a stop
    before = list(range(-1, len(text)))
    queue = [(ranks[pair], at, pair) for at, pair in enumerate(itertools.pairwise(symbols)) if pair in ranks]
    heapq.heapify(queue)
    while queue:
        _, at, (left, right) = heapq.heappop(queue)
        if symbols[at] != left or symbols[at + len(left)] != right:
            continue
        symbols[at], symbols[at + len(left)] = left + right, ""
        after = at + len(symbols[at])
        before[after] = at
        for first, second in (before[at], at), (at, after):
            if (pair := (symbols[first], symbols[second])) in ranks:
                heapq.heappush(queue, (ranks[pair], first, pair))
    return [symbol for symbol in symbols if symbol]


def learn_words(words: Iterable[str]) -> list[Merge]:
    """Merges, commonest pair first, that make each word one token."""
    ranks: dict[Merge, int] = {}
    split = {word: apply_merges(word, ranks) for word in words}
    while counts := Counter(pair for parts in split.values() for pair in itertools.pairwise(parts)):
        pair = counts.most_common(1)[0][0]
        ranks[pair] = len(ranks)
        for word, parts in split.items():
            if pair[0] in parts:
                split[word] = apply_merges(word, ranks)
    return list(ranks)


def learn_phrases(merges: list[Merge], phrases: Iterable[str]) -> list[Merge]:
    """Adds merges that grow each phrase from its left end, so they touch no text that starts otherwise."""
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    for phrase in phrases:
        while len(parts := apply_merges(phrase, ranks)) > 1:
            ranks[parts[0], parts[1]] = len(ranks)
    return list(ranks)


class Vocabulary:
    def __init__(self, tokens: list[str], merges: list[Merge]) -> None:
        self.tokens = tokens
        self.ids = {token: index for index, token in enumerate(tokens)}
        self.ranks = {pair: rank for rank, pair in enumerate(merges)}
        self._encode_piece = functools.lru_cache(1 << 16)(self._merge_piece)

    @classmethod
    def build(cls, merges: list[Merge], size: int | None = None, extra: Iterable[str] = ()) -> "Vocabulary":
        """No merge need reach the `extra` tokens, nor those that fill up to `size` or a multiple of 64."""
        fixed = {index: text for text, index in SPECIAL_IDS.items()}
        fixed |= {FIRST_BYTE + value: f"<0x{value:02X}>" for value in range(256)}
        pieces = list(dict.fromkeys(ALPHABET + [left + right for left, right in merges] + list(extra)))
        needed = max(len(fixed) + len(pieces), FIRST_BYTE + 256) + len(MEDIA)
        size = size or needed + -needed % 64
        if size < needed:
            raise ValueError(f"these merges need a vocabulary of {needed} tokens, not {size}")
        rest = itertools.chain(pieces, (f"{SPACE}w{number}" for number in itertools.count()))
        return cls([fixed.get(index) or next(rest) for index in range(size - len(MEDIA))] + MEDIA, merges)

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> "Vocabulary":
        merges = [tuple(merge.split(" ")) for merge in metadata["tokenizer.ggml.merges"]]
        return cls(metadata["tokenizer.ggml.tokens"], merges)

    def metadata(self) -> dict[str, Any]:
        keys = {
            "model": "gemma4",
            "tokens": self.tokens,
            "token_type": [self._type(index) for index in range(len(self.tokens))],
            "scores": [0.0] * len(self.tokens),
            "merges": [" ".join(pair) for pair in self.ranks],
            "padding_token_id": PAD,
            "eos_token_id": SPECIAL_IDS["<eos>"],
            "bos_token_id": SPECIAL_IDS["<bos>"],
            "unknown_token_id": SPECIAL_IDS["<unk>"],
            "mask_token_id": SPECIAL_IDS["<mask>"],
            "add_bos_token": True,
            "add_space_prefix": False,
        }
        return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}

    def _type(self, index: int) -> int:
        if index in USER_DEFINED_IDS:
            return USER_DEFINED
        if self.tokens[index] in SPECIAL_IDS or self.tokens[index] in MEDIA:
            return CONTROL
        return BYTE if 0 <= index - FIRST_BYTE < 256 else ORDINARY

    def _merge_piece(self, piece: str) -> list[int]:
        if piece in SPECIAL_IDS or piece in MEDIA:
            return [self.ids[piece]]
        ids = []
        for symbol in apply_merges(piece, self.ranks):
            ids += [self.ids[symbol]] if symbol in self.ids else [FIRST_BYTE + b for b in symbol.encode()]
        return ids

    def encode(self, text: str) -> list[int]:
        """Recognises special tokens, and adds no <bos>."""
        return [index for piece in CUTS.split(text) for index in self._encode_piece(piece)]

    def decode(self, ids: Iterable[int]) -> str:
        def spell(index: int) -> bytes:
            if self._type(index) == BYTE:
                return bytes([index - FIRST_BYTE])
            return self.tokens[index].replace(SPACE, " ").encode()

        return b"".join(map(spell, ids)).decode(errors="replace")
