"""Calls fail inside dgemmad. Each request ends with its answer or a named error, and the next one works."""

import itertools
import os
import re
import shutil
import subprocess

import pytest

from faults import EXHAUSTIVE, Family, Manner, Saboteur, Tally, outcome, victims
from harness import BUILD, DEMO_MODEL, SOURCE, TINY_GEMMA4, TINY_MODEL, TINY_VISION, vulkan_device, wait_until
from protocol import TIMEOUT, Client, RemoteError, user

SHORT = {"seed": 1, "steps": 2, "width": 4, "max_tokens": 8}
PLAIN = {"prompt": "a", "ignore_end": True} | SHORT
STREAMED = PLAIN | {"stream": True, "drafts": True}
OBJECT = {
    "properties": {"a": {"$ref": "#/$defs/a"}},
    "required": ["a"],
    "type": "object",
    "$defs": {"a": {"anyOf": [{"const": "b"}, {"type": "integer", "minimum": 3, "maximum": 9}]}},
}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": OBJECT}}]
HISTORY = [
    *user("a"),
    {"role": "assistant", "tool_calls": [{"id": "1", "name": "f", "arguments": {"a": [1.5]}}]},
    {"role": "tool", "tool_call_id": "1", "content": "b"},
]
GUIDED = {"seed": 1, "steps": 1, "width": 8, "max_tokens": 24}
REQUESTS = {
    "stream": ("generate", STREAMED),
    "chat": ("generate", {"messages": user("a"), "think": True, "stop": ["zz"]} | SHORT),
    "schema": ("generate", {"prompt": "a", "schema": OBJECT} | GUIDED),
    "call": ("generate", {"messages": user("a"), "tools": TOOLS, "tool_choice": "required"} | GUIDED),
    "template": ("generate", {"prompt": "a", "template": ["a", {"gap": 3, "draft": "b"}]} | GUIDED),
    "fill": ("fill", {"before": "a b\n" * 40, "after": "c\n" * 9, "window": 64} | SHORT),
    "pick": ("pick", {"text": "a", "question": "b", "choices": ["c", "d"], "width": 4}),
    "read": ("read", {"tokens": [2], "canvas": [9], "after": [{"canvas": [8], "temperature": 1}]}),
    "render": ("render", {"messages": HISTORY, "tools": TOOLS, "schema": OBJECT}),
    "tokenize": ("tokenize", {"text": "naïve " * 1000}),
    "detokenize": ("detokenize", {"tokens": list(range(300, 600))}),
    "status": ("status", {}),
}
MEMORY = Family.HEAP | Family.LIBUV
LAPSES = [Manner.ONCE, Manner.FROM_THEN_ON]


@pytest.fixture
def saboteur():
    with Saboteur() as steering:
        yield steering


def is_at_rest(daemon):
    with Client(daemon.socket) as client:
        status = client.call("status")
    return (status["clients"], status["requests"], status["cache"]["pages_used"]) == (1, 0, 0)


def sweep(saboteur, daemon, request, families, sample, codes, manners=LAPSES, ring=False, before=None):
    def attempt(*fault):
        if before:
            before()
        with saboteur.failing(*fault):
            return outcome(daemon, *request, ring)

    tally = Tally(attempt(0), *codes)
    assert attempt(families, 2**31) == tally.right and not isinstance(tally.right, RemoteError), tally.right
    for victim in victims(saboteur.board.calls, sample):
        for manner in manners:
            found = attempt(families, victim, manner)
            fault = (victim, manner, saboteur.board.struck)
            tally.add(found, fault)
            assert outcome(daemon, *request, ring) == tally.right, fault
    wait_until(lambda: is_at_rest(daemon), "every page to be released")
    tally.conclude()


@pytest.mark.parametrize("name", REQUESTS)
def test_each_allocation_of_a_request(saboteur, name):
    with saboteur.start("--context", 512) as daemon:
        sample = 2 if name in ("schema", "call") else 5  # those take many steps
        sweep(saboteur, daemon, REQUESTS[name], MEMORY, sample, ["out_of_memory"], ring=name == "stream")


