"""The demo model's vocabulary, made so that its tasks are short and its answers line up with its prompts.

A space is a token of its own, so a word has the same tokens wherever it stands and can be copied as it is.
"""

from ..vocabulary import Vocabulary, learn_phrases, learn_words
from . import prompts, tasks, words

SYNTAX = [
    "declaration:", "{description:", ",parameters:{properties:{", "{type:", ",type:", "required:[", "}}",
    "call:", "response:", "{value:", "get_weather", "get_time", '{"name":"', '","age":', ',"city":"', '"}',
    "<gap/>", "<before>", "</before>", "<after>", "</after>", "<text>", "</text>", "\n\n",
]  # fmt: skip
SENTENCES = [
    prompts.FILL_RULE, prompts.PICK_RULE, "This is only a toy model.", "Run `dgemma pull`", tasks.NOT_TOLD,
    tasks.PLAIN_THOUGHT, *tasks.SYSTEM_PROMPTS, "Get the weather in a city", "Get the time in a city",
]  # fmt: skip


def build() -> Vocabulary:
    merges = learn_words(words.KNOWN + tasks.PHRASE_WORDS)
    # With a twin in capitals for each piece of a word, upper-casing maps one token to one token.
    twins = [(left + right).upper() for left, right in merges]
    return Vocabulary.build(learn_phrases(merges, SYNTAX + SENTENCES), extra=twins)
