"""The demo model gives right answers on every back end, and the measuring commands work."""

import json
import re
import subprocess
import sys

import pytest

from dgtools.demo import prompts, tokenizer
from dgtools.demo.tasks import TASKS, fresh_cases
from harness import BUILD, DEMO_MODEL, SOURCE, TINY_MODEL, vulkan_device
from protocol import TIMEOUT, user

CASES_A_TASK = 2


def run_script(name, *arguments):
    command = [sys.executable, SOURCE / "scripts" / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def evaluate(daemon, *arguments):
    return run_script("evaluate.py", "--socket", daemon.socket, *arguments)


def assert_answers_every_task(daemon):
    run = evaluate(
        daemon, *(f"--task={task}" for task in TASKS), "--number", CASES_A_TASK, "--least", 100, "--json"
    )
    assert run.returncode == 0, run.stdout + run.stderr
    scores = json.loads(run.stdout)
    assert {task: score["right"] for task, score in scores.items()} == dict.fromkeys(TASKS, CASES_A_TASK)


def test_the_reference_answers_every_task(demo_daemon):
    assert_answers_every_task(demo_daemon)


@pytest.mark.slow
@pytest.mark.parametrize("tier", ["portable", "matrix"])
def test_vulkan_answers_every_task(start_daemon, tier):
    assert_answers_every_task(
        start_daemon("--tier", tier, "--context", 2048, model=DEMO_MODEL, device=vulkan_device(tier))
    )


@pytest.mark.slow
def test_a_card_smaller_than_the_model_answers_within_its_budget(start_daemon):
    options = {"model": DEMO_MODEL, "device": vulkan_device("portable")}
    flags = ["--tier", "portable", "--context", 2048, "--vram"]
    refused = start_daemon(*flags, "1M", wait=None, **options)
    assert refused.process.wait(TIMEOUT) == 1
    least = int(float(re.search(r"needs ([\d.]+) MiB", refused.log)[1]) * 2**20)
    budget = least + 2**17  # the message rounds to a tenth
    daemon = start_daemon(*flags, budget, **options)
    client = daemon.connect()
    assert "stay in host memory" in daemon.log
    assert 0 < client.call("status")["memory"]["device_bytes"] <= budget
    reply = client.call("generate", messages=user("Count from 7 to 12"), seed=1)
    assert re.findall(r"\d+", reply["text"]) == list(map(str, range(7, 13)))


def test_a_refusal_is_not_silently_scored(demo_daemon):
    run = evaluate(demo_daemon, "--task=count", "--number=2", "--set=width=64")
    assert "count: 2 refused, such as: width is 64" in run.stderr


def test_the_daemon_encodes_prompts_as_the_trainer_does(demo_daemon):
    vocabulary = tokenizer.build()
    with demo_daemon.connect() as client:
        for task in TASKS:
            for case in map(prompts.as_chat, fresh_cases(task, 60, seed=1)):
                text = prompts.prompt_text(case.request)
                rendered = client.call("render", **case.request)
                assert (rendered["text"], rendered["tokens"]) == (text, vocabulary.encode(text))


def test_own_cases_are_scored_by_task(demo_daemon, tmp_path):
    examples = re.search(
        "```json\n(.*?)```", (SOURCE / "docs/internals/evaluation.md").read_text(), re.DOTALL
    )[1]
    wrong = json.loads(examples.splitlines()[0]) | {"text": "8"}
    refused = {"task": "refused", "request": {"promt": "a"}, "text": "a"}
    (tmp_path / "cases.jsonl").write_text(f"{examples}{json.dumps(wrong)}\n{json.dumps(refused)}\n")
    run = evaluate(demo_daemon, "--cases", tmp_path / "cases.jsonl", "--json", "--least", 60)
    scores = json.loads(run.stdout)
    counts = {task: (score["right"], score["cases"]) for task, score in scores.items()}
    assert counts == {"sums": (1, 2), "calls": (1, 1), "summaries": (1, 1), "refused": (0, 1)}
    assert "promt" in scores["refused"]["failures"][0]["fault"]
    assert run.returncode == 1 and "sums scores 50.0%" in run.stderr


def test_settings_reach_the_daemon_and_a_baseline_is_enforced(daemon, tmp_path):
    (tmp_path / "scores.json").write_text(json.dumps({"sort": {"right": 1, "cases": 2}}))
    settings = "--set", "steps=3", "--set", "min_steps=3", "--set", "max_tokens=4", "--set", "ignore_end=true"
    run = evaluate(daemon, "--task", "sort", "--number", 2, *settings, "--baseline", tmp_path / "scores.json")
    assert re.search(r"sort +2 +0\.0% +3\.0 .* -50\.0 points", run.stdout), run.stdout + run.stderr
    assert run.returncode == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "stpes=1"], "no option stpes"),
        (["--task", "sing"], "no task sing"),
        (["--cases", "absent"], "absent"),
    ],
)
def test_a_mistake_gets_one_line(daemon, arguments, cause):
    run = evaluate(daemon, "--number", 1, *arguments)
    assert run.returncode == 1 and cause in run.stderr and run.stderr.count("\n") == 1


def test_no_daemon_gets_one_line(tmp_path):
    run = run_script("evaluate.py", "--number", 1, "--socket", tmp_path / "none")
    assert run.returncode == 1 and "no daemon at" in run.stderr and run.stderr.count("\n") == 1


def test_the_client_benchmark_starts_a_daemon_and_reports():
    private = "--dgemmad", BUILD / "dgemmad", "--model", TINY_MODEL, "--device", "reference"
    run = run_script(
        "client-benchmark.py", *private, "--prompt", 8, "--tokens", 30, "--steps", 3, "--runs", 1, "--json"
    )
    assert run.returncode == 0, run.stderr
    assert all(json.loads(run.stdout)[name] > 0 for name in ("draft_ms", "tok_s", "tok_s_cached"))
