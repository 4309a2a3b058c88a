#!/usr/bin/env python3
"""Times generation as a client on the socket sees it, with a forced number of steps. Needs only msgpack."""

import argparse
import json
import statistics
import time
from pathlib import Path
from random import Random

from dgtools import client
from dgtools.cases import Map
from dgtools.workload import FORCED_STEPS, PROMPT_TOKENS, random_ids


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--prompt", type=int, default=PROMPT_TOKENS, metavar="TOKENS", help="random ids (%(default)s)"
    )
    parser.add_argument("--tokens", type=int, default=1024, help="to generate (%(default)s)")
    parser.add_argument("--steps", type=int, default=FORCED_STEPS, help="for each block (%(default)s)")
    parser.add_argument(
        "--runs", type=int, default=3, help="after a warm-up; the median counts (%(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--model", type=Path, help="for --dgemmad")
    client.add_daemon_options(parser)
    options = parser.parse_args()
    if options.steps < 2 or options.runs < 1:
        parser.error("--steps must be at least 2, and --runs at least 1")
    return options


def measure(daemon: client.Client, request: Map) -> dict[str, float]:
    """One reply with drafts and one without, on the same prompt, which the second finds cached."""
    drafts: list[tuple[int, int, float]] = []  # block, step, and when it arrived

    def note(event: Map) -> None:
        if event["type"] == "draft":
            drafts.append((event["block"], event["step"], time.perf_counter()))

    def tokens_a_second(options: Map) -> float:
        start = time.perf_counter()
        result = daemon.call("generate", request | options, note)
        return result["usage"]["output_tokens"] / (time.perf_counter() - start)

    fresh = tokens_a_second({"drafts": True})
    first_block = [(step, arrival) for block, step, arrival in drafts if block == drafts[0][0]]
    if len(first_block) < 2:
        raise ValueError("the daemon sent fewer than two drafts")
    (first_step, first_time), (last_step, last_time) = first_block[0], first_block[-1]
    return {
        "draft_ms": 1000 * (last_time - first_time) / (last_step - first_step),
        "tok_s": fresh,
        "tok_s_cached": tokens_a_second({}),
    }


def main() -> bool:
    options, rng = parse_options(), Random()  # unseeded, so that a second run finds nothing cached
    request = {"max_tokens": options.tokens, "steps": options.steps, "min_steps": options.steps}
    request |= {"ignore_end": True, "stream": True}
    with client.connected(options) as daemon:
        status = daemon.call("status", {})
        prompts = [random_ids(options.prompt, status["vocabulary"], rng) for _ in range(1 + options.runs)]
        runs = [measure(daemon, request | {"tokens": prompt}) for prompt in prompts][1:]
    figures = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    if options.json:
        print(json.dumps({"device": status["device"]} | figures))
        return True
    print(f"{status['device']}: {options.tokens} tokens at {options.steps} steps a block")
    print(f"{figures['draft_ms']:10.2f} ms between the first block's drafts")
    print(f"{figures['tok_s']:10.1f} tokens a second, with drafts and the prompt's time")
    print(f"{figures['tok_s_cached']:10.1f} tokens a second, without drafts, the prompt cached")
    return True


if __name__ == "__main__":
    client.run_command(main)
