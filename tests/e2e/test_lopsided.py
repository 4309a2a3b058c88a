"""On a model as lopsided as a trained one, no back end is further from f32 than BF16 activations are."""

import dataclasses
import functools
import re
import subprocess
from random import Random

import numpy as np
import pytest

from dgtools import full_size, lopsided
from dgtools.shape import Shape
from float_model import FloatModel
from harness import BUILD, vulkan_device

# The real hidden size and expert width, which decide how much an outlier can swamp. Every row takes
# every expert, since any rounding at all can flip a close choice between two.
SHAPE = Shape(
    sliding=(True, True, False),
    vocabulary=1024,
    canvas=24,
    dense_width=704,
    experts=3,
    experts_used=3,
    heads=2,
    sliding_kv_heads=1,
    global_kv_heads=1,
)
# Times the guess, in channels and in neurons. Quantising takes much of that away again.
OUTLIERS = {"guessed": (1, 1), "channels": (16, 1), "neurons": (1, 48), "both": (16, 48)}
TEMPERATURE = 6  # at which self-conditioning needs the whole vocabulary

rng = Random(14)
PROMPT, FIRST, SECOND, IDS = (rng.sample(range(SHAPE.vocabulary), count) for count in (20, 24, 24, 64))


@dataclasses.dataclass
class Case:
    path: object
    exact: np.ndarray  # [steps, rows, ids]
    bf16: np.ndarray
    inputs: dict

    def errors(self, logprobs):
        """For each step, the RMS over all rows and the median row's."""
        squares = np.square(logprobs - self.exact).mean(-1)
        return np.sqrt([squares.mean(-1), np.median(squares, -1)])


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    @functools.cache
    def make(mix, outliers):
        path, (channels, neurons) = tmp_path_factory.mktemp("lopsided") / "model.gguf", OUTLIERS[outliers]
        full_size.write(
            path, lopsided.Lopsided(SHAPE, channels * lopsided.CHANNELS, neurons * lopsided.NEURONS), mix
        )
        model = FloatModel(path)
        bf16, exact = (
            np.array([*model.steps(PROMPT, [FIRST, SECOND], TEMPERATURE, rounds)])[..., IDS]
            for rounds in (True, False)
        )
        return Case(path, exact, bf16, model.inputs)

    return make


def read_steps(daemon):
    client, after = daemon.connect(), [{"canvas": FIRST, "temperature": TEMPERATURE}]
    steps = [
        client.call("read", tokens=PROMPT, canvas=FIRST, ids=IDS),
        client.call("read", tokens=PROMPT, canvas=SECOND, ids=IDS, after=after),
    ]
    rows = [
        [dict(zip(row["tokens"], row["logprobs"], strict=True)) for row in step["rows"]] for step in steps
    ]
    return np.array([[[row[token] for token in IDS] for row in step] for step in rows])


@pytest.mark.slow
@pytest.mark.parametrize("mix", ["Q4_K_M", "Q8_0"])
@pytest.mark.parametrize(
    ("outliers", "matrix", "least"),
    [("channels", "attn_q", 8 * lopsided.CHANNELS), ("neurons", "ffn_down", 16 * lopsided.NEURONS)],
)
def test_the_outliers_reach_the_products(case_of, outliers, matrix, least, mix):
    sizes = np.sqrt(np.square(case_of(mix, outliers).inputs[f"blk.2.{matrix}"]).mean(0))
    assert sizes.max() / np.median(sizes) >= least


CASES = [("cpu", outliers) for outliers in OUTLIERS] + [
    (name, "both") for name in ("reference", "matrix", "portable")
]


def marks(backend, outliers, mix):
    """Every run has both kinds of outlier at once, and on a GPU the mix with fewer shaders to compile."""
    quick = outliers == "both" and (mix == "Q8_0" or backend in ("cpu", "reference"))
    return [] if quick else [pytest.mark.slow]


@pytest.mark.parametrize(
    ("backend", "outliers", "mix"),
    [pytest.param(*case, mix, marks=marks(*case, mix)) for case in CASES for mix in ("Q4_K_M", "Q8_0")],
)
def test_a_back_end_is_no_further_from_f32_than_bf16(start_daemon, case_of, backend, outliers, mix):
    case, on_gpu = case_of(mix, outliers), backend in ("matrix", "portable")
    flags, device = (["--tier", backend], vulkan_device(backend)) if on_gpu else ([], backend)
    daemon = start_daemon("--context", 256, *flags, model=case.path, device=device)
    ratios = case.errors(read_steps(daemon)) / case.errors(case.bf16)
    print(f" {backend}, {mix}, {outliers}: at most {ratios.max():.2f} of BF16's error")
    assert ratios.max() <= (0.01 if backend == "reference" else 1)


def test_nor_is_a_small_card_whose_experts_go_to_the_cpu(start_daemon, case_of):
    case, flags = case_of("Q8_0", "both"), ["--context", 256, "--tier", "portable"]
    device = vulkan_device("portable")
    command = [BUILD / "dgemmad", "--plan", "--model", case.path, "--device", device, "--vram", "1M", *flags]
    refusal = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    least = float(re.search(r"needs ([0-9.]+) MiB", refusal.stdout + refusal.stderr)[1])
    room = int(least) + 12  # for one expert of 6 MiB in each of three layers, and one less in two landings
    daemon = start_daemon(*flags, "--vram", f"{room}M", model=case.path, device=device)
    ratios = case.errors(read_steps(daemon)) / case.errors(case.bf16)
    experts = daemon.connect().call("status")["experts"]
    print(f" {experts}: at most {ratios.max():.2f} of BF16's error")
    assert experts["on_host"] == 2 and experts["on_cpu"] > 0
    assert ratios.max() <= 1