def sweep_image(saboteur, daemon, families, sample, codes, manners, loads):
    """Each attempt has another picture, so the tower runs. Its answer is what a second try gives."""
    colours = itertools.count()

    def attempt(*fault):
        part = {"type": "image", "width": 2, "height": 1, "pixels": next(colours).to_bytes(2, "little") * 3}
        options = {"messages": user([part]), "image_tokens": 70} | SHORT | {"max_tokens": 4}
        if loads:
            outcome(daemon, "unload", {})
            outcome(daemon, *ONE_BLOCK)
        with saboteur.failing(*fault):
            found = outcome(daemon, "generate", options)
        tally.right = outcome(daemon, "generate", options)
        assert not isinstance(tally.right, RemoteError), (fault, tally.right)
        return found

    tally = Tally(None, *codes)
    attempt(0)
    assert attempt(families, 2**31) == tally.right
    for victim in victims(saboteur.board.calls, sample):
        for manner in manners:
            tally.add(attempt(families, victim, manner), (victim, manner, saboteur.board.struck))
    wait_until(lambda: is_at_rest(daemon), "every page to be released")
    tally.conclude()


@pytest.mark.parametrize("loads", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_allocation_of_an_image(saboteur, loads):
    with saboteur.start("--context", 256, "--vision", TINY_VISION, device="cpu") as daemon:
        sweep_image(saboteur, daemon, MEMORY, 12 if loads else 3, ["out_of_memory"], LAPSES, loads)


def test_no_memory_never_passes_for_a_fault_of_the_schema(saboteur):
    """The refusal gives the length of the shortest call, and so shows what was compiled without a step."""
    options = {"messages": user("a"), "tools": TOOLS, "tool_choice": "required", "max_tokens": 1}
    with saboteur.start() as daemon:
        right = outcome(daemon, "generate", options)
        assert "needs" in right.message
        for victim in range(1, saboteur.count(Family.HEAP, lambda: outcome(daemon, "generate", options)) + 1):
            with saboteur.failing(Family.HEAP, victim):
                error = outcome(daemon, "generate", options)
            assert error.code == "out_of_memory" or error.message == right.message, victim


@pytest.mark.parametrize("name", ["stream", "schema", "template"])
def test_each_allocation_left_to_right(saboteur, name):
    with saboteur.start("--context", 512, model=TINY_GEMMA4) as daemon:
        sweep(saboteur, daemon, REQUESTS[name], MEMORY, 2, ["out_of_memory"])


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_each_allocation_of_a_reload(saboteur, tmp_path, device):
    model = shutil.copyfile(TINY_MODEL, tmp_path / "model.gguf")
    (tmp_path / "conf").write_text("context = 64\n")
    with saboteur.start("--config", tmp_path / "conf", model=model, device=device) as daemon:
        right = outcome(daemon, "generate", PLAIN)

        def serve_and_renew():
            assert outcome(daemon, "generate", PLAIN) == right
            shutil.copyfile(TINY_MODEL, tmp_path / "new.gguf").rename(model)

        sweep(saboteur, daemon, ("reload", {}), MEMORY, 6, ["out_of_memory"], before=serve_and_renew)


def test_each_allocation_of_the_start(saboteur):
    def start():
        with saboteur.start("--context", 64, wait=None) as daemon:
            wait_until(lambda: daemon.process.poll() is not None or "ready" in daemon.log, "the start")
            return daemon.process.poll(), daemon.log.splitlines()[-1]

    for victim in victims(saboteur.count(Family.HEAP, start), 8):
        with saboteur.failing(Family.HEAP, victim):
            status, last_line = start()
        assert status is None or (status == 1 and re.search("memory|reserve|thread", last_line)), victim
    print(f" {victim} faults")


def test_each_allocation_of_the_command(saboteur, demo_daemon):
    def ask():
        command = [BUILD / "faulty-dgemma", "--seed", "1", "--width", "8", "Count from 7 to 9"]
        environment = demo_daemon.environment | {"DG_SWITCHBOARD": saboteur.file.name}
        return subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=TIMEOUT)

    for victim in victims(saboteur.count(Family.HEAP, ask), 6):
        with saboteur.failing(Family.HEAP, victim):
            result = ask()
        named = result.returncode == 1 and b"memory" in result.stderr
        assert named or (result.returncode, result.stdout) == (0, b"7 8 9\n"), (victim, result)
    print(f" {victim} faults")


