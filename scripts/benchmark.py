#!/usr/bin/env python3
"""Time Skerry, and the peers given, on models with random weights. It prints the tables of docs/performance.md."""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import synth_gguf

HERE = Path(__file__).resolve().parent
LLAMA, IK = "llama.cpp", "ik"


@dataclass(frozen=True)
class Test:
    shape: str
    mix: str
    prompt: int = 0  # tokens; with none, it decodes
    depth: int = 0
    parallel: int = 1
    cache: str = "f16"
    part: int = 1  # the model has this part of its layers and of its vocabulary

    @property
    def model(self) -> str:
        return f"{self.shape} {self.mix}" + (f", 1/{self.part}" if self.part > 1 else "")

    @property
    def name(self) -> str:
        if self.prompt:
            return f"Prompt of {self.prompt:,}"
        if self.parallel > 1:
            return f"Decode, {self.parallel} sequences"
        name = f"Decode at depth {self.depth:,}" if self.depth else "Decode"
        return name if self.cache == "f16" else f"{name}, {self.cache} cache"

    def described(self) -> synth_gguf.Model:
        arch, layers, width, vocabulary, build = synth_gguf.SHAPES[self.shape]
        model = synth_gguf.Model(arch, self.mix, layers // self.part, width, vocabulary // self.part // 32 * 32)
        build(model)
        return model

    def multiply_adds(self) -> float:
        """Of the layers' matrices, for one token. Most of a prompt ends at the last layer's keys and values."""
        model = self.described()
        skipped = tuple(f"blk.{model.layers - 1}.{name}" for name in ("ffn", "attn_output") if self.prompt)
        matrices = [t for t in model.tensors if t.name.startswith("blk.") and t.type != "f32"]
        return sum(math.prod(t.shape) * t.read_share for t in matrices if not t.name.startswith(skipped))


def main_tests(shape: str) -> list[Test]:
    return [Test(shape, "q4_k_m", prompt, depth) for prompt, depth in ((0, 0), (0, 16384), (512, 0), (4096, 0))]


CUDA_MIXES = ("f16", "q8_0", "q6_k", "q5_k_m", "q4_0", "iq4_xs", "q3_k_s", "iq3_s", "q2_k", "iq2_xxs", "iq1_s")
SUITES = {
    "cuda": [
        *main_tests("llama-8b"),
        *(Test("llama-8b", "q4_k_m", depth=512, parallel=parallel) for parallel in (4, 8, 32, 64)),
        *(Test("llama-8b", mix, prompt) for mix in CUDA_MIXES for prompt in (0, 4096)),
        *(Test("llama-1b", "q4_k_m", prompt) for prompt in (0, 512, 4096, 12800, 128000)),
        *(test for shape in ("qwen3-30b-a3b", "qwen35-27b", "gemma4-26b-a4b") for test in main_tests(shape)),
        *(Test("qwen3-30b-a3b", "q4_k_m", depth=512, parallel=parallel) for parallel in (8, 32, 64)),
    ],
    "cpu": [
        *(Test("llama-1b", "q4_k_m", prompt) for prompt in (512, 0)),
        *(
            Test(shape, mix, prompt, part=part)
            for shape, part in (("llama-1b", 4), ("qwen3-30b-a3b", 16), ("qwen35-0.8b", 3))
            for mix in ("q4_k_m", "q4_0", "q5_k_m", "q6_k", "q8_0", "iq4_xs")
            for prompt in (512, 0)
        ),
        *(
            Test("llama-1b", mix, prompt, part=4)
            for mix in ("q5_0", "q3_k_s", "q2_k", "iq3_s", "iq2_xxs", "iq1_s", "tq1_0", "f16", "bf16")
            for prompt in (512, 0)
        ),
        *(Test("llama-1b", "q4_k_m", depth=8192, cache=cache, part=8) for cache in ("f16", "q8_0")),
        *(Test("llama-1b", "q4_k_m", depth=64, parallel=parallel, part=4) for parallel in (2, 4, 8, 32)),
    ],
}
# A peer is given its best of these.
PEER_BATCHES = {"cuda": "512,2048", "cpu": "512"}
UNREAD = {(IK, "tq1_0")}  # formats that a peer lacks
DECODED = {"cuda": 128, "cpu": 32}


@dataclass
class Result:
    test: Test
    speed: float
    gigabytes_per_second: float | None
    peer_speeds: dict[str, float]


def output_of(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, errors="replace")


def model_file(test: Test, folder: Path) -> Path:
    path = folder / f"{test.shape}-{test.mix}{f'-{test.part}' if test.part > 1 else ''}.gguf"
    if not path.exists():
        model = test.described()
        sizes = ["--layers", model.layers, "--vocab", model.vocab]
        output_of(sys.executable, HERE / "synth_gguf.py", test.shape, test.mix, path, *sizes)
    return path


def time_peer(peer: str, test: Test, args: argparse.Namespace) -> float:
    folder, decoded = args.peers[peer], DECODED[args.device]
    common = ["-m", model_file(test, args.models), "-fa", 1, "-ctk", test.cache, "-ctv", test.cache]
    common += ["-ngl", 99 if args.device == "cuda" else 0, "-t", args.threads]
    speeds: list[float] = []
    for repack in (0, 1) if peer == IK else (None,):
        if test.parallel > 1:
            flags = ["-npp", test.depth, "-ntg", decoded, "-npl", test.parallel, *["-rtr"] * (repack == 1)]
            flags += ["-c", test.parallel * (test.depth + 2 * decoded)]
            done = output_of(folder / "llama-batched-bench", *common, *flags)
            row = re.findall(r"^\|[ \d.|]+\|$", done.stdout + done.stderr, re.MULTILINE)[-1]
            speeds.append(float(row.split("|")[8]))
            continue
        if test.prompt:
            flags = ["-p", test.prompt, "-n", 0, "-ub", PEER_BATCHES[args.device]]
        elif peer == IK and test.depth:
            flags = ["-p", 0, "-n", 0, "-gp", f"{test.depth},{decoded}"]
        else:
            flags = ["-p", 0, "-n", decoded, *["-d", test.depth] * (test.depth > 0)]
        flags += ["-rtr", repack] if peer == IK else []
        printed = output_of(folder / "llama-bench", *common, *flags, "-r", args.repetitions, "-o", "json").stdout
        speeds += [statistics.median(json.loads(runs)) for runs in re.findall(r'"samples_ts": (\[.*?\])', printed)]
    return max(speeds)


def measure(test: Test, args: argparse.Namespace) -> Result:
    flags = ["-p", test.prompt, "-n", 0 if test.prompt else DECODED[args.device], "-d", test.depth]
    flags += ["--parallel", test.parallel, "--ctk", test.cache, "--ctv", test.cache, "-r", args.repetitions]
    flags += ["--device", args.device, "-t", args.threads, "--json"]
    line = json.loads(output_of(args.skerry, "bench", model_file(test, args.models), *flags).stdout)
    peer_speeds = {peer: 0 if (peer, test.mix) in UNREAD else time_peer(peer, test, args) for peer in args.peers}
    return Result(test, line["tokens_per_second"], line.get("gigabytes_per_second"), peer_speeds)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(names: list[str], figures: list[str]) -> None:
    print_row(*names, *figures)
    print("|" + "---|" * len(names) + "--:|" * len(figures))


def print_result(result: Result, limits: list[float] | None) -> None:
    test, read = result.test, result.gigabytes_per_second or 0
    cells = [test.model, test.name, f"{result.speed:,.0f}"]
    for speed in result.peer_speeds.values():
        cells += [f"{speed:,.0f}", f"{result.speed / speed:.2f}"] if speed else ["", ""]
    if limits:
        # A multiply-add of 16 bits takes as long as two of bytes.
        work = test.multiply_adds() * (2 if test.mix in ("f16", "bf16") else 1)
        cells.append(f"{max(read / limits[0], result.speed * work / 1e9 / limits[1]):.0%}")
    else:
        cells.append(f"{read:,.0f}" if read else "")
    print_row(*cells)


def start_up(*command: object) -> list[str]:
    """The seconds and the most resident MB of a whole process, at its best of three."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{command[0]} failed")
        runs.append((time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6))
    return [f"{min(runs)[0]:.2f}", f"{min(runs)[1]:,.0f}"]


def print_start_ups(args: argparse.Namespace) -> None:
    print_heading(["Model"], ["File, MB", "Skerry, s", "MB", f"{LLAMA}, s", "MB"])
    for test in (Test("llama-1b", mix) for mix in ("q4_k_m", "q8_0", "iq2_xxs")):
        model, threads = model_file(test, args.models), ["-t", args.threads]
        ours = start_up(args.skerry, "run", model, "x" * 16, "--raw", "-n", 1, "--device", args.device, *threads)
        flags = ["-p", 16, "-n", 0, "-r", 1, "--no-warmup", *threads]
        theirs = start_up(args.peers[LLAMA] / "llama-bench", "-m", model, *flags)
        print_row(test.model, f"{model.stat().st_size / 1e6:,.0f}", *ours, *theirs)


def chart(results: list[Result]) -> str:
    left, unit, row = 290, 90, 24
    ratios = [(result.test, result.speed / result.peer_speeds[LLAMA]) for result in results]
    width, height = left + unit * max(ratio for _, ratio in ratios) + 60, row * (len(ratios) + 1) + 12
    parts = [f'<rect width="100%" height="100%" fill="white"/><text x="{left + unit}" y="18">llama.cpp = 1</text>']
    for i, (test, ratio) in enumerate(ratios, start=1):
        y = row * i + 4
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{test.model}: {test.name}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * ratio:.0f}" height="18" fill="#2a7ab0"/>',
            f'<text x="{left + unit * ratio + 6:.0f}" y="{y + 14}">{ratio:.2f}</text>',
        ]
    parts.append(f'<path d="M{left + unit} 22V{height - 6}" stroke="black" stroke-dasharray="3"/>')
    size = f'width="{width:.0f}" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=SUITES)
    parser.add_argument("--models", type=Path, required=True, help="a folder for the models, which it writes once")
    parser.add_argument("--skerry", type=Path, default=HERE.parent / "build" / "bin" / "skerry")
    parser.add_argument("--peer", type=Path, help="the folder of llama.cpp's llama-bench and llama-batched-bench")
    parser.add_argument("--ik", type=Path, help="the same for ik_llama.cpp")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repetitions", type=int, default=5)
    parser.add_argument("--only", type=re.compile, default="", help="a pattern to find in a row's 'MODEL: TEST'")
    parser.add_argument(
        "--limits", type=float, nargs=2, help="the machine's GB/s, and its billions of 8-bit multiply-adds a second"
    )
    parser.add_argument("--start-up", action="store_true", help="time the first token instead, which needs --peer")
    parser.add_argument("--chart", type=Path, help="an SVG file for the ratios, which needs --peer")
    args = parser.parse_args()
    if (args.chart or args.start_up) and not args.peer:
        parser.error("--chart and --start-up need --peer")
    args.peers = {peer: folder for peer, folder in ((LLAMA, args.peer), (IK, args.ik)) if folder}
    args.models.mkdir(parents=True, exist_ok=True)
    if args.start_up:
        print_start_ups(args)
        return

    ratios = [heading for peer in args.peers for heading in (peer, "Ratio")]
    print_heading(["Model", "Test"], ["Skerry", *ratios, "Of the limit" if args.limits else "GB/s"])
    results = []
    for test in SUITES[args.device]:
        if args.only.search(f"{test.model}: {test.name}"):
            results.append(measure(test, args))
            print_result(results[-1], args.limits)
    if args.chart:
        args.chart.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
