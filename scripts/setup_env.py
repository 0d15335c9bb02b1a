#!/usr/bin/env python3
"""Install groups of environment.yml into .env/GROUP, with a conda client from PATH or else py-rattler."""

import argparse
import asyncio
import importlib.util
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = ROOT / ".env"
CHANNEL = "conda-forge"
RATTLER = "py-rattler==0.30.0"
SHIPPED = ("libs", "http")  # the groups that end up in the product
GROUP_MARK = "# group:"
PIP_MARK = "pip:"  # the rest of its group comes from PyPI
# A group that is only wheels has no Python to run them. It is wanted for its files, which are a Mac's on any machine.
MAC_FILES = ("--no-deps", "--no-compile", "--only-binary=:all:", "--platform=macosx_14_0_arm64")


def read_groups() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    specs: list[str] = []
    for line in map(str.strip, (ROOT / "environment.yml").read_text(encoding="utf-8").splitlines()):
        if line.startswith(GROUP_MARK):
            specs = groups[line.removeprefix(GROUP_MARK).strip()] = []
        elif line.startswith("- "):
            specs.append(line.split()[1])
    return groups


def install_with_rattler(prefix: Path, specs: list[str]) -> None:
    site = ENVIRONMENTS / "rattler"
    if not site.exists() and not importlib.util.find_spec("rattler"):
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", site, RATTLER], check=True)
    sys.path.insert(0, str(site))
    rattler = importlib.import_module("rattler")

    async def solve_and_install() -> None:
        records = await rattler.solve([CHANNEL], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())

    asyncio.run(solve_and_install())
    os._exit(0)  # Rattler's threads can crash an interpreter that is shutting down.


def install(group: str, specs: list[str]) -> None:
    prefix = ENVIRONMENTS / group
    stamp = prefix / "specs.txt"
    wanted = "\n".join(specs)
    if stamp.exists() and stamp.read_text(encoding="utf-8") == wanted:
        return
    print(f"Installing {group} into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    split = specs.index(PIP_MARK) if PIP_MARK in specs else len(specs)
    specs, wheels = specs[:split], specs[split + 1 :]
    client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if not specs:
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", prefix, *MAC_FILES, *wheels], check=True
        )
    elif client:
        command = [client, "create", "-y", "-p", str(prefix), "--override-channels", "-c", CHANNEL, *specs]
        subprocess.run(command, check=True, stdout=sys.stderr)
    else:
        child = multiprocessing.get_context("spawn").Process(target=install_with_rattler, args=(prefix, specs))
        child.start()
        child.join()
        if child.exitcode != 0:
            sys.exit(f"Could not install {group}")
    if specs and wheels:
        subprocess.run([prefix / "bin" / "python", "-m", "pip", "install", "-q", *wheels], check=True)
    stamp.write_text(wanted, encoding="utf-8")


def gather_notices(prefix: Path) -> None:
    """Writes each package's licences into notices/NAME. Most lie only in the client's cache, which may be emptied."""
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_text(encoding="utf-8"))
        notice = prefix / "notices" / record["name"]
        if notice.exists() or not record["files"]:
            continue
        info = Path(record["extracted_package_dir"]) / "info"
        if not info.exists():
            sys.exit(f"The licence of {record['name']} is no longer in {info}: remove {prefix} and try again")
        about = json.loads((info / "about.json").read_text(encoding="utf-8"))
        source = about.get("dev_url") or about.get("home")
        installed = [prefix / name for name in record["files"] if re.search(r"^share/.*(licenses/|/LICEN[CS]E)", name)]
        files = [*info.glob("licenses/**/*"), *installed]
        texts = [file.read_text(encoding="utf-8", errors="replace") for file in sorted(files) if file.is_file()]
        heading = f"Version {record['version']}, build {record['build']}, under {record['license']}. Source: {source}\n"
        notice.parent.mkdir(exist_ok=True)
        notice.write_text("\n".join([heading, *texts]), encoding="utf-8")


def main() -> None:
    groups = read_groups()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="+", choices=groups)
    for group in parser.parse_args().group:
        install(group, groups[group])
        if group in SHIPPED:
            gather_notices(ENVIRONMENTS / group)


if __name__ == "__main__":
    main()