@pytest.mark.parametrize(
    "name",
    ["alpha.png", *(pytest.param(name, marks=pytest.mark.slow) for name in ("turned.jpg", "turned.webp"))],
)
def test_each_allocation_of_the_command_with_an_image(saboteur, start_daemon, name):
    daemon = start_daemon("--context", 256, "--vision", TINY_VISION, device="cpu")

    def ask():
        command = [
            BUILD / "faulty-dgemma",
            "--seed",
            "1",
            "--steps",
            "1",
            "--width",
            "4",
            "--max-tokens",
            "4",
        ]
        command += ["--image-tokens", "70", "--image", SOURCE / "tests/data/images" / name, "What?"]
        environment = daemon.environment | {"DG_SWITCHBOARD": saboteur.file.name}
        return subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=TIMEOUT)

    ask()  # from here on its pages are cached
    right = ask()
    assert right.stdout, right
    for victim in victims(saboteur.count(Family.HEAP, ask), 6):
        with saboteur.failing(Family.HEAP, victim):
            result = ask()
        named = result.returncode == 1 and b"memory" in result.stderr
        assert named or (result.returncode, result.stdout) == (right.returncode, right.stdout), (
            victim,
            result,
        )
    print(f" {victim} faults")


def test_libuv_needs_no_memory_once_it_serves(saboteur):
    """It aborts where it finds none."""
    with saboteur.start() as daemon, saboteur.failing(Family.LIBUV):
        for client in [daemon.connect() for _ in range(300)]:
            client.call("hello")
        assert client.call("tokenize", text="a" * 9000)["tokens"]
        assert saboteur.board.calls == 0


@pytest.fixture(scope="module")
def on_vulkan():
    device = vulkan_device("portable")
    with (
        Saboteur() as saboteur,
        saboteur.start("--tier", "portable", "--context", 64, device=device) as daemon,
    ):
        yield saboteur, daemon


DEVICE_FAULTS = {
    "device memory": (Family.VULKAN_MEMORY, ["out_of_memory"]),
    "host memory": (Family.HEAP, ["out_of_memory"]),
    "loss": (Family.VULKAN_LOSS, ["device_lost"]),
}
ONE_BLOCK = ("generate", STREAMED | {"max_tokens": 4})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["device memory", "loss"])
def test_each_vulkan_call_of_a_step(on_vulkan, name):
    families, codes = DEVICE_FAULTS[name]
    sweep(*on_vulkan, ONE_BLOCK, families, 1 if name == "loss" else 6, codes, [Manner.ONCE])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["device memory", "loss"])
def test_each_vulkan_call_of_the_tower(saboteur, name):
    families, codes = DEVICE_FAULTS[name]
    arguments = ["--tier", "portable", "--context", 256, "--vision", TINY_VISION]
    with saboteur.start(*arguments, device=vulkan_device("portable")) as daemon:
        sweep_image(saboteur, daemon, families, 3, codes, [Manner.ONCE], loads=name != "loss")


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "product"), [(2, "Q8_0"), (4, "Q4_K"), (6, "BF16")])
def test_a_tier_that_fails_its_check_gives_way_to_the_next(victim, product):
    """Each known product is two dispatches, of which the first packs its matrix."""
    with Saboteur() as saboteur, saboteur.failing(Family.VULKAN_RESULT, victim):
        daemon = saboteur.enter_context(saboteur.start(device=vulkan_device("matrix")))
        status = daemon.connect().call("status")
        assert status["tier"] == "portable" and f"got a {product} product" in status["fallback"]
        assert status["fallback"] in daemon.log


