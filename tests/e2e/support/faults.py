"""A dgemmad whose calls fail on demand (tests/faults/), and the rule that requests must then keep to.

DG_SWEEP=all makes every call fail in turn. By default a seeded sample of them does."""

import collections
import contextlib
import ctypes
import enum
import itertools
import mmap
import os
import random
import tempfile

import pytest

from harness import BUILD, Daemon
from protocol import Client, RemoteError, joined

EXHAUSTIVE = os.environ.get("DG_SWEEP") == "all"
PROGRAM = BUILD / "faulty-dgemmad"
NEVER = 2**32 - 1

Family = enum.IntFlag("Family", "HEAP LIBUV VULKAN_MEMORY VULKAN_LOSS SEND DISK VULKAN_RESULT BATCH")
Manner = enum.IntEnum("Manner", "ONCE FROM_THEN_ON KILL", start=0)


class Switchboard(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint32) for name in ("families", "victim", "manner", "calls")]
    _fields_ += [("struck", ctypes.c_char * 48)]


class Saboteur(contextlib.ExitStack):
    """Starts daemons, and steers whichever is running."""

    def __init__(self):
        super().__init__()
        if not PROGRAM.exists():
            pytest.skip("needs faulty-dgemmad, which `make check` builds")
        self.file = self.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        self.file.truncate(ctypes.sizeof(Switchboard))
        self.board = Switchboard.from_buffer(mmap.mmap(self.file.fileno(), 0))

    def start(self, *arguments, environment=None, **options):
        environment = {"DG_SWITCHBOARD": self.file.name} | (environment or {})
        return Daemon(*arguments, program=PROGRAM, environment=environment, **options)

    @contextlib.contextmanager
    def failing(self, families, victim=1, manner=Manner.ONCE):
        board = self.board
        board.victim, board.manner, board.calls, board.struck = victim, manner, 0, b""
        board.families = families
        try:
            yield
        finally:
            board.families = 0

    def count(self, families, action):
        with self.failing(families, NEVER):
            action()
        assert self.board.calls, "nothing to fail"
        return self.board.calls


def victims(count, sample):
    calls = range(1, count + 1)
    return calls if EXHAUSTIVE else sorted(random.Random(1).sample(calls, min(sample, count)))


def gist(result):
    """What must repeat of a result."""
    calls = [(call["name"], call["arguments"]) for call in result.get("calls", [])]
    return [calls, *(result.get(name) for name in ("finish", "text", "thought", "tokens", "choice", "state"))]


def perform(client, method, options):
    """Run a request, and check the shape of its stream."""
    request = client.send(method, **options)
    try:
        result = client.result(request)
    except RemoteError as error:
        events = client.events[request]
        assert not events or events[-1]["error"]["code"] == error.code
        raise
    if options.get("stream"):
        assert client.events[request][-1]["finish"] == result["finish"]
        result["text"] = joined(client.events[request])
    return gist(result)


def outcome(daemon, method, options, ring=False):
    """The gist of the answer on a new connection, or the error. A hang-up without a cause raises."""
    with Client(daemon.socket) as client:
        try:
            if ring:
                client.call("hello", ring=True)
            return perform(client, method, options)
        except RemoteError as error:
            return error
        except (EOFError, ConnectionError):
            client.wait_closed()
            for error, _ in itertools.islice(client.responses.values(), 1 if ring else 0, None):
                return RemoteError(error)
            if not client.closing:
                raise
            return client.closing


class Tally(collections.Counter):
    """Checks outcomes, and counts them for `pytest -s` to show."""

    def __init__(self, right, *codes):
        super().__init__()
        self.right, self.codes = right, codes

    def add(self, found, fault):
        failed = isinstance(found, RemoteError)
        assert (found.code in self.codes and found.message) if failed else found == self.right, (fault, found)
        self[found.code if failed else "answered"] += 1

    def conclude(self):
        print(f" {self.total()} faults: {dict(self)}")
        assert self.total() > self["answered"], "no fault had any effect"
