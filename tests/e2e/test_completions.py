"""The completions offer every command and flag, also through each shell that is installed."""

import os
import shutil
import subprocess

import pytest

import helps
from harness import BUILD, SOURCE, wait_until

COMPLETE = SOURCE / "completions/complete"


def offered(program, *words):
    """The candidates, or "files"."""
    kind, *lines = subprocess.check_output([COMPLETE, BUILD / program, *words], text=True).splitlines()
    return {line.split("\t")[0] for line in lines} if kind == "words" else kind


def test_every_command_and_flag_is_offered():
    assert offered("dgemma", "") == set(helps.commands())
    assert offered("dgemmad", "-") == helps.long_flags("dgemmad")
    for command in helps.commands():
        assert offered("dgemma", command, "-") == helps.long_flags("dgemma", command)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("dgemma --socket chat --no-ring sta", {"status"}),
        ("dgemma --socket=x top --int", {"--interval"}),
        ("dgemma hello sta", set()),
        ("dgemma hello --max", {"--max-tokens"}),
        ("dgemma --tool-choice ", {"auto", "none", "required"}),
        ("dgemma --seed ", set()),
        ("dgemma pick --priority=b", {"background"}),
        ("dgemma -f ", "files"),
        ("dgemma edit shorten ", "files"),
        ("dgemma convert ", "files"),
        ("dgemma models ", {"list", "use", "rm"}),
        ("dgemma models use ", set()),
        ("dgemma pull ", {"gemma4", "pictures", "speech", "vision"}),
        ("dgemmad --model ", "files"),
        ("dgemmad --tier ", {"auto", "matrix", "portable"}),
    ],
)
def test_what_fits_the_place(line, expected):
    assert offered(*line.split(" ")) == expected


SHELLS = {
    "bash": ("bash --norc", "source dgemma.bash"),
    "zsh": ("zsh -f", "fpath+=($PWD); autoload compinit; compinit -uD"),
    "fish": ("fish --no-config", "source $PWD/dgemma.fish; source $PWD/dgemmad.fish"),
}
# What is typed, and the line after Tab.
TYPED = [
    ("dgemma toke", "dgemma tokenize"),
    ("dgemma top --inte", "dgemma top --interval"),
    ("dgemma --priority=b", "dgemma --priority=background"),
    ("dgemma 'a b' --priority i", "dgemma 'a b' --priority interactive"),
    ("dgemma -f two", "dgemma -f two\\ words.gguf"),
    ("dgemmad --model=tw", "dgemmad --model=two\\ words.gguf"),
    ("dgemmad --tier m", "dgemmad --tier matrix"),
]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_in_a_real_shell(shell, tmp_path):
    if not (shutil.which(shell) and shutil.which("tmux")):
        pytest.skip(f"needs {shell} and tmux")
    script = (SOURCE / f"completions/dgemma.{shell}").read_text().replace("@complete@", str(COMPLETE))
    for name in (f"dgemma.{shell}", f"dgemmad.{shell}", "_dgemma", "two words.gguf"):
        (tmp_path / name).write_text(script)
    environment = {"PATH": f"{BUILD}:{os.environ['PATH']}", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}

    def tmux(*arguments):
        command = ["tmux", "-S", "tmux", "-f", os.devnull, *arguments]
        return subprocess.check_output(command, text=True, cwd=tmp_path, env=environment)

    def wait_for(text):
        wait_until(lambda: text in tmux("capture-pane", "-p"), f"{shell} to show {text}")

    start, load = SHELLS[shell]
    tmux("new-session", "-d", "-x", "200", *start.split())
    try:
        tmux("send-keys", f"{load}; echo load''ed", "Enter")
        wait_for("loaded")
        for typed, completed in TYPED:
            tmux("send-keys", "C-u", typed, "Tab")
            wait_for(completed)
    finally:
        tmux("kill-server")
