#!/usr/bin/env python3
"""Scores schemas and forced calls on the demo model, both where it is right unaided and where it is not."""

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dgtools import client
from dgtools.cases import Case, Map
from dgtools.demo.tasks import fresh_cases
from dgtools.evaluation import evaluate

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


class JsonCase(Case):
    """Right if it has the same value, however that is spelt."""

    def fault(self, result: Map) -> str | None:
        right = result["finish"] == "stop" and json.loads(result["text"]) == json.loads(self.text or "")
        return None if right else f"wanted {self.text}, got {result['text']}"


def record(required: list[str], **properties: Map) -> Map:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


PERSON = record(["name", "age"], name=TEXT, age=INTEGER, city=TEXT)


def with_options(case: Case, **options: Any) -> Case:
    return dataclasses.replace(case, request=case.request | options)


def shaped(schema: Map, wanted: Callable[[Any], Any]) -> Callable[[Case], Case]:
    """`wanted` turns the model's usual answer into the one that the schema asks for."""

    def make(case: Case) -> Case:
        answer = json.dumps(wanted(json.loads(case.text or "")))
        return JsonCase(case.task, case.request | {"schema": schema}, text=answer)

    return make


def named(case: Case) -> Case:
    assert case.call
    return with_options(case, tool_choice={"name": case.call["name"]})


ROWS: list[tuple[str, str, Callable[[Case], Case]]] = [
    ("extract, no schema", "extract", with_options),
    ("extract, its schema", "extract", shaped(PERSON, lambda person: person)),
    ("think, no schema", "think", with_options),
    ("think, an integer", "think", shaped(INTEGER, int)),
    ("call, auto", "call", with_options),
    ("call, required", "call", lambda case: with_options(case, tool_choice="required")),
    ("call, named", "call", named),
    (
        "only the name",
        "extract",
        shaped(record(["name"], name=TEXT), lambda person: {"name": person["name"]}),
    ),
    (
        "the age as a string",
        "extract",
        shaped(
            record(["name", "age"], name=TEXT, age=TEXT, city=TEXT),
            lambda person: person | {"age": str(person["age"])},
        ),
    ),
    (
        "one more key",
        "extract",
        shaped(
            record(["name", "age", "ok"], name=TEXT, age=INTEGER, city=TEXT, ok={"const": True}),
            lambda person: person | {"ok": True},
        ),
    ),
    (
        "inside a list",
        "extract",
        shaped({"type": "array", "items": PERSON, "minItems": 1}, lambda person: [person]),
    ),
    ("a sum as a string", "think", shaped(TEXT, str)),
]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--number", type=int, default=100, help="of cases for each row (100)")
    parser.add_argument("--schema-prompt", action="store_true", help="show the schema even to the demo model")
    parser.add_argument("--model", type=Path, help="for --dgemmad")
    client.add_daemon_options(parser)
    options = parser.parse_args()
    settings = {"schema_prompt": options.schema_prompt or None, "max_tokens": 96}
    with client.connected(options) as daemon:
        for title, task, change in ROWS:
            cases = [change(case) for case in fresh_cases(task, max(options.number, 1), 0)]
            score = evaluate(daemon, cases, 8, settings)
            print(f"{title:24}{score.accuracy:8.0%} right{score.steps / score.cases:7.1f} steps", flush=True)
    return True


if __name__ == "__main__":
    client.run_command(main)
