"""Fixtures for tests that run the built programs. DG_BUILD_DIR names the build folder."""

import contextlib
import shutil

import pytest

from harness import DEMO_MODEL, TINY_GEMMA4, Daemon
from scripted import ScriptedDaemon
from terminal import Terminal


@pytest.fixture
def start_daemon():
    """Start daemons for this test alone; takes Daemon's arguments."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Daemon(*arguments, **options))


@pytest.fixture(scope="session")
def daemon():
    """A shared daemon on the tiny random model."""
    with Daemon() as shared:
        yield shared


@pytest.fixture(scope="session")
def demo_daemon():
    """A shared daemon on the demo model, which gives right answers."""
    with Daemon(model=DEMO_MODEL) as shared:
        yield shared


@pytest.fixture(scope="session")
def gemma4_daemon():
    """A shared daemon on the tiny left-to-right model."""
    with Daemon(model=TINY_GEMMA4) as shared:
        yield shared


@pytest.fixture
def client(daemon):
    """A connection that gets its events on the socket."""
    with daemon.connect() as connection:
        yield connection


@pytest.fixture(params=["socket", "ring"])
def any_client(request, daemon):
    """A connection of each kind in turn."""
    with daemon.connect(ring=request.param == "ring") as connection:
        yield connection


@pytest.fixture
def scripted():
    with contextlib.closing(ScriptedDaemon()) as stand_in:
        yield stand_in


@pytest.fixture
def terminal(scripted):
    """A terminal whose dgemma talks to `scripted`."""
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with contextlib.closing(Terminal(scripted)) as window:
        yield window