def test_a_gpu_that_fails_every_check_gives_way_to_the_cpu():
    device = vulkan_device("portable")
    with Saboteur() as saboteur, saboteur.failing(Family.VULKAN_RESULT, manner=Manner.FROM_THEN_ON):
        daemon = saboteur.enter_context(saboteur.start(device=device))
        assert daemon.connect().call("status")["tier"] not in ("matrix", "portable")
        assert outcome(daemon, *ONE_BLOCK)[1] == "length"
        shown = subprocess.check_output([BUILD / "dgemma", "status"], env=daemon.environment, text=True)
        assert "cannot run the portable tier" in shown and "cannot run the portable tier" in daemon.log

        asked = saboteur.enter_context(saboteur.start("--tier", "portable", device=device, wait=None))
        assert asked.process.wait(TIMEOUT) == 1 and "cannot run the portable tier" in asked.log


@pytest.mark.slow
@pytest.mark.parametrize("name", DEVICE_FAULTS)
def test_each_call_of_a_load_on_vulkan(on_vulkan, name):
    """Loads are slow, so the sample keeps to their start: the device and its trial upload."""
    (saboteur, daemon), (families, codes) = on_vulkan, DEVICE_FAULTS[name]
    tally = Tally(outcome(daemon, *ONE_BLOCK), *codes)

    def load(victim):
        outcome(daemon, "unload", {})
        with saboteur.failing(families, victim):
            found = outcome(daemon, *ONE_BLOCK)
        if saboteur.board.struck:
            tally.add(found, (victim, saboteur.board.struck))
        return saboteur.board.struck

    if EXHAUSTIVE:
        while load(tally.total() + 1):
            pass
    else:
        for victim in {"device memory": victims(40, 3), "host memory": range(26, 33), "loss": [1, 2]}[name]:
            load(victim)
    assert outcome(daemon, *ONE_BLOCK) == tally.right
    tally.conclude()


@pytest.mark.slow
def test_a_full_disk_costs_only_the_pipeline_cache(saboteur, tmp_path):
    arguments = ["--tier", "portable", "--context", 64]
    options = {"device": vulkan_device("portable"), "environment": {"CACHE_DIRECTORY": str(tmp_path)}}
    with (
        saboteur.failing(Family.DISK, 1, Manner.FROM_THEN_ON),
        saboteur.start(*arguments, **options) as daemon,
    ):
        assert daemon.connect().call("generate", **ONE_BLOCK[1])["finish"] == "length"
    assert saboteur.board.struck and os.listdir(tmp_path) == []


def test_the_daemon_is_killed_at_each_point(saboteur):
    """The command ends, with no more than the start of the answer. The next daemon takes over the socket."""

    def ask(daemon):
        command = [BUILD / "dgemma", "--seed", "1", "Count from 7 to 9"]
        return subprocess.run(
            command, env=daemon.environment, input=b"", capture_output=True, timeout=TIMEOUT
        )

    points = Family.HEAP | Family.SEND
    with saboteur.start("--context", 64, model=DEMO_MODEL, device="cpu") as first:
        count = saboteur.count(points, lambda: ask(first))
        first.process.kill()
        first.process.wait()
        for victim in victims(count, 3):
            with saboteur.start(
                "--context", 64, "--socket", first.socket, model=DEMO_MODEL, device="cpu", wait=None
            ) as heir:
                wait_until(lambda: "ready" in heir.log, "the next daemon")  # noqa: B023
                with saboteur.failing(points, victim, Manner.KILL):
                    result = ask(first)
                heir.process.kill()
                heir.process.wait()
            assert b"7 8 9".startswith(result.stdout.strip()), victim
            if result.returncode:
                assert result.returncode in (1, 3) and b"lost the connection" in result.stderr, victim
            else:
                assert result.stdout == b"7 8 9\n"
    print(f" {victim} faults")


@pytest.mark.parametrize("ring", [False, True])
def test_stopping_does_not_wait_for_a_batch(saboteur, ring):
    with saboteur.start() as daemon, saboteur.failing(Family.BATCH):
        client = daemon.connect(ring=ring)
        requests = [client.send("generate", **STREAMED) for _ in range(3)]
        client.call("status")
        wait_until(lambda: saboteur.board.struck, "the batch")
        assert daemon.stop() == 0 and not daemon.socket.exists()
        client.send_message = lambda _: None  # there is nobody left to acknowledge to
        for request in requests:
            with pytest.raises(RemoteError, match="shutting_down"):
                client.result(request)
            assert client.events[request][-1]["type"] == "done"
