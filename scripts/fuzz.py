#!/usr/bin/env python3
"""Runs the targets in tests/fuzz/ in turn, under libFuzzer, ASan and UBSan. Needs clang and msgpack.

Everything stays in build-fuzz/NAME/: the corpus, which the next run goes on from, the log and any finding.
"""

import argparse
import os
import re
import runpy
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD, KEPT = ROOT / "build-fuzz", ROOT / "tests/fuzz/corpus"
TARGETS = runpy.run_path(str(ROOT / "tests/fuzz/seeds.py"))["TARGETS"]
FLAGS = "-g -O1 -fsanitize=fuzzer-no-link,address,undefined,float-cast-overflow -fno-sanitize-recover=all"
MOST_INPUT_BYTES, MOST_KEPT_BYTES = 1024, 35_000
SIZE = struct.Struct("<I")  # precedes each input in a kept corpus


def build() -> None:
    if not (ROOT / "configure").exists():
        subprocess.run(["autoreconf", "-i"], cwd=ROOT, check=True)
    BUILD.mkdir(exist_ok=True)
    if not (BUILD / "Makefile").exists():
        settings = ["CC=clang", f"CFLAGS={FLAGS}", "CPPFLAGS=-DDG_ARENA_CHUNK_BYTES=0"]
        subprocess.run(["../configure", "-q", *settings], cwd=BUILD, check=True)
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    subprocess.run(["make", jobs, "fuzzer"], cwd=BUILD, check=True, stdout=subprocess.DEVNULL)


def as_bytes(items: list[str | bytes]) -> list[bytes]:
    return [item.encode() if isinstance(item, str) else item for item in items]


def read_kept(target: str) -> list[bytes]:
    rest, inputs = (KEPT / target).read_bytes() if (KEPT / target).exists() else b"", []
    while rest:
        end = SIZE.size + SIZE.unpack_from(rest)[0]
        inputs.append(rest[SIZE.size : end])
        rest = rest[end:]
    return inputs


def prepare(target: str) -> Path:
    folder = BUILD / target
    seeds, words = map(as_bytes, TARGETS[target]())
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds + read_kept(target)):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in words)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    return folder


def processor_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run(target: str, arguments: list[str], seconds: float) -> tuple[int, float]:
    """Returns the exit status and the processor time. libFuzzer's own limit is on wall time."""
    folder, used = BUILD / target, 0.0
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, (folder / "log").open("w") as log:
        variables = os.environ | {"DG_FUZZ_TARGET": target, "DG_SOURCE_DIR": str(ROOT), "TMPDIR": scratch}
        command = [str(BUILD / "fuzzer"), f"-max_len={MOST_INPUT_BYTES}", "-close_fd_mask=2", *arguments]
        with subprocess.Popen(command, cwd=folder, env=variables, stderr=log) as fuzzer:
            while fuzzer.poll() is None:
                used = processor_seconds(fuzzer.pid)
                if used >= seconds:
                    fuzzer.send_signal(signal.SIGUSR1)
                time.sleep(0.5)
    return fuzzer.returncode, used


def fuzz(target: str, seconds: float) -> bool:
    folder = prepare(target)
    status, used = run(target, ["-dict=words", "-timeout=60", "-print_final_stats=1", "corpus"], seconds)
    log = (folder / "log").read_text(errors="replace")
    executions, edges = (["0", *re.findall(pattern, log)][-1] for pattern in (r"units: (\d+)", r"cov: (\d+)"))
    verdict = f"FAILED: see {folder / 'log'}" if status else "no finding"
    print(f"{target}: {used:.0f} s, {executions} executions, {edges} edges, {verdict}", flush=True)
    return status == 0


def keep(target: str) -> bool:
    """Keeps the seeds, and then the smallest inputs that reach further edges."""
    least = prepare(target) / "least"
    shutil.rmtree(least, ignore_errors=True)
    least.mkdir()
    seeds = as_bytes(TARGETS[target]()[0])
    for number, seed in enumerate(seeds):
        (least / f"seed-{number}").write_bytes(seed)
    status, _ = run(target, ["-merge=1", "-use_counters=0", "least", "corpus"], float("inf"))
    found = {path.read_bytes() for path in least.iterdir()} - set(seeds)
    packed = b""
    for data in seeds + sorted(found, key=lambda data: (len(data), data)):
        if len(packed) + SIZE.size + len(data) <= MOST_KEPT_BYTES:
            packed += SIZE.pack(len(data)) + data
    (KEPT / target).write_bytes(packed)
    print(f"{target}: kept {len(read_kept(target))} of {len(seeds) + len(found)} inputs, {len(packed)} bytes")
    return status == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: {' '.join(TARGETS)}")
    parser.add_argument(
        "--seconds", type=float, default=600, help="of processor time for each (default: 600)"
    )
    parser.add_argument("--keep", action="store_true", help="do not fuzz, but renew tests/fuzz/corpus/")
    options = parser.parse_args()
    for unknown in set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown}")
    build()
    passed = [
        keep(name) if options.keep else fuzz(name, options.seconds) for name in options.targets or TARGETS
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
