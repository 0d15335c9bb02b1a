#!/usr/bin/env python3
"""Time Skerry, and llama.cpp if given, on models with random weights. It prints the tables of docs/performance.md."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Test:
    shape: str
    mix: str
    prompt: int = 0  # tokens; with none, it decodes
    depth: int = 0
    parallel: int = 1

    @property
    def decoded(self) -> int:
        return 0 if self.prompt else 128

    @property
    def name(self) -> str:
        if self.prompt:
            return f"Prompt of {self.prompt:,}"
        if self.parallel > 1:
            return f"Decode, {self.parallel} sequences"
        return f"Decode at depth {self.depth:,}" if self.depth else "Decode"


def main_tests(shape: str) -> list[Test]:
    return [Test(shape, "q4_k_m", prompt, depth) for prompt, depth in ((0, 0), (0, 16384), (512, 0), (4096, 0))]


SUITES = {
    "cuda": [
        *main_tests("llama-8b"),
        *(Test("llama-8b", "q4_k_m", depth=512, parallel=parallel) for parallel in (4, 8, 32, 64)),
        *(Test("llama-8b", mix, prompt) for mix in ("q8_0", "f16") for prompt in (0, 4096)),
        *(Test("llama-1b", "q4_k_m", prompt) for prompt in (0, 512, 4096)),
        *(test for shape in ("qwen3-30b-a3b", "qwen35-27b", "gemma4-26b-a4b") for test in main_tests(shape)),
        *(Test("qwen3-30b-a3b", "q4_k_m", depth=512, parallel=parallel) for parallel in (8, 32, 64)),
    ],
    "cpu": [Test("llama-1b", mix, prompt) for mix in ("q4_k_m", "q8_0") for prompt in (0, 512)],
}
# The peer is given its best of these.
PEER_BATCHES = {"cuda": "512,2048", "cpu": "512"}


@dataclass
class Result:
    test: Test
    speed: float
    gigabytes_per_second: float | None
    peer_speed: float | None


def json_lines(*command: object) -> list[dict[str, float]]:
    output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def model_file(test: Test, folder: Path) -> Path:
    path = folder / f"{test.shape}-{test.mix}.gguf"
    if not path.exists():
        subprocess.run([sys.executable, HERE / "synth_gguf.py", test.shape, test.mix, path], check=True, stdout=2)
    return path


def time_peer(test: Test, model: Path, args: argparse.Namespace) -> float:
    common = ["-m", model, "-fa", "on", "-ngl", 99 if args.device == "cuda" else 0, "-t", args.threads]
    if test.parallel > 1:
        sizes = ["-npp", test.depth, "-ntg", test.decoded, "-npl", test.parallel]
        context = test.parallel * (test.depth + 2 * test.decoded)
        lines = json_lines(
            args.peer / "llama-batched-bench", *common, *sizes, "-c", context, "--output-format", "jsonl"
        )
        return lines[0]["speed_tg"]
    batches = PEER_BATCHES[args.device] if test.prompt else "512"
    sizes = ["-p", test.prompt, "-n", test.decoded, "-d", test.depth, "-ub", batches, "-r", 3]
    return max(line["avg_ts"] for line in json_lines(args.peer / "llama-bench", *common, *sizes, "-o", "jsonl"))


def measure(test: Test, args: argparse.Namespace) -> Result:
    model = model_file(test, args.models)
    sizes = ["-p", test.prompt, "-n", test.decoded, "-d", test.depth, "--parallel", test.parallel]
    (line,) = json_lines(args.skerry, "bench", model, *sizes, "--device", args.device, "-t", args.threads, "--json")
    peer_speed = time_peer(test, model, args) if args.peer else None
    return Result(test, line["tokens_per_second"], line.get("gigabytes_per_second"), peer_speed)


def table_row(result: Result) -> str:
    test, peer = result.test, result.peer_speed
    cells = [f"{test.shape} {test.mix}", test.name, f"{result.speed:,.0f}"]
    cells += [f"{peer:,.0f}", f"{result.speed / peer:.2f}"] if peer else ["", ""]
    cells.append(f"{result.gigabytes_per_second:,.0f}" if result.gigabytes_per_second else "")
    return f"| {' | '.join(cells)} |"


def chart(results: list[Result]) -> str:
    left, unit, row = 290, 90, 24
    ratios = [(result.test, result.speed / result.peer_speed) for result in results if result.peer_speed]
    width, height = left + unit * max(ratio for _, ratio in ratios) + 60, row * (len(ratios) + 1) + 12
    parts = [f'<rect width="100%" height="100%" fill="white"/><text x="{left + unit}" y="18">llama.cpp = 1</text>']
    for i, (test, ratio) in enumerate(ratios, start=1):
        y = row * i + 4
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{test.shape} {test.mix}: {test.name}</text>',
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
    parser.add_argument("--peer", type=Path, help="the folder of llama-bench and llama-batched-bench")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="an SVG file for the ratios, which needs --peer")
    args = parser.parse_args()
    if args.chart and not args.peer:
        parser.error("--chart needs --peer")
    args.models.mkdir(parents=True, exist_ok=True)

    print("| Model | Test | Skerry | llama.cpp | Ratio | GB/s |\n|---|---|--:|--:|--:|--:|")
    results = []
    for test in SUITES[args.device]:
        results.append(measure(test, args))
        print(table_row(results[-1]), flush=True)
    if args.chart:
        args.chart.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
