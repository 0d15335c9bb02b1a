"""Each way to install Skerry runs a model from elsewhere, with nothing from the checkout or its environments."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from test_examples import ROOT, XOR, output

ENVIRONMENTS = (ROOT / ".env").resolve()
TOOLS = os.environ | {"PATH": f"{ENVIRONMENTS / 'tools/bin'}{os.pathsep}{os.environ['PATH']}"}
COMPILED_IN = {"cli11", "cpp-httplib", "indicators", "nlohmann_json"}


def alone(*command, own_python=False):
    """Runs it with no settings, and checks where the loader looked."""
    settings = {"PATH": os.defpath, "LD_DEBUG": "libs"}
    result = subprocess.run(command, capture_output=True, text=True, cwd="/", env=settings)
    assert result.returncode == 0, result.stderr[-2000:]
    searched = result.stderr
    for folder in [sys.base_prefix, os.path.realpath(sys.base_prefix)] if own_python else []:
        searched = searched.replace(folder, "")
    assert not [line for line in searched.splitlines() if str(ROOT) in line or str(ENVIRONMENTS) in line]
    return result.stdout


def check_program(program, smollm, oracle, **options):
    assert re.fullmatch(r"skerry \d+\.\d+\.\d+\n", alone(program, "--version", **options))
    answer = alone(program, "run", smollm, oracle["chat"]["question"], "--temp", "0", **options)
    assert answer == oracle["chat"]["text"] + "\n"


def check_papers(folder, also=()):
    """Every library that is carried or compiled in has its licence's text."""
    records = [json.loads(path.read_text()) for path in ENVIRONMENTS.glob("libs/conda-meta/*.json")]
    owners = {Path(file).name: record["name"] for record in records for file in record["files"]}
    carried = {owners[library.name] for library in (folder / "lib" / "skerry").iterdir()}
    assert {"libsndfile", "soxr"} <= carried
    (notices,) = folder.rglob("THIRD_PARTY_NOTICES.txt")
    entries = dict(re.findall(r"^==== (\S+) ====$(.*?)(?=^==== \S+ ====$|\Z)", notices.read_text(), re.M | re.S))
    for name in carried | COMPILED_IN | set(also):
        assert "copyright" in entries[name].lower(), name
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in entries["libsndfile"]
    assert (notices.parent / "LICENSE").exists() and (notices.parent / "CHANGELOG.md").exists()


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", build_dir, "--prefix", folder / "first", env=TOOLS)
    return (folder / "first").rename(folder / "moved here")


def test_the_program(prefix, smollm, oracle):
    check_program(prefix / "bin" / "skerry", smollm, oracle)
    check_papers(prefix)
    assert all(path.name.startswith("libskerry") for path in (prefix / "lib").glob("lib*"))
    for description in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert not any(str(folder) in description.read_text() for folder in (ROOT, ENVIRONMENTS))


def test_the_changelog_has_this_version(skerry):
    assert f"\n## {skerry('--version').stdout.split()[1]}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_find_package(prefix, tmp_path, smollm, oracle):
    output("cmake", "-GNinja", ROOT / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", env=TOOLS)
    output("cmake", "--build", tmp_path, "-j1", env=TOOLS)
    assert alone(tmp_path / "network") == XOR
    assert alone(tmp_path / "chat", smollm, oracle["chat"]["question"]) == oracle["chat"]["text"] + "\n"


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_pkg_config(prefix, tmp_path, smollm, oracle):
    settings = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "skerry", env=settings))
    output("cc", ROOT / "examples" / "complete.c", "-o", tmp_path / "complete", *flags)
    assert alone(tmp_path / "complete", smollm, oracle["text"]["prompt"]) == oracle["text"]["text"] + "\n"
    output("c++", "-std=c++20", ROOT / "examples" / "network.cpp", "-o", tmp_path / "network", *flags)
    assert alone(tmp_path / "network") == XOR


@pytest.mark.slow
def test_the_bundle(tmp_path, smollm, oracle):
    output("make", "-C", ROOT, "bundle")
    bundle = ROOT / "build" / "skerry.tar.gz"
    assert bundle.stat().st_size < 25 << 20
    with tarfile.open(bundle) as archive:
        archive.extractall(tmp_path, filter="data")
    check_program(tmp_path / "skerry" / "bin" / "skerry", smollm, oracle)
    check_papers(tmp_path / "skerry")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(source, tmp_path, smollm, oracle):
    output(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env" / "bin"
    if source == "wheel":
        output(programs / "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT, env=TOOLS)
    output(
        programs / "pip",
        "install",
        *(tmp_path.glob("*.whl") if source == "wheel" else [f"git+{ROOT.as_uri()}"]),
        env=TOOLS,
    )
    check_program(programs / "skerry", smollm, oracle, own_python=True)
    chat = [shutil.copy(ROOT / "examples" / "chat.py", tmp_path), smollm, oracle["chat"]["question"]]
    assert alone(programs / "python", *chat, own_python=True) == oracle["chat"]["text"] + "\n"
    (package,) = (tmp_path / "env").glob("lib/*/site-packages/skerry")
    assert (package / "_core" / "ops.pyi").exists()
    check_papers(package, also=["nanobind", "robin-map"])
