"""Generators of the demo model's tasks. Every case has exactly one right reply."""

import re
import string
from collections.abc import Callable
from random import Random

from ..cases import Case, Map
from . import words
from .words import any_word, junk_line, junk_lines, proper, some_words

TOY_REPLY = "This is only a toy model. Run `dgemma pull` to get the real one."
NOTED, NOT_TOLD = "Noted.", "You have not told me."
PLAIN_THOUGHT = "This needs no working out."
SYSTEM_PROMPTS = ["You are a helpful assistant.", "Be brief.", "Answer in plain text."]

COUNT = [
    "Count from {} to {}",
    "Count from {} to {}",
    "Count from {} up to {}",
    "List the numbers from {} to {}",
]
SORT = ["Sort: {}", "Sort {}", "Sort these: {}", "Sort these words: {}", "Put in order: {}"]
UPPERCASE = ["Uppercase: {}", "Uppercase {}", "Upper-case: {}", "Shout: {}", "Write in capitals: {}"]
SUM = ["What is {}", "Work out {}", "Calculate {}", "{}"]
EXTRACT = ["Extract JSON: {}", "JSON: {}", "Convert to JSON: {}", "Extract the person as JSON: {}"]
PERSON = ["{name} is {age}", "{name} is {age} years old", "{name}, aged {age}"]
PERSON_IN_CITY = [
    "{name} is {age} and lives in {city}",
    "{name} from {city} is {age} years old",
    "{name}, {age}, lives in {city}",
]
# How a fact is told, how it is asked for, the answer, and its values.
FACTS = [
    (["My name is {}", "Call me {}"], ["What is my name", "Who am I"], "Your name is {}.", words.NAMES),
    (
        ["I live in {}", "My city is {}"],
        ["Where do I live", "What is my city"],
        "You live in {}.",
        words.CITIES,
    ),
    (
        ["My pet is a {}", "I have a {}"],
        ["What is my pet", "What pet do I have"],
        "Your pet is a {}.",
        words.ANIMALS,
    ),
    (
        ["My number is {}", "Remember the number {}"],
        ["What is my number", "What was the number"],
        "Your number is {}.",
        words.NUMBERS,
    ),
]
# A tool's description, its parameters' types, how it is asked for, and the answer made from its result.
TOOLS = {
    "get_weather": (
        "Get the weather in a city",
        {"city": "string"},
        [
            "What is the weather in {city}",
            "What's the weather in {city}",
            "Weather in {city}",
            "How is the weather in {city}",
        ],
        "In {city} it is {result}.",
    ),
    "get_time": (
        "Get the time in a city",
        {"city": "string"},
        ["What time is it in {city}", "What is the time in {city}", "Time in {city}"],
        "In {city} it is {result}.",
    ),
    "add": (
        "Add two numbers",
        {"a": "integer", "b": "integer"},
        ["Add {a} and {b}", "Add {a} to {b}", "What is the sum of {a} and {b}"],
        "The sum is {result}.",
    ),
    "search": (
        "Search the web",
        {"query": "string"},
        ["Search for {query}", "Look up {query}"],
        "Found: {result}",
    ),
}
SEQUENCES = [words.NUMBERS] * 5 + [words.WEEKDAYS, words.MONTHS, list(string.ascii_lowercase)]
FILL_INSTRUCTIONS = ["Complete the list.", "Fill the gap.", "Continue the sequence."]
KINDS = {
    "fruit": words.FRUITS, "animal": words.ANIMALS, "colour": words.COLOURS, "city": words.CITIES,
    "name": words.NAMES, "number": words.NUMBERS, "day": words.WEEKDAYS, "month": words.MONTHS,
}  # fmt: skip
MENTIONS = ["{}", "{}", "I saw the {}.", "It is {}.", "We talked about {} today."]
OPINIONS = ["{}", "It is {}.", "This was {}!", "What a {} film.", "The food was {} today."]
KIND_QUESTIONS = ["What kind of thing is it?", "What is it?", "Which kind?", "What is the text about?"]
MENTION_QUESTIONS = ["Which one is in the text?", "Which word is mentioned?"]
OPINION_QUESTIONS = ["What is the sentiment?", "Is it positive or negative?"]
FORMAT_WORDS = """user model system thought call response declaration description parameters properties
    required type value STRING INTEGER OBJECT before after gap text Question Instruction positive negative
    neutral degrees plus Please hello world"""


