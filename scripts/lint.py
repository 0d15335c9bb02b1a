#!/usr/bin/env python3
"""Run clang-format, ruff, mypy and clang-tidy on the checkout. It needs the Python package built."""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
TOOLS = ROOT / ".env" / "lint" / "bin"
FOLDERS = ("examples", "include", "python", "src", "tests")
# Clang refuses the first, and cannot read GCC's precompiled header. Without that, a missing include shows too.
GCC_ONLY_FLAGS = re.compile(r" -fno-ipa-icf| -include .*?cmake_pch\.hxx(\\\")?")


def passes(tool: str, *arguments: str | Path) -> bool:
    result = subprocess.run([TOOLS / tool, *arguments], cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, sep="", flush=True)
    return result.returncode == 0


def sources(*suffixes: str) -> list[Path]:
    return sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)


def tidy() -> bool:
    commands = GCC_ONLY_FLAGS.sub("", (BUILD / "compile_commands.json").read_text(encoding="utf-8"))
    database = BUILD / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(commands, encoding="utf-8")
    built = {Path(command["file"]).resolve() for command in json.loads(commands)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        files = [path for path in sources(".cpp") if path in built]
        return all(list(pool.map(lambda path: passes("clang-tidy", "--quiet", "-p", database, path), files)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="only format, in place")
    code = sources(".h", ".c", ".cpp", ".cu", ".cuh", ".metal")
    if parser.parse_args().fix:
        results = [passes("clang-format", "-i", *code), passes("ruff", "format")]
    else:
        results = [
            passes("clang-format", "--dry-run", "-Werror", *code),
            passes("ruff", "format", "--check"),
            passes("ruff", "check"),
            passes("mypy"),
            tidy(),
        ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
