"""Run the fuzzers in turn. Their corpora, and any input that fails, are kept in build-fuzz/corpus."""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from seeds import SEEDS

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-fuzz"


def write_dictionary(folders: list[str], path: Path) -> None:
    """The short strings in a parser's source: its keys, names and markers."""
    sources = "".join(file.read_text() for folder in folders for file in (ROOT / "src" / folder).rglob("*.[ch]*"))
    words = set(re.findall(r'"([!#-\[\]-~]{2,60})"', re.sub(r"#include.*", "", sources)))
    path.write_text("".join(f'"{word}"\n' for word in sorted(words)))


def fuzz(name: str, seconds: int) -> bool:
    corpus = BUILD / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    make_seeds, folders = SEEDS[name]
    for number, seed in enumerate(make_seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    write_dictionary(folders, corpus.with_suffix(".dict"))
    options = [f"-max_total_time={seconds}", f"-dict={corpus}.dict", f"-artifact_prefix={corpus}-"]
    options += ["-max_len=8192", "-timeout=120", "-malloc_limit_mb=1024", "-print_final_stats=1"]
    log = corpus.with_suffix(".log")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, log.open("w") as output:
        command = [BUILD / "bin" / f"fuzz_{name}", *options, corpus]
        status = subprocess.run(command, cwd=scratch, stderr=output, env=os.environ | {"SKERRY_LOG": "error"})
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{name}: {'FAILED' if status.returncode else 'passed'} in {used:.0f} s of CPU time; see {log}", flush=True)
    return status.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=900, help="for each fuzzer")
    arguments = parser.parse_args()
    results = [fuzz(name, arguments.seconds) for name in arguments.only]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
