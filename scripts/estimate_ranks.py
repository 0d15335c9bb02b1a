#!/usr/bin/env python3
"""Estimate a 70B model's speed on 2, 4 and 8 cards, from one card.

It times 8 and 16 layers of one rank's share of the shape, with NCCL's calls in place, and extends the line to 80
layers. What those calls cost between real cards cannot be timed on one, and is taken from the options.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import synth_gguf

LAYERS, WIDTH, HEADS, KEY_HEADS, HEAD_SIZE, HIDDEN, VOCABULARY = 80, 8192, 64, 8, 128, 28672, 128256
FEW, MORE = 8, 16  # q4_k_m gives half of either more bits, as it does half of 80
PROMPT = 2048


def write_share(path: Path, ranks: int, layers: int) -> None:
    model = synth_gguf.Model("llama", "q4_k_m", layers, WIDTH, VOCABULARY // ranks)
    synth_gguf.dense(model, HEADS // ranks, KEY_HEADS // ranks, HEAD_SIZE, HIDDEN // ranks, tied=False)
    synth_gguf.write(str(path), "llama-70b", model)


def step_seconds(program: str, device: str, path: Path, ranks: int) -> dict[int, float]:
    """By the tokens in the step."""
    command = [program, "bench", str(path), "--device", device, "-p", str(PROMPT), "-n", "64", "-r", "3", "--json"]
    output = subprocess.check_output([*command, "--split-mode", "tensor" if ranks > 1 else "none"], text=True)
    speeds = {line["test"]: line["tokens_per_second"] for line in map(json.loads, output.splitlines())}
    return {1: 1 / speeds["decode"], PROMPT: PROMPT / speeds["prefill"]}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--program", default="build/bin/skerry")
    cli.add_argument("--device", default="cuda")
    cli.add_argument("--folder", help="where to write 30 GB of models for a moment")
    cli.add_argument("--latency", type=float, default=15, help="microseconds for a small sum over the cards")
    cli.add_argument("--bandwidth", type=float, default=300, help="GB/s that each card sends in a large one")
    args = cli.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder, ProcessPoolExecutor() as writers:
        paths = {(n, layers): Path(folder, f"{n}-{layers}.gguf") for n in (8, 4, 2, 1) for layers in (FEW, MORE)}
        written = {key: writers.submit(write_share, path, *key) for key, path in paths.items()}
        print("cards tokens  ms:8 layers  16 layers  80 layers  exchanges  tokens/s", flush=True)
        for ranks in (8, 4, 2, 1):
            for layers in (FEW, MORE):
                written[ranks, layers].result()
            few, more = (step_seconds(args.program, args.device, paths[ranks, n], ranks) for n in (FEW, MORE))
            for tokens in few:
                kernels = few[tokens] + (more[tokens] - few[tokens]) * (LAYERS - FEW) / (MORE - FEW)
                sent = 2 * (ranks - 1) / ranks * tokens * WIDTH * 4  # by each card, in a ring
                exchanges = (2 * LAYERS + 2) * (args.latency / 1e6 + sent / args.bandwidth / 1e9) if ranks > 1 else 0
                times = "".join(f"{1e3 * each:11.3f}" for each in (few[tokens], more[tokens], kernels, exchanges))
                print(f"{ranks:5} {tokens:6}  {times} {tokens / (kernels + exchanges):9.0f}", flush=True)


if __name__ == "__main__":
    main()
