#!/usr/bin/env python3
"""Time whole commands, from start to exit, beside llama.cpp's programs for the same tasks. Each comes in several sizes,
to show that its cost grows no faster than the job."""

import argparse
import array
import json
import random
import sys
import time
import wave
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmark import HERE, output_of, print_heading, print_row
from benchmark_server import SCHEMA, WORDS

SAMPLERS: dict[str, list[object]] = {
    "greedy": ["--temp", 0, "--ignore-eos"],
    "top-k 40": ["--temp", 0.8, "--top-k", 40, "--top-p", 0.95, "--min-p", 0.05, "--ignore-eos"],
    "top-p alone": ["--temp", 0.8, "--top-k", 0, "--top-p", 0.95, "--min-p", 0, "--ignore-eos"],
    "a schema": ["--temp", 0.8, "--top-k", 40, "--json-schema", json.dumps(SCHEMA)],  # which never ends
}


@dataclass
class Task:
    name: str
    ours: list[object]
    theirs: list[object]


def sampling(args: argparse.Namespace) -> Iterator[Task]:
    """Four layers under a vocabulary of 248,320, so that the sampler shows."""
    model = args.models / "sampling.gguf"
    output_of(sys.executable, HERE / "synth_gguf.py", "qwen35-0.8b", "q4_k_m", model, "--layers", 4)
    for name, sampler in SAMPLERS.items():
        for tokens in (1, 30, 300) if name == "greedy" else (300,):
            flags = ["-p", "Hello", "-n", tokens, "-c", 2048, *sampler]
            ours = ["run", model, "--raw", "--draft", "none", *flags]
            yield Task(f"Generating {tokens:,}, {name}", ours, ["llama-completion", "-m", model, "-no-cnv", *flags])


def embedding(args: argparse.Namespace) -> Iterator[Task]:
    for count in (1, 50, 500) if args.encoder else ():
        draw = random.Random(0)
        file = args.models / f"{count} texts.txt"
        file.write_text("\n".join(" ".join(draw.choices(WORDS, k=draw.randint(20, 200))) for _ in range(count)))
        theirs = ["llama-embedding", "-m", args.encoder, "-f", file, "--embd-output-format", "array"]
        yield Task(f"Embedding {count:,} of 20 to 200 words", ["embed", args.encoder, "-f", file], theirs)


def hearing(args: argparse.Namespace) -> Iterator[Task]:
    rate = 16000
    for seconds in (3, 30, 150) if args.listener else ():
        draw = random.Random(0)
        file = args.models / f"{seconds} seconds.wav"
        with wave.open(str(file), "wb") as sound:
            sound.setparams((1, 2, rate, 0, "NONE", ""))
            sound.writeframes(array.array("h", (draw.randint(-3000, 3000) for _ in range(rate))).tobytes() * seconds)
        model, projector = args.listener
        flags = ["--mmproj", projector, "--audio", file, "-p", "Hello", "-n", 1, "-c", 8192]
        theirs = ["llama-mtmd-cli", "-m", model, "--jinja", *flags]
        yield Task(f"Hearing {seconds} seconds", ["run", model, *flags], theirs)


def best_seconds(command: list[object], repetitions: int) -> float:
    times = []
    for _ in range(repetitions):
        start = time.perf_counter()
        output_of(*command)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--models", type=Path, required=True, help="a folder for the files that it writes")
    parser.add_argument("--skerry", type=Path, default=HERE.parent / "build" / "bin" / "skerry")
    parser.add_argument("--peer", type=Path, help="the folder of llama-completion, llama-embedding and llama-mtmd-cli")
    parser.add_argument("--encoder", type=Path, help="a BERT as GGUF")
    parser.add_argument("--listener", type=Path, nargs=2, help="a Gemma 4 as GGUF, and its projector file")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repetitions", type=int, default=3)
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)

    print_heading(["Task"], ["Skerry, s", *(["llama.cpp, s", "Ratio"] if args.peer else [])])
    for task in (*sampling(args), *embedding(args), *hearing(args)):
        ours = best_seconds([args.skerry, *task.ours, "--device", args.device, "-t", args.threads], args.repetitions)
        cells = [task.name, f"{ours:.2f}"]
        if args.peer:
            program, *flags = task.theirs
            flags += ["-t", args.threads, "-ngl", 99 if args.device == "cuda" else 0, "--no-warmup"]
            theirs = best_seconds([args.peer / program, *flags], args.repetitions)
            cells += [f"{theirs:.2f}", f"{theirs / ours:.1f}"]
        print_row(*cells)


if __name__ == "__main__":
    main()
