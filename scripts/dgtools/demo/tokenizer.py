"""The demo model's vocabulary, made so that its tasks are short and its answers line up with its prompts.

A space is a token of its own, so a word has the same tokens wherever it stands and can be copied as it is.
"""

import re

from ..vocabulary import Vocabulary, learn_phrases, learn_words
from . import prompts, tasks, words

FORMAT_WORDS = """user model system thought call response declaration description parameters properties
    required type value STRING INTEGER OBJECT before after gap text Question Instruction positive negative
    neutral degrees plus Please hello world"""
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
    forms = [
        tasks.COUNT, tasks.SORT, tasks.UPPERCASE, tasks.SUM, tasks.EXTRACT, tasks.PERSON,
        tasks.PERSON_IN_CITY, [fact[:3] for fact in tasks.FACTS], tasks.TOOLS, list(tasks.KINDS),
        tasks.MENTIONS, tasks.OPINIONS, tasks.KIND_QUESTIONS, tasks.MENTION_QUESTIONS,
        tasks.OPINION_QUESTIONS, tasks.NOTED, tasks.TOY_REPLY,
    ]  # fmt: skip
    used = re.findall("[A-Za-z]+", f"{forms} {FORMAT_WORDS}")
    merges = learn_words(words.KNOWN + used + [word.lower() for word in used if word.istitle()])
    # With a twin in capitals for each piece of a word, upper-casing maps one token to one token.
    twins = [(left + right).upper() for left, right in merges]
    return Vocabulary.build(learn_phrases(merges, SYNTAX + SENTENCES), extra=twins)