def _phrase_words() -> list[str]:
    forms = [
        COUNT, SORT, UPPERCASE, SUM, EXTRACT, PERSON, PERSON_IN_CITY, [fact[:3] for fact in FACTS], TOOLS,
        list(KINDS), MENTIONS, OPINIONS, KIND_QUESTIONS, MENTION_QUESTIONS, OPINION_QUESTIONS, NOTED,
        TOY_REPLY,
    ]  # fmt: skip
    used = re.findall("[A-Za-z]+", f"{forms} {FORMAT_WORDS}")
    return used + [word.lower() for word in used if word.istitle()]


PHRASE_WORDS = _phrase_words()


def _said(rng: Random, forms: list[str], *values: object, ends: str = ".", **named: object) -> str:
    """One of the forms, as people type it: with or without the capital and the last mark."""
    form, style = rng.choice(forms), rng.random()
    if style < 0.2 and form[1:2].islower():
        form = ("Please " if style < 0.05 else "") + form[0].lower() + form[1:]
    return form.format(*values, **named) + rng.choice(["", ends])


def _message(role: str, content: str) -> Map:
    return {"role": role, "content": content}


def _chat(task: str, content: str, text: str | None) -> Case:
    return Case(task, {"messages": [_message("user", content)]}, text=text)


def _exchange(case: Case) -> list[Map]:
    return [*case.request["messages"], _message("assistant", case.text or "")]


def count(rng: Random) -> Case:
    span = rng.randint(0, 40) if rng.random() < 0.95 else rng.randint(41, 99)
    # The ends of the range are drawn more often, as people ask for them.
    low = min(max(rng.randint(-4, 101 - span), 0), 99 - span) if rng.random() < 0.9 else min(1, 99 - span)
    return _chat("count", _said(rng, COUNT, low, low + span), " ".join(words.NUMBERS[low : low + span + 1]))


def sort(rng: Random) -> Case:
    numeric, separator = rng.random() < 0.25, rng.choice([" ", " ", ", "])
    items = rng.sample(words.NUMBERS if numeric else words.THINGS, rng.randint(2, 5))
    ordered = sorted(items, key=int) if numeric else sorted(items)
    return _chat("sort", _said(rng, SORT, separator.join(items)), separator.join(ordered))


def uppercase(rng: Random) -> Case:
    # Every token of the vocabulary's words must be met, or its capitals are never learnt.
    parts = [
        rng.choice(PHRASE_WORDS + words.KNOWN) if rng.random() < 0.3 else any_word(rng) for _ in range(4)
    ]
    text = " ".join(parts[: rng.randint(1, 4)])
    text = text.capitalize() if rng.random() < 0.15 else text
    return _chat("uppercase", _said(rng, UPPERCASE, text, ends=""), text.upper())


def recall(rng: Random) -> Case:
    told, answers = [], {}
    for tellings, questions, answer, values in rng.sample(FACTS, rng.randint(1, 3)):
        value = proper(rng, values) if values[0].istitle() else rng.choice(values)
        told.append(_chat("recall", _said(rng, tellings, value), NOTED))
        answers[questions[0]] = answer.format(value)
    if rng.random() < 0.15:
        last = told.pop()
    else:
        _, questions, _, _ = rng.choice([f for f in FACTS if f[1][0] in answers or rng.random() < 0.1])
        last = _chat("recall", _said(rng, questions, ends="?"), answers.get(questions[0], NOT_TOLD))
        if rng.random() < 0.3:
            told.insert(rng.randint(1, len(told)), _aside(rng))
        if last.text == NOT_TOLD and rng.random() < 0.4:
            told = []
    last.request["messages"][:0] = [message for case in told for message in _exchange(case)]
    return last


def think(rng: Random) -> Case:
    terms = [rng.randrange(10) for _ in range(rng.choice([2, 3, 3]))]
    written = rng.choice([" + ", " + ", "+", " plus "]).join(map(str, terms))
    case = _chat("think", _said(rng, SUM, written, ends="?"), str(sum(terms)))
    if rng.random() < 0.75:
        steps = [f"{sum(terms[:at])} + {terms[at]} = {sum(terms[: at + 1])}" for at in range(1, len(terms))]
        case.request["think"], case.thought = True, ", ".join(steps)
    return case


