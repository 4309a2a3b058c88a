#!/usr/bin/env python3
"""Compiles every kernel with Mesa's drivers for AMD, Intel and NVIDIA, and fails if one spills registers.

No card is needed: the drivers run over no-op shims, which `.ci/install-mesa build-tools/mesa` provides.
It also fails if a device would get another variant than it should, or if no model needs one of the shaders.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from dgtools import full_size, gguf, janus, random_weights, tower
from dgtools.shape import DIFFUSION, GEMMA4, Shape

Kernel = dict[str, Any]  # a line from count-spills

ROOT = Path(__file__).resolve().parent.parent
# Each driver's shim, the variable that names a chip to it, and its statistics of registers kept in memory.
DRIVERS = {
    "radeon": ("amdgpu", "AMDGPU_GPU_ID", ("Spilled VGPRs", "Scratch size")),
    "intel": ("intel", "INTEL_STUB_GPU_PLATFORM", ("Spills", "Scratch Memory Size")),
    "nouveau": ("nouveau", "NOUVEAU_CHIPSET", ("Spills to memory", "SLM size")),
}
DEVICES = {
    "gcn4": ("radeon", "polaris10", "scalar"),
    "rdna2": ("radeon", "navi21", "packed"),
    "rdna3": ("radeon", "navi31", "staged"),
    "rdna4": ("radeon", "gfx1201", "staged"),
    "iris-xe": ("intel", "tgl", "scalar"),
    "alchemist": ("intel", "dg2", "staged"),
    "battlemage": ("intel", "bmg", "staged"),
    "ampere": ("nouveau", "172", "direct"),
}


def hollow_tensor(name: str, dims: tuple[int, ...], kind: str) -> gguf.Tensor:
    """Matrices are holes in the file."""
    if len(dims) == 1:
        return gguf.tensor_of_values(name, np.ones(dims, np.float32))
    return gguf.Tensor(name, dims, kind, lambda first, count: np.empty(0, np.uint8))


def write_gemmas(folder: Path, mixes: list[str]) -> None:
    """Four layers have all of a mix's types. No kernel's code depends on the experts' width."""
    tokenizer = random_weights.vocabulary(Shape.vocabulary).metadata()
    for architecture in DIFFUSION, GEMMA4:
        shape = dataclasses.replace(full_size.shape_with(architecture, 4), expert_width=32)
        for mix in mixes:
            tensors = [
                hollow_tensor(slot.name, slot.dims, full_size.format_of(slot, full_size.MIXES[mix]))
                for slot in shape.slots()
            ]
            gguf.write(folder / f"{architecture}-{mix}.gguf", shape.metadata(mix) | tokenizer, tensors)


def write_networks(folder: Path) -> None:
    """Two layers have every way in which one layer meets another. Kokoro's sizes are fixed, so count-spills
    makes up its weights."""
    for kind in "F16", "BF16", "Q8_0":
        tower.write(folder / f"tower-{kind}.gguf", tower.TowerShape(layers=2, positions=96), 0, kind)
    for kind in "F16", "Q8_0":
        janus.write_random(folder / f"janus-{kind}.gguf", janus.Shape(layers=2, vocabulary=256), kind)
    gguf.write(folder / "kokoro.gguf", {"general.architecture": "kokoro"}, [])


def compile_for(name: str, files: list[Path], options: argparse.Namespace) -> list[Kernel]:
    driver, chip, _ = DEVICES[name]
    shim, variable, _ = DRIVERS[driver]
    libraries = options.mesa / f"usr/lib/{platform.machine()}-linux-gnu"
    loader = [next(libraries.glob("ld-linux*")), "--library-path", libraries]
    environment = {
        variable: chip,
        "VK_DRIVER_FILES": str(options.mesa / f"usr/share/vulkan/icd.d/{driver}_icd.json"),
        "VK_LOADER_LAYERS_DISABLE": "~all~",
        "MESA_SHADER_CACHE_DIR": str(options.mesa / "cache" / name),
    }
    command = [*loader, "--preload", libraries / f"lib{shim}_noop_drm_shim.so", options.program]
    run = subprocess.run(
        [*command, options.shader, *files],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if run.returncode:  # otherwise the shims' complaints are of no interest
        print(f"{run.stderr}count-spills ended with status {run.returncode}")
        return []
    return [json.loads(line) for line in run.stdout.splitlines()]


def check(name: str, kernels: list[Kernel], verbose: str | None) -> bool:
    driver, _, variant = DEVICES[name]
    measures = DRIVERS[driver][2]
    if not kernels:
        print(f"{name}: no kernel compiled")
        return False
    spilling = [kernel for kernel in kernels if any(kernel[measure] for measure in measures)]
    print(f"{name}: {kernels[0]['variant']}, {len(kernels)} kernels, of which {len(spilling)} spill")
    for kernel in kernels if verbose else spilling:
        shown = [
            f"{key} {kernel[key]}" for key in kernel if key in measures or re.search(verbose or "^$", key)
        ]
        print(f"    {kernel['shader']}, {kernel['constants']}:", ", ".join(shown))
    if kernels[0]["variant"] != variant:
        print(f"    it should have the {variant} variant")
    return not spilling and kernels[0]["variant"] == variant


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", action="append", choices=DEVICES, help="only these")
    parser.add_argument("--mix", action="append", choices=full_size.MIXES, help="only these")
    parser.add_argument("--shader", default=".", metavar="REGEX", help="only those whose names match")
    parser.add_argument("--mesa", type=Path, default=ROOT / "build-tools/mesa", metavar="FOLDER")
    parser.add_argument("--program", type=Path, default=ROOT / "build/count-spills", metavar="FILE")
    parser.add_argument("--verbose", metavar="REGEX", help="list all kernels, with the statistics that match")
    options = parser.parse_args()
    for path in options.mesa, options.program:
        if not path.exists():
            sys.exit(f"{parser.prog}: {path} is missing: see docs/internals/gpu-kernels.md")
    passed = True
    unseen = {path.stem for path in ROOT.glob("gpu/shaders/*/*.comp") if re.search(options.shader, path.stem)}
    with tempfile.TemporaryDirectory() as folder:
        write_gemmas(Path(folder), options.mix or list(full_size.MIXES))
        write_networks(Path(folder))
        for name in options.device or DEVICES:
            kernels = compile_for(name, sorted(Path(folder).iterdir()), options)
            passed &= check(name, kernels, options.verbose)
            unseen -= {kernel["shader"] for kernel in kernels}
            sys.stdout.flush()
    if unseen and not options.device:
        sys.exit(f"never compiled: {', '.join(sorted(unseen))}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
