"""Runs the examples of the README and of docs/, and follows their links."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from serving import Server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)

# Lines that other tests cover, or that need what a test has not got.
NOT_RUN = re.compile(
    r"^(sudo|make|cmake|cc|ctest) |pytest|^build/tests/"  # they build, install or test the checkout
    r"|^llama-|^compute-sanitizer|scripts/benchmark|--host \w+,"  # other programs and machines
    r"|synth_gguf|skerry pull"  # gigabytes of weights, and the network
    r"|check --device metal-sim"  # minutes
)
NEEDS_A_GPU = re.compile(r"skerry (?!plan).*--device (cuda|metal)(?!-sim)")


class Block(NamedTuple):
    page: Path
    line: int
    text: str


def blocks(language):
    return [
        Block(page, text.count("\n", 0, match.start()) + 1, match[2])
        for page in PAGES
        for text in [page.read_text()]
        for match in FENCED.finditer(text)
        if match[1] == language
    ]


def for_each(found):
    assert found
    return pytest.mark.parametrize("block", found, ids=lambda block: f"{block.page.name}:{block.line}")


def run(command, workplace, status=0):
    result = subprocess.run(command, **workplace, input="Hello", capture_output=True, errors="replace", timeout=300)
    assert result.returncode == status, f"{command}\n{result.stderr}"
    return result


def runnable_lines(block):
    lines = (re.sub(r" +# .*", "", line) for line in block.text.replace("\\\n", "").splitlines())
    return [line for line in lines if line and not NOT_RUN.search(line)]


@for_each([block for block in blocks("sh") if runnable_lines(block)])
def test_shell(block, workplace):
    servers = []
    try:
        for line in runnable_lines(block):
            if NEEDS_A_GPU.search(line):
                if sys.platform == "darwin":
                    continue
                if "skerry serve" not in line:
                    assert re.search("cuda|metal", run(["bash", "-c", line], workplace, status=1).stderr, re.I)
                    continue
            if "skerry serve" in line:
                command = [*shlex.split(line.removesuffix("&")), "--port", 0]
                servers.append(Server(command, workplace["cwd"] / "log", **workplace).ready())
                wanted = "error" if NEEDS_A_GPU.search(line) else "not loaded" if "--lazy" in line else "ok"
                assert servers[-1].ask("/health")[1]["status"] == wanted, servers[-1].log
            elif line.startswith("curl "):
                _, address, flag, body = shlex.split(line)
                assert flag == "-d"
                servers[-1].ok(address.removeprefix("127.0.0.1:8080"), body.encode())
            else:
                assert run(["bash", "-c", line], workplace).stdout or " > " in line
    finally:
        for server in servers:
            server.stop()


def python_pages():
    """A page's blocks make one program."""
    pages = {}
    for block in blocks("python"):
        first = pages.get(block.page, block._replace(text=""))
        pages[block.page] = first._replace(text=first.text + block.text)
    return list(pages.values())


@for_each(python_pages())
def test_python(block, workplace):
    run([sys.executable, "-c", block.text], workplace)


@pytest.fixture(scope="module")
def compiler(build_dir):
    """With the headers that the examples' folder gets."""
    commands = json.loads((build_dir / "compile_commands.json").read_text())
    words = shlex.split(next(each["command"] for each in commands if each["file"].endswith("examples/chat.cpp")))
    return [*words[: words.index("-o")], "-O0"]


@for_each([block for block in blocks("cpp") if "int main" in block.text])
def test_a_cpp_program(block, workplace, compiler, build_dir):
    (workplace["cwd"] / "main.cpp").write_text(block.text)
    folders = [build_dir / "lib", ROOT / ".env" / "libs" / "lib"]
    libraries = [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    run([*compiler, "main.cpp", "-o", "main", *libraries, "-lskerry", "-lfmt"], workplace)
    assert run(["./main"], workplace).stdout.strip()


@for_each([block for block in blocks("cpp") if re.search("^struct ", block.text, re.M)])
def test_an_op_or_a_format_compiles(block, workplace, compiler):
    inner = re.sub(r"^#.*", "", block.text, flags=re.M).replace("namespace skerry::portable", "namespace inner")
    frame = '#include "graph/portable_op.h"\n#include "graph/type.h"\nnamespace skerry::portable::manual {\n%s}\n'
    (workplace["cwd"] / "part.cpp").write_text(frame % inner)
    run([*compiler, "-fsyntax-only", "part.cpp"], workplace)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
