import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def relative_error():
    """The worst row's distance from the expected logits, against their spread."""

    def measure(actual, expected):
        assert actual.shape == expected.shape
        return (np.sqrt(np.mean((actual - expected) ** 2, axis=1)) / expected.std(axis=1)).max()

    return measure


@pytest.fixture
def logits(skerry, device, tmp_path):
    def run(model, ids, batch=0, device=device, lengths=(), flags=()):
        out = tmp_path / "logits.f32"
        options = ["--batch", batch, "--device", device, *flags]
        if lengths:
            options += ["--lengths", ",".join(map(str, lengths))]
        skerry("logits", model, "--ids", ",".join(map(str, ids)), "-o", out, *options)
        return np.fromfile(out, "<f4").reshape(len(ids), -1)

    return run


def build_peer(folder, headers, library_folder):
    """Gives a function like `logits`, over llama.cpp's library."""
    libraries = [*(f"-I{path}" for path in headers), f"-L{library_folder}", f"-Wl,-rpath,{library_folder}", "-lllama"]
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, HERE / "peer" / "peer_logits.cpp", *libraries, "-o", folder / "peer"], check=True)

    def run(model, ids, batch=0, cache=("f16", "f16")):
        arguments = [model, ",".join(map(str, ids)), str(batch or len(ids)), folder / "logits.f32"]
        arguments += [str(gguf.GGMLQuantizationType[kind.upper()].value) for kind in cache]
        result = subprocess.run([folder / "peer", *arguments], capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stderr
        return np.fromfile(folder / "logits.f32", "<f4").reshape(len(ids), -1)

    return run


@pytest.fixture(scope="session")
def peer_logits(tmp_path_factory):
    """From the llama.cpp that is installed beside this Python."""
    return build_peer(tmp_path_factory.mktemp("peer"), [f"{sys.prefix}/include"], f"{sys.prefix}/lib")


@pytest.fixture(scope="session")
def recent_peer_logits(tmp_path_factory):
    """For families that the packaged one predates."""
    checkout = os.environ.get("SKERRY_TEST_LLAMA_CPP")
    if not checkout:
        pytest.skip("SKERRY_TEST_LLAMA_CPP names no built checkout of a recent llama.cpp")
    headers = [f"{checkout}/include", f"{checkout}/ggml/include"]
    return build_peer(tmp_path_factory.mktemp("peer"), headers, f"{checkout}/build/bin")


@pytest.fixture(scope="session")
def synth():
    """The module scripts/synth_gguf.py."""
    spec = importlib.util.spec_from_file_location("synth_gguf", HERE.parent.parent / "scripts" / "synth_gguf.py")
    synth = sys.modules["synth_gguf"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(synth)
    synth.POOL_WEIGHTS = 1 << 21
    return synth


@pytest.fixture(scope="session")
def synthetic(synth, tmp_path_factory):
    """Writes a GGUF file of two layers with random weights."""

    def write(
        mix, architecture="llama", width=512, heads=8, head_size=64, hidden=1024, tied=False, keys=(), vectors=()
    ):
        synth.rng = np.random.default_rng(1)
        synth.pool.cache_clear()
        model = synth.Model(architecture, mix, 2, width, 1024)
        synth.dense(model, heads, heads // 4, head_size, hidden, tied)
        model.keys.update(keys)
        for name, size in dict(vectors).items():
            model.floats(name, size, mean=2.0, std=0.4)
        path = tmp_path_factory.mktemp("synthetic") / f"{architecture} {mix}.gguf"
        synth.write(str(path), architecture, model)
        return path

    return write
