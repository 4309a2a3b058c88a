"""The live canvas in a real terminal of 40 by 12, against a scripted daemon."""

import random
import re

import pytest


@pytest.fixture
def asking(scripted, terminal):
    terminal.run("dgemma hi")
    assert scripted.expect()["drafts"]


def draft(scripted, text, settled=False):
    scripted.event("draft", block=0, step=0, thought=[], text=[[text, settled]])


def finish(scripted, terminal, text):
    scripted.event("text", text=text)
    scripted.finish()
    return terminal.wait_for("[0]").removesuffix("\n[0]")


def test_drafts_replace_each_other_and_dim_what_is_unsettled(scripted, terminal, asking):
    draft(scripted, "noise\nover\nlines")
    terminal.wait_for("lines")
    scripted.event("draft", thought=[["hm", True]], text=[["sure ", True], ["maybe", False]])
    assert terminal.wait_for("maybe") == "Thinking: hm\n\nsure maybe"
    assert "sure \x1b[2mmaybe" in terminal.text(styles=True)
    scripted.event("thought", text="hm")
    assert finish(scripted, terminal, "sure thing") == "Thinking: hm\n\nsure thing"


@pytest.mark.parametrize("seed", range(3))
def test_only_final_text_reaches_the_scrollback(scripted, terminal, asking, seed):
    generator = random.Random(seed)

    def text(length):
        return "".join(
            generator.choices(["a", "bc", "漢", "😀", "e\u0301", "\nx"], [9, 9, 4, 2, 2, 0.3], k=length)
        )

    blocks = ["x" * 40, "y" * 39, "漢", *(text(generator.randrange(1, 40)) for _ in range(40))]
    for index, block in enumerate(blocks):
        draft(scripted, f"<{index}>")
        draft(scripted, text(generator.randrange(400)))
        scripted.event("text", text=block)
    # tmux reports a blank where a wide character did not fit at the end of a row.
    assert re.sub(" (?=[漢😀])", "", finish(scripted, terminal, ".")) == "".join(blocks) + "."


def test_a_draft_taller_than_the_window_is_cut(scripted, terminal, asking):
    draft(scripted, "\n".join(map(str, range(50))))
    assert terminal.wait_for("more lines") == "0\n1\n2\n3\n4\n… 45 more lines"
    assert finish(scripted, terminal, "short") == "short"


@pytest.mark.parametrize("size", [(23, 12), (70, 12), (40, 7), (30, 20)])
def test_resizing_under_a_draft(scripted, terminal, asking, size):
    final = "line\n" * 15 + "0123456789" * 5
    scripted.event("text", text=final)
    draft(scripted, "漢" * 50 + "end")
    terminal.wait_for("end")
    terminal.resize(*size)
    draft(scripted, "n" * 60 + "\nnext")
    assert terminal.wait_for("next").replace("\n", "") == final.replace("\n", "") + "n" * 60 + "next"
    assert finish(scripted, terminal, "done") == final + "done"


def test_no_color_uses_no_styles(scripted, terminal):
    terminal.run("NO_COLOR=1 dgemma hi")
    scripted.expect()
    scripted.event("draft", thought=[], text=[["sure ", True], ["a 漢", False], ["!", True]])
    terminal.wait_for("!")
    assert terminal.text(styles=True) == "sure · ··!"


@pytest.mark.parametrize("command", ["dgemma hi", "dgemma --no-canvas hi", "TERM=dumb dgemma hi"])
def test_control_characters_are_shown_and_not_obeyed(scripted, terminal, command):
    terminal.run(command)
    assert scripted.expect().get("drafts", False) == (command == "dgemma hi")
    hostile = "a\x1b[2J\x1b]0;t\x07\x08\r\x9b\x7f\u202eb"
    shown = "a␛[2J␛]0;t␇␈␍\ufffd␡\ufffdb"
    scripted.event("thought", text=hostile)
    draft(scripted, hostile)
    assert finish(scripted, terminal, hostile + "\r\nc") == f"Thinking: {shown}\n\n{shown}\nc"


