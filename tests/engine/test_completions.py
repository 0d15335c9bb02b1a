"""What a shell is offered, which comes from the commands' own declarations."""

import os
import re
import subprocess

import pytest
from ollama_store import put


@pytest.fixture(autouse=True)
def stored_model(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "no cache"))
    put(tmp_path, "registry.ollama.ai/library/tiny/1b", model="weights")


@pytest.fixture
def offered(skerry):
    return lambda line: skerry("completions", "bash", "--line", line).stdout.split()


def test_every_option_in_the_help_or_an_example_is_offered(skerry, offered):
    commands = offered("skerry ")
    assert commands == re.findall(r"^  (\w+) ", skerry("--help").stdout.split("COMMANDS:")[1].split("EXAMPLE")[0], re.M)
    for command in commands:
        options, examples = skerry(command, "--help").stdout.split("OPTIONS:")[1].split("EXAMPLE:")
        names = set(offered(f"skerry {command} -"))
        assert set(re.findall(r"^ {2,10}(?:-\w+, +)*(--[\w-]+)", options, re.M)) <= names
        for line in re.findall(rf"skerry {command} [^|\n]*", examples):
            assert all(name in names for name in re.findall(r" (--?[a-z][\w-]*)", line)), line


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("skerry to", ["tokenize"]),
        ("skerry --v", ["--version"]),
        ("skerry run --top-", ["--top-k", "--top-p"]),
        ("skerry run -ctk q", ["q8_0", "q4_0"]),
        ("skerry run --device cp", ["cpu"]),
        ("skerry run -n 5 --raw ", ["tiny:1b"]),
        ("skerry run tiny:1b ", []),
        ("skerry run -m ", ["tiny:1b"]),
        ("skerry run -m tiny:1b ", []),
        ("skerry run -ng", ["-ngl"]),
        ("skerry tokenize tiny:1b --file ", []),
        ("skerry nonsense ", []),
    ],
)
def test_words(offered, line, words):
    assert offered(line) == words


def test_bash_gets_what_follows_the_colon(program):
    script = """eval "$(skerry completions bash)"
        COMP_LINE='skerry run tiny:1' COMP_POINT=17
        _skerry skerry 1 :
        echo "${COMPREPLY[@]}"; complete -p skerry"""
    settings = os.environ | {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}
    answer = subprocess.check_output(["bash", "-c", script], env=settings, text=True)
    assert answer == "1b\ncomplete -o default -F _skerry skerry\n"
