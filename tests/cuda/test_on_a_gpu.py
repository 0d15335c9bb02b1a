"""What only a real card can show. All but the last test skip where there is none."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SYNTH = Path(__file__).parents[2] / "scripts" / "synth_gguf.py"
VOCABULARY = 1024


@pytest.fixture(scope="module")
def has_gpu(skerry):
    return "cuda:" in skerry("devices").stdout


@pytest.fixture(scope="module")
def model(has_gpu, tmp_path_factory):
    """As wide as a real model, so that every block of the card has work."""
    if not has_gpu:
        pytest.skip("there is no GPU")
    path = tmp_path_factory.mktemp("gpu") / "model.gguf"
    subprocess.run(
        [sys.executable, SYNTH, "llama-8b", "q4_k_m", path, "--layers=4", f"--vocab={VOCABULARY}"], check=True
    )
    return path


@pytest.fixture
def logits(skerry, model, tmp_path):
    def run(tokens, batch, device="cuda", mode="layer", **settings):
        ids = ",".join(map(str, random.Random(0).choices(range(VOCABULARY), k=tokens)))
        out = tmp_path / "logits.f32"
        arguments = ["--ids", ids, "-o", out, "--batch", batch, "--device", device, "--split-mode", mode]
        log = skerry("logits", model, *arguments, env=os.environ | settings).stderr
        return out.read_bytes(), log

    return run


@pytest.mark.parametrize("batch", [1, 3, 8, 24, 256])
def test_thousands_of_steps_give_the_same_bits(logits, batch):
    first, _ = logits(8000, batch)
    assert logits(8000, batch)[0] == first
    assert logits(8000, batch, SKERRY_CUDA_DISABLE_GRAPHS="1", SKERRY_CUDA_NO_PINNED="1")[0] == first


@pytest.mark.parametrize(("device", "way"), [("cuda,cuda", "by copies"), ("cuda", "by NCCL")])
@pytest.mark.parametrize("batch", [1, 4, 33])
def test_a_split_by_tensors_on_one_card(logits, device, way, batch):
    split, log = logits(71, batch, device, "tensor", SKERRY_LOG="info")
    split, alone = np.frombuffer(split, "<f4"), np.frombuffer(logits(71, batch)[0], "<f4")
    assert way in log
    assert np.sqrt(np.mean((split - alone) ** 2)) < 4e-3 * alone.std()


def test_graph_events_are_logged_only_when_asked_for(logits):
    for off in ("", "0"):
        assert "CUDA graph" not in logits(5, 1, SKERRY_LOG="debug", SKERRY_CUDA_GRAPH_DEBUG=off)[1]
    lines = logits(4, 1, SKERRY_CUDA_GRAPH_DEBUG="1")[1].splitlines()
    assert [line.split(": ")[-1] for line in lines] == ["warming up", "captured", "reused", "reused"]


def test_a_graph_follows_its_memory(skerry, model):
    sizes = ["-p", "16,1024,16", "-n", "0", "--device", "cuda"]
    log = skerry("bench", model, *sizes, env=os.environ | {"SKERRY_CUDA_GRAPH_DEBUG": "1"}).stderr
    assert "updated" in log
    assert "failed" not in log


def test_memory_stays_flat_over_a_thousand_lengths(program, model):
    """It reads the whole card's use, so nothing else may run there."""

    def used_mebibytes():
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
        return int(subprocess.run(query, check=True, capture_output=True, text=True).stdout)

    # The last ones keep the program alive while it is measured.
    lengths = [600, *random.Random(0).choices(range(1, 600), k=2000)]
    command = [program, "bench", model, "-p", ",".join(map(str, lengths)), "-n", "0", "-r", "1", "--device", "cuda"]
    used = {}
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, text=True) as bench:
        for count, line in enumerate(bench.stdout):
            assert json.loads(line)["tokens"] == lengths[count]
            if count in (200, 1200):
                used[count] = used_mebibytes()
    assert bench.returncode == 0
    assert abs(used[1200] - used[200]) <= 32


def test_running_out_of_memory_is_a_clear_error(skerry, model):
    error = skerry("run", model, "hello", "-c", 1 << 24, "--device", "cuda", "-ngl", "all", status=1).stderr
    assert "out of GPU memory" in error
    assert "-c" in error


def test_asking_for_a_gpu_that_is_not_there_is_an_error(skerry, has_gpu):
    error = skerry("check", "--device", "cuda:99" if has_gpu else "cuda", status=1).stderr
    assert "cuda" in error.lower()