def test_ctrl_c_erases_the_draft_and_restores_the_echo(scripted, terminal, asking):
    scripted.event("text", text="kept")
    draft(scripted, " noise\nnoise")
    terminal.wait_for("noise")
    terminal.press("k", "Enter", "C-c")
    scripted.expect("cancel")
    scripted.finish("cancelled")
    assert terminal.wait_for("[130]").split("\n")[:2] == ["kept", "dgemma: cancelled"]
    terminal.press("-l", "echoed")
    terminal.wait_for("echoed")


def test_suspending_erases_the_draft(scripted, terminal):
    terminal.run("dgemma hi; echo stopped; read -r _; fg >/dev/null")
    scripted.expect()
    draft(scripted, "noise\nnoise")
    terminal.wait_for("noise")
    terminal.press("C-z")
    assert "noise" not in terminal.wait_for("stopped")
    terminal.enter("typed")
    assert finish(scripted, terminal, "answer").endswith("stopped\ntyped\nanswer")


MARKDOWN = """## A title
Some **strong words that** run on past the end of the row, `a*b` and [a link](http://x).
- 漢字漢字 漢字漢字 漢字漢字 漢字漢字 漢字漢字 end
  12. &#27;[2J <b>\x1b[1m
> _so_ 2*3*4 x**2+y**2

```c
int **p = a * b * c; /* code is not broken at its spaces */
```
[a]: kept"""
RENDERED = """A title
Some strong words that run on past the
end of the row, a*b and a link
(http://x).
• 漢字漢字 漢字漢字 漢字漢字 漢字漢字
  漢字漢字 end
  12. &#27;[2J <b>␛[1m
│ so 2*3*4 x**2+y**2

int **p = a * b * c; /* code is not broken at its spaces */
[a]: kept"""


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_markdown_is_rendered_and_wrapped_however_it_is_cut(scripted, terminal, asking, step):
    for at in range(0, len(MARKDOWN), step):
        scripted.event("text", text=MARKDOWN[at : at + step])
    assert finish(scripted, terminal, "") == RENDERED
    assert "Some \x1b[1mstrong words that\x1b[" in terminal.text(styles=True)


@pytest.mark.parametrize("seed", range(3))
def test_random_markdown_loses_no_word_and_obeys_no_escape(scripted, terminal, asking, seed):
    generator = random.Random(seed)
    marks = [*"*_`[]()#>|~\\\t\r", "**", "```", "- ", "1. ", "\n", "\n", "\x1b[2J", *" " * 8]
    text = "".join(generator.choices([*marks, "ab", "漢", "q", "z"], k=1500))
    text = re.sub(r"(```|~~~)[^\n]*", r"\1", text)  # what follows an opening fence is not shown
    for at in range(0, len(text), 23):
        scripted.event("text", text=text[at : at + 23])
    kept = "[ab漢qzJ]"
    assert re.findall(kept, finish(scripted, terminal, "\n.")) == re.findall(kept, text)


def test_a_pipe_gets_markdown_as_it_is(scripted):
    scripted.start("hi")
    scripted.answer(MARKDOWN)
    assert scripted.outcome()[:2] == (0, MARKDOWN + "\n")


def test_words_wrap_at_the_new_width_after_a_resize(scripted, terminal, asking):
    scripted.event("text", text="first\nsecond\n")  # for the two rows that tmux 3.8 scrolls away
    draft(scripted, "漢字漢字 " * 4 + "end")
    terminal.wait_for("end")
    terminal.resize(20, 12)
    rows = "first\nsecond\n漢字漢字 漢字漢字\n漢字漢字 漢字漢字\nend"
    assert terminal.wait_for("\nend") == rows
    assert finish(scripted, terminal, "漢字漢字 " * 4 + "end") == rows


def test_a_wait_gets_a_note_however_short_the_prompt(scripted, terminal, asking):
    terminal.wait_for("Waiting for the model")
    scripted.event("progress", stage="prompt", done=1, total=9)
    assert terminal.wait_for("9 tokens") == "Reading the prompt: 1 of 9 tokens"
    assert finish(scripted, terminal, "done") == "done"