def _declare(rng: Random, names: list[str]) -> list[Map]:
    """Descriptions vary, because people write their own."""
    tools = []
    for name in rng.sample(names, len(names)):
        description, types, _, _ = TOOLS.get(name, ("", {any_word(rng): "string"}, [], ""))
        if not description or rng.random() < 0.25:
            description = some_words(rng, 0, 6).capitalize()
        properties = {
            key: {"type": kind} | ({"description": some_words(rng, 1, 3)} if rng.random() < 0.2 else {})
            for key, kind in types.items()
        }
        parameters: Map = {"type": "object", "properties": properties}
        if rng.random() < 0.8:
            parameters["required"] = list(types)
        function = {"name": name, "description": description, "parameters": parameters}
        tools.append({"type": "function", "function": function})
    return tools


def _other_tools(rng: Random, but: str, most: int) -> list[str]:
    names = [name for name in TOOLS if name != but] + [f"{any_word(rng)}_{words.made_up(rng)}"]
    return rng.sample(names, rng.randint(0, most))


def _tool_request(rng: Random) -> tuple[str, Map]:
    name = rng.choice(["get_weather", *TOOLS])
    values = {"city": proper(rng, words.CITIES), "a": rng.randrange(100), "b": rng.randrange(100)}
    values["query"] = some_words(rng, 1, 2)
    arguments = {key: values[key] for key in TOOLS[name][1]}
    ends = "?" if "city" in arguments else "."
    return _said(rng, TOOLS[name][2], ends=ends, **arguments), {"name": name, "arguments": arguments}


def call(rng: Random) -> Case:
    content, wanted = _tool_request(rng)
    case = _chat("call", content, "")
    case.call = wanted
    case.request["tools"] = _declare(rng, [wanted["name"], *_other_tools(rng, wanted["name"], 2)])
    return case


def _tool_result(rng: Random, name: str, arguments: Map) -> str:
    if name == "add":
        return str(arguments["a"] + arguments["b"])
    if name == "get_time":
        return f"{rng.randrange(24)}:{rng.randrange(60):02}"
    if name == "search" or rng.random() < 0.1:
        return some_words(rng, 1, 3)
    sky, degrees = rng.choice(words.SKIES), rng.randrange(40)
    return rng.choice([sky, f"{degrees} degrees", f"{sky}, {degrees} C", f"{degrees} degrees and {sky}"])


def result(rng: Random) -> Case:
    asked = call(rng)
    assert asked.call
    name, arguments = asked.call["name"], asked.call["arguments"]
    content = _tool_result(rng, name, arguments)
    asked.request["messages"] += [
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": asked.call}]},
        {"role": "tool", "tool_call_id": "1", "name": name, "content": content},
    ]
    return Case("result", asked.request, text=TOOLS[name][3].format(result=content, **arguments))


def extract(rng: Random) -> Case:
    name, age, city = proper(rng, words.NAMES), rng.randrange(100), proper(rng, words.CITIES)
    form = rng.choice(PERSON + PERSON_IN_CITY)
    rest = f',"city":"{city}"' if form in PERSON_IN_CITY else ""
    content = _said(rng, EXTRACT, form.format(name=name, age=age, city=city))
    return _chat("extract", content, f'{{"name":"{name}","age":{age}{rest}}}')


def _gap_in_list(rng: Random) -> tuple[str, str, str]:
    """The cursor may stand on either side of a separator. With nothing after it, one item is missing."""
    items, separator = rng.choice(SEQUENCES), rng.choice([" ", " ", ", "])
    while True:
        shown, missing, following = rng.randint(2, 4), rng.randint(1, 6), rng.choice([0, 1, 1, 2, 2, 3, 3])
        missing = missing if following else 1
        if (spare := len(items) - shown - missing - following) >= 0:
            break
    run = items[max(0, rng.randint(-2, spare)) :][: shown + missing + following]
    line = separator.join(run)
    start = len(separator.join(run[:shown])) + (len(separator) if rng.random() < 0.7 else 0)
    end = len(separator.join(run[: shown + missing])) + (len(separator) if rng.random() < 0.3 else 0)
    opening, closing = rng.choice(
        [("", "")] * 4 + [(f"{any_word(rng)} = [", "]"), (f"{any_word(rng)}: ", ".")]
    )
    return opening + line[:start], line[start:end], line[end:] + closing


