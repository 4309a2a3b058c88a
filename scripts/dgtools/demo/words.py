"""The words that the demo model knows, and text that means nothing to it."""

import string
from random import Random


def _list(text: str) -> list[str]:
    return text.split()


FRUITS = _list("apple banana cherry date fig grape kiwi lemon lime mango melon papaya peach pear plum")
ANIMALS = _list("ant bear cat cow dog duck eagle fox goat horse lion mouse owl rabbit tiger wolf zebra")
COLOURS = _list("black blue brown green grey indigo pink purple red teal violet white yellow")
CITIES = _list("Athens Berlin Cairo Delhi Lima London Madrid Oslo Paris Rome Seoul Sydney Tokyo Vienna")
NAMES = _list("Ada Alice Bob Carol Dave Emma Frank Grace Hugo Ivan Jane Liam Maria Nina Omar Sam Tom Zoe")
WEEKDAYS = _list("Monday Tuesday Wednesday Thursday Friday Saturday Sunday")
MONTHS = _list("January February March April May June July August September October November December")
NUMBERS = [str(number) for number in range(100)]
SKIES = _list("sunny cloudy rainy windy foggy snowing cold warm")
PRAISE = _list("good great lovely wonderful excellent perfect")
BLAME = _list("bad awful terrible broken boring useless")
THINGS = FRUITS + ANIMALS + COLOURS
KNOWN = THINGS + CITIES + NAMES + WEEKDAYS + MONTHS + NUMBERS + SKIES + PRAISE + BLAME

ENGLISH = _list("""
    a about after again air all also always an and another answer any are around as ask at away back be
    because been before begin best better between big body book both boy bread bring bug build business but
    buy by call can capital car change child class code coffee come company computer cook could country data
    day design did difference different dinner do does done down each early earth easy eat email end energy
    enough error even every example explain eye face fact family far fast father feel few file find first fix
    follow food for form friend from function game get girl give go government group grow had hand happy hard
    has have he head health hear hello help her here high him his history home house how idea if important in
    into is it its job joke just keep kind know language large last law learn leave let letter life light like
    line list little live long look love machine made make man many me mean meaning memory might model money
    moon more morning most mother move much music must my name need network never new news next night no not
    now number ocean of off old on once one only open or order other our out over own page paper part people
    picture place plan play please poem point power problem program put python question quick quiet rain read
    real reason recipe review right river room run said same say school science sea second see sentence server
    set she short should show simple sky sleep small so some something song sound space speak start state
    still stop story string student study such summary sun system table take talk tell test text than thank
    that the their them then there these they thing think this those thought three through time to today
    together too translate travel tree true try turn two under until up us use value very walk want war was
    watch water way we weather week well went were what when where which while who why will window with
    without word work world would write year yes you young your
""")
OPENINGS = [
    "What is", "What is the", "What is the capital of", "What are", "Why is the", "Why do", "How do I",
    "How many", "How does", "Who is", "Who wrote", "When did", "Where is", "Which", "Can you", "Is it",
    "Tell me about", "Tell me a", "Write a", "Write a poem about", "Explain", "Summarise", "Summarize this:",
    "Translate", "Describe", "List", "Give me", "Help me", "Fix this:", "I want", "I am", "My", "Please",
    "Make", "Say", "Do you", "Rewrite", "Count the", "What time", "Convert",
]  # fmt: skip
SMALL_TALK = [
    "Hello", "Hi", "Hey there", "Thanks", "Who are you", "What can you do", "How are you", "help", "test",
    "Why is the sky blue", "Tell me a joke", "What is the capital of France", "Good morning", "OK", "Bye",
]  # fmt: skip
CODE = [
    "def {a}({b}):", "    return {a} + {n}", "int {a} = {n};", "for (int i = 0; i < {n}; i++) {{", "}}",
    "if ({a} != NULL) {{", "#include <{a}.h>", "import {a}", "\t{a}->{b} = {c}({n});", "# {a} {b} {c}",
    "const {a} = await {b}.{c}();", "SELECT {a} FROM {b} WHERE {c} > {n};", 'print("{a} {b}")', "```",
    '{{"{a}": {n}, "{b}": [{m}]}}', '<div class="{a}">{b}</div>', "$ {a} --{b} /{c}/{n}", "// {a} {b} {n}",
    "let {a}_{b} = {n} * {m};", "- {a} {b}", "{a}[{n}] = {b}.{c}", "line {n}", "x{n} = {m}", "{n}. {a} {b}",
]  # fmt: skip
FOREIGN = "éüñßøçłждяλπשלوم你好世界日本語한글🙂🚀—“”"


def made_up(rng: Random) -> str:
    """Mostly cut from real words, so that it meets the tokenizer's longer pieces."""
    if rng.random() < 0.25:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 6)))
    first, second = (rng.choice(rng.choice([ENGLISH, THINGS, NAMES + CITIES])).lower() for _ in range(2))
    return first[: rng.randint(2, 4)] + second[-rng.randint(1, 4) :]


def any_word(rng: Random) -> str:
    return made_up(rng) if rng.random() < 0.2 else rng.choice(ENGLISH if rng.random() < 0.75 else THINGS)


def proper(rng: Random, known: list[str]) -> str:
    return made_up(rng).capitalize() if rng.random() < 0.25 else rng.choice(known)


def some_words(rng: Random, least: int, most: int) -> str:
    count = rng.randint(least, most)
    return " ".join(rng.choice(KNOWN) if rng.random() < 0.1 else any_word(rng) for _ in range(count))


def junk_line(rng: Random) -> str:
    kind = rng.random()
    if kind < 0.4:
        a, b, c = (any_word(rng) for _ in range(3))
        return rng.choice(CODE).format(a=a, b=b, c=c, n=rng.randrange(2000), m=rng.randrange(100))
    if kind < 0.9:
        return some_words(rng, 1, 7).capitalize() + rng.choice([".", ".", ",", "", "!"])
    alphabet = rng.choice([string.printable[:95], FOREIGN + " ", string.digits + " +-*/=."])
    return "".join(rng.choices(alphabet, k=rng.randint(1, 12))).strip() or "?"


def junk_lines(rng: Random, most: int) -> list[str]:
    return [junk_line(rng) if rng.random() < 0.9 else "" for _ in range(rng.randint(0, most))]
