"""Fixtures for the tests that compare the built program with independent oracles.

SKERRY_BUILD names the build folder, and SKERRY_TEST_DEVICE the device to test (default: cpu).
"""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("SKERRY_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def program(build_dir):
    return build_dir / "bin" / "skerry"


@pytest.fixture(scope="session")
def skerry(program):
    """Runs the program and checks its exit status. Other keywords go to subprocess.run."""

    def run(*arguments, status=0, **options):
        options = {"capture_output": True, "text": True, "timeout": 900} | options
        result = subprocess.run([program, *map(str, arguments)], **options)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def device():
    return os.environ.get("SKERRY_TEST_DEVICE") or "cpu"


def hub_folder(name):
    from huggingface_hub import snapshot_download

    wanted, unwanted = ["*.json", "*.txt", "*.safetensors"], ["onnx/*", "openvino/*", "coreml/*", "runs/*"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=unwanted))


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real chat model of the llama architecture."""
    return hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def distilgpt2():
    return hub_folder("distilbert/distilgpt2")


@pytest.fixture(scope="session")
def minilm():
    return hub_folder("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def reranker():
    return hub_folder("cross-encoder/ms-marco-MiniLM-L6-v2")