def fill(rng: Random) -> Case:
    if rng.random() < 0.9:
        before, gap, after = _gap_in_list(rng)
    else:
        line = junk_line(rng)
        start = rng.randint(0, len(line))
        before, gap, after = line[:start], TOY_REPLY, line[rng.randint(start, len(line)) :]
    most = rng.choice([0, 3, 8])
    request = {
        "before": "\n".join([*junk_lines(rng, most), before]),
        "after": "\n".join([after, *junk_lines(rng, most // 2)]),
    }
    if rng.random() < 0.2:
        request["instruction"] = rng.choice([*FILL_INSTRUCTIONS, some_words(rng, 1, 5)])
    return Case("fill", request, "fill", gap)


def pick(rng: Random) -> Case:
    style = rng.random()
    if style < 0.5:
        choices, questions = rng.sample(list(KINDS), rng.randint(2, 6)), KIND_QUESTIONS
        right = rng.choice(choices)
        text = rng.choice(MENTIONS).format(rng.choice(KINDS[right]))
    elif style < 0.8:
        choices = rng.sample(words.THINGS + words.CITIES + words.NAMES, rng.randint(2, 6))
        right, questions = rng.choice(choices), MENTION_QUESTIONS
        text = rng.choice(MENTIONS).format(right)
    else:
        choices = ["positive", "negative"] + ["neutral"] * rng.randint(0, 1)
        right, questions = rng.choice(choices[:2]), OPINION_QUESTIONS
        text = rng.choice(OPINIONS).format(rng.choice(words.PRAISE if right == "positive" else words.BLAME))
        rng.shuffle(choices)
    question = rng.choice(questions) if rng.random() < 0.8 else " ".join(rng.sample(words.ENGLISH, 3)) + "?"
    request = {"text": text, "question": question, "choices": choices}
    return Case("pick", request | {"first": rng.choice(["question", "text"])}, "pick", right)


def _near_miss(rng: Random) -> str:
    """Looks like a task, but is beyond the model."""
    low, large = rng.randrange(80), rng.randint(100, 2000)
    return rng.choice([
        _said(rng, COUNT, low, large),
        _said(rng, COUNT, rng.randint(low + 15, 99), low),
        _said(rng, SORT, " ".join(rng.sample(words.ENGLISH, rng.randint(2, 5)))),
        _said(rng, SUM, f"{low} {rng.choice('*/-')} {rng.randrange(100)}", ends="?"),
        _said(rng, SUM, f"{low + 10} + {rng.choice([large, rng.randrange(100)])}", ends="?"),
    ])  # fmt: skip


def other(rng: Random) -> Case:
    kind = rng.random()
    if kind < 0.15:
        content, wanted = _tool_request(rng)
        case = _chat("other", content, TOY_REPLY)
        case.request["tools"] = _declare(rng, _other_tools(rng, wanted["name"], 2))
        return case
    if kind < 0.3:
        content = _near_miss(rng)
    elif kind < 0.4:
        content = _said(rng, words.SMALL_TALK, ends=rng.choice("?!."))
    elif kind < 0.8:
        topic = " ".join([rng.choice(words.ENGLISH), some_words(rng, 0, 7)]).strip()
        content = _said(rng, [opening + " {}" for opening in words.OPENINGS], topic, ends=rng.choice("??."))
    else:
        content = junk_line(rng)
    lines = junk_lines(rng, 6) if kind > 0.7 else []
    return _chat("other", "\n".join([content, *lines]).strip(), TOY_REPLY)


def _aside(rng: Random) -> Case:
    """An earlier exchange that has no bearing on the reply."""
    return rng.choice([count, sort, uppercase, think, extract, other, other])(rng)


TASKS: dict[str, Callable[[Random], Case]] = {
    task.__name__: task
    for task in (count, sort, uppercase, recall, think, call, result, extract, fill, pick, other)
}


def draw(task: str, rng: Random) -> Case:
    """A case of the task, at times with earlier turns, a system turn, idle tools or thinking."""
    case = TASKS[task](rng)
    if case.method != "generate":
        return case
    request = case.request
    while rng.random() < 0.15:
        earlier = rng.choice(
            [_aside] * 5 + [result] * bool(request.get("tools")) + [recall] * (task != "recall")
        )
        request["messages"][:0] = _exchange(earlier(rng))
    if rng.random() < 0.15:
        request["messages"].insert(
            0, _message("system", rng.choice([*SYSTEM_PROMPTS, *(junk_line(rng) for _ in range(3))]))
        )
    if "tools" not in request and rng.random() < 0.04:
        request["tools"] = _declare(rng, _other_tools(rng, "", 2))
    if not request.get("tools"):
        request.pop("tools", None)
    if task != "think" and rng.random() < 0.06:
        request["think"], case.thought = True, PLAIN_THOUGHT
    return case


def fresh_cases(task: str, number: int, seed: int) -> list[Case]:
    """Cases from a stream that training never draws from."""
    rng = Random(f"evaluation {task} {seed}")
    return [draw(task, rng) for _ in range(number)]
