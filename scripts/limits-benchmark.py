#!/usr/bin/env python3
"""What dgemmad spends on ten times an input, and on one past its limit. Needs only msgpack.

Each case runs on a fresh daemon, whose processor time and peak memory are read from /proc."""

import argparse
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dgtools import client
from dgtools.cases import Map

BATCH_SECONDS = 0.1  # a request is repeated for so long, to rise above the clock's grain
ASK = [{"role": "user", "content": "a"}]
NO_ROOM = {"width": 4096}  # refused only once the prompt and the schema have been prepared


class Case(NamedTuple):
    name: str
    method: str
    options: Callable[[int], Map]
    large: int  # within the limits; a tenth of it is timed too
    past: int = 0


def tool(index: int) -> Map:
    parameters = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    return {"type": "function", "function": {"name": f"tool_{index}", "parameters": parameters}}


def calls(count: int) -> list[Map]:
    made = [{"id": f"c{i}", "name": "f", "arguments": {"a": i}} for i in range(count)]
    results = [{"role": "tool", "tool_call_id": f"c{i}", "content": "ok"} for i in range(count)]
    return [*ASK, {"role": "assistant", "tool_calls": made}, *results]


def turns(count: int) -> list[Map]:
    return [{"role": ("user", "assistant")[i % 2], "content": f"turn {i}"} for i in range(count + 1)]


def properties(count: int) -> Map:
    names = [f"key_{i}" for i in range(count)]
    return {
        "properties": {name: {"type": "integer", "maximum": i} for i, name in enumerate(names)},
        "required": names,
    }


def definitions(count: int) -> Map:
    known = {f"d{i}": {"const": i} for i in range(count)}
    return {"$defs": known, "anyOf": [{"$ref": f"#/$defs/{name}"} for name in known]}


def nested(depth: int) -> Map:
    return {"items": nested(depth - 1)} if depth else {}


def compiled(schema: Callable[[int], Map]) -> Callable[[int], Map]:
    return lambda size: {"prompt": "a", "schema": schema(size)} | NO_ROOM


def reply(size: int) -> Map:
    return {"prompt": "a", "max_tokens": size, "steps": 1, "seed": 1, "ignore_end": True, "stream": True}


CASES = [
    Case("prose, bytes", "tokenize", lambda n: {"text": "the cat " * (n // 8)}, 4_000_000, 17 << 20),
    Case("one word, bytes", "tokenize", lambda n: {"text": "the" * (n // 3)}, 4_000_000),
    Case("spaces, bytes", "tokenize", lambda n: {"text": " " * n}, 4_000_000),
    Case("ids", "detokenize", lambda n: {"tokens": [300] * n}, 1_000_000, 1 << 20),
    Case("a prompt, bytes", "generate", lambda n: {"prompt": "the" * (n // 3)}, 0, 16_000_000),
    Case("messages", "render", lambda n: {"messages": turns(n)}, 100_000, 300_000),
    Case("calls in a message", "render", lambda n: {"messages": calls(n)}, 500, 50_000),
    Case("tools", "render", lambda n: {"messages": ASK, "tools": [tool(i) for i in range(n)]}, 10_000),
    Case(
        "forced tools",
        "generate",
        lambda n: (
            {"messages": ASK, "tools": [tool(i) for i in range(n)], "tool_choice": "required"} | NO_ROOM
        ),
        2_000,
    ),
    Case("properties", "generate", compiled(properties), 500, 100_000),
    Case(
        "enum values",
        "generate",
        compiled(lambda n: {"enum": [f"v{i}" for i in range(n)]}),
        50_000,
        1_000_000,
    ),
    Case("$defs in a union", "generate", compiled(definitions), 2_000, 100_000),
    Case("nesting, levels", "generate", compiled(nested), 20, 500),
    Case(
        "template pieces",
        "generate",
        lambda n: {"prompt": "a", "template": ["a", {"gap": 1}] * (n // 2)} | NO_ROOM,
        4_000,
        400_000,
    ),
    Case("a file to fill, bytes", "fill", lambda n: {"before": "a line\n" * (n // 7)} | NO_ROOM, 10_000_000),
    Case("choices", "pick", lambda n: {"text": "a", "question": "b", "choices": ["c"] * n}, 0, 1_000_000),
    Case(
        "stop strings",
        "generate",
        lambda n: reply(1) | {"stop": [f"{i:1024}" for i in range(n)]} | NO_ROOM,
        60,
        10_000,
    ),
    Case("a reply, tokens", "generate", reply, 1_000),
]


def processor_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # clock_getcpuclockid(3)


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def error_of(daemon: client.Client, method: str, request: Map) -> Map | None:
    with contextlib.suppress(ConnectionError):  # a frame past the limits is refused before it has all arrived
        daemon.send(method, request)
    return daemon.response()[1]


def cost_ms(daemon: client.Client, pid: int, case: Case, size: int) -> float:
    """The least of three batches."""
    request, costs = case.options(size), []
    for _ in range(3):
        start, before, count = time.monotonic(), processor_seconds(pid), 0
        while time.monotonic() - start < BATCH_SECONDS:
            error = error_of(daemon, case.method, request)
            if error and not (request.get("width") and "width" in error["message"]):
                raise ValueError(f"{case.name}: {size} was refused: {error['message']}")
            count += 1
        costs.append(1000 * (processor_seconds(pid) - before) / count)
    return min(costs)


def measure(options: argparse.Namespace, case: Case) -> str:
    row = f"| {case.name} |"
    with client.connected(options) as daemon:
        pid = daemon.call("status", {})["pid"]
        if case.large:
            small, large = (cost_ms(daemon, pid, case, size) for size in (case.large // 10, case.large))
            row += f" {case.large:,} | {large:.2f} | {large / small:.1f} |"
        else:
            row += " | | |"
    if not case.past:
        return row + " | | | |"
    with client.connected(options) as daemon:
        pid = daemon.call("status", {})["pid"]
        seconds, mib = processor_seconds(pid), peak_mib(pid)
        error = error_of(daemon, case.method, case.options(case.past))
        spent, grown = 1000 * (processor_seconds(pid) - seconds), peak_mib(pid) - mib
    return row + f" {case.past:,} | `{error and error['code']}` | {spent:.1f} | {grown:.0f} |"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dgemmad", type=Path, required=True, metavar="PROGRAM")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--only", default="", metavar="WORD", help="the cases that have it in their name")
    parser.set_defaults(device="cpu", tier=None, context=None, vram=None)
    options = parser.parse_args()
    print("| Input | Size | ms | Over a tenth of it | Past a limit | Error | ms | MiB |\n" + "|---" * 8 + "|")
    for case in CASES:
        if options.only in case.name:
            print(measure(options, case), flush=True)
    return True


if __name__ == "__main__":
    client.run_command(main)
