"""Where the programs and models are, and a private dgemmad to test against."""

import json
import os
import pathlib
import shutil
import subprocess
import tempfile
import time

import pytest

from protocol import TIMEOUT, Client

SOURCE = pathlib.Path(__file__).resolve().parents[3]
BUILD = pathlib.Path(os.environ.get("DG_BUILD_DIR", SOURCE / "build"))
CONFORMANCE = pathlib.Path(os.environ.get("DG_CONFORMANCE", SOURCE.parent / "shared/conformance"))
CASES = CONFORMANCE.parent / "cases"
DEMO_MODEL = SOURCE / "model/demo.gguf"
TINY_MODEL = SOURCE / "tests/data/tiny/tiny.gguf"  # random weights
TINY_GEMMA4 = SOURCE / "tests/data/tiny-gemma4/tiny-gemma4.gguf"  # the same, left to right
TINY_VISION = SOURCE / "tests/data/tiny-vision/tiny-vision.gguf"  # a tower for both


def private_environment(folder):
    """The environment, without anything that leads to the user's own daemon, settings or chats."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DGEMMA_")}
    for name in ("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        environment[name] = str(folder)
    environment["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={folder}/bus"
    return environment | {"DGEMMA_SOCKET": str(folder / "socket"), "LC_ALL": "C.UTF-8"}


def vulkan_device(tier):
    """The name of a device with that tier. Skips the test if there is none."""
    devices = json.loads(subprocess.check_output([BUILD / "dgemmad", "--devices", "--json"], timeout=TIMEOUT))
    able = [device["device"] for device in devices if tier in device["tiers"]]
    if not able:
        pytest.skip(f"no Vulkan device has the {tier} tier")
    return able[0]


def wait_until(condition, what):
    """Poll until the condition is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def fall_behind(client, observer, size):
    """Leave over `size` bytes waiting in the daemon for `client`, until it next reads."""
    name = str(id(client))
    client.call("hello", client=name)
    tokens = client.call("tokenize", text="<|channel>", special=True)["tokens"][-1:] * 50_000

    def entry():
        return next(row for row in observer.call("status")["client_list"] if row["name"] == name)

    while (before := entry()["backlog_bytes"]) <= size:
        client.send("detokenize", tokens=tokens)
        wait_until(lambda: entry()["backlog_bytes"] > before, "the answer")


class Daemon:
    """A dgemmad in a folder of its own. `wait` is "ready", "listening" or None."""

    def __init__(
        self,
        *arguments,
        model=TINY_MODEL,
        device="reference",
        wait="ready",
        environment=None,
        program=BUILD / "dgemmad",
    ):
        # pytest's own folders can be too long for a socket's address.
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="dgemma-"))
        self.socket = self.folder / "socket"
        self.environment = private_environment(self.folder) | (environment or {})
        self.clients = []
        command = [program, "--socket", self.socket]
        command += ["--model", model] if model else []
        command += ["--device", device] if device else []
        with open(self.folder / "log", "wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            if wait:
                wait_until(lambda: self._has_reached(wait), f"dgemmad to be {wait}")
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _has_reached(self, stage):
        assert self.process.poll() is None, f"dgemmad exited with {self.process.returncode}:\n{self.log}"
        try:
            with Client(self.socket) as client:
                return stage == "listening" or client.call("status")["state"] != "loading"
        except (OSError, EOFError):
            return False

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def connect(self, ring=False):
        self.clients.append(Client(self.socket, ring))
        return self.clients[-1]

    def stop(self):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()

    def close(self):
        """Stop and clean up. A daemon that died of a signal, or does not stop cleanly, fails the test."""
        for client in self.clients:
            client.close()
        was_running = self.process.poll() is None
        status, log = self.stop(), self.log
        shutil.rmtree(self.folder)
        killed_by_test = status == -9
        assert status == 0 or (not was_running and (status > 0 or killed_by_test)), f"exit {status}:\n{log}"
