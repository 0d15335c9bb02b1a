"""Quantised files mean the same here as in llama.cpp, and are computed no less exactly."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# Under 32 tokens llama.cpp uses the kernels that users get; from there up this build hands over to BLAS in f32.
IDS = np.random.default_rng(0).integers(0, 1024, 40).tolist()
FEW = 28

FILES = [pytest.param(mix, {}, id=mix) for mix in ["f16", "bf16", "q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k"]] + [
    pytest.param("q4_k_m", dict(width=352, hidden=736), id="q5_0"),  # rows that 256 does not divide
    pytest.param("q4_k_m", dict(architecture="qwen3", head_size=128, tied=True), id="qwen3"),
    pytest.param("q8_0", dict(architecture="qwen2"), id="qwen2"),
    pytest.param("q4_k_m", dict(width=4096, heads=32, head_size=128, hidden=14336), id="8b", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("mix", "shape"), FILES)
def test_synthetic_file(mix, shape, synthetic, logits, peer_logits, relative_error):
    model = synthetic(mix, **shape)
    exact = logits(model, IDS, device="reference")
    assert relative_error(exact, peer_logits(model, IDS)) < 5e-3
    # The last is a prompt long enough for the kernels of many tokens, of which only the start is compared.
    for batch, ids in [(1, IDS[:FEW]), (5, IDS[:FEW]), (0, IDS[:FEW]), (0, IDS * 2)]:
        both = logits(model, ids, batch)[:FEW], peer_logits(model, IDS[:FEW], batch)
        ours, theirs = (np.mean((got - exact[:FEW]) ** 2, 1) for got in both)
        print(f"batch {batch or len(ids)}: error {np.sqrt(ours.mean()):.5f}, llama.cpp's {np.sqrt(theirs.mean()):.5f}")
        # Where both round activations to int8 the errors tie, so allow the noise of a mean over this many rows.
        excess = ours - theirs
        assert excess.mean() <= 3 * excess.std() / np.sqrt(FEW), batch


YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 32}


@pytest.mark.parametrize(
    "features",
    [
        pytest.param(dict(keys={"rope.scaling.type": "linear", "rope.scaling.factor": 3.0}), id="linear"),
        pytest.param(dict(keys={"rope.scale_linear": 3.0}), id="old-linear"),
        pytest.param(dict(keys=YARN), id="yarn"),
        pytest.param(dict(keys=YARN | {"rope.scaling.attn_factor": 1.2}, architecture="qwen3"), id="yarn-factor"),
        pytest.param(dict(vectors={"rope_freqs.weight": 32}), id="factors"),
        pytest.param(
            dict(vectors={"blk.0.attn_q.bias": 512, "blk.1.attn_v.bias": 128}, architecture="qwen2"), id="bias"
        ),
    ],
)
def test_optional_feature(features, synthetic, logits, peer_logits, relative_error):
    model, plain = synthetic("f16", **features), synthetic("f16", features.get("architecture", "llama"))
    expected = peer_logits(model, IDS)
    assert relative_error(logits(model, IDS), expected) < 1e-2
    assert relative_error(logits(plain, IDS), expected) > 3e-2


def test_perplexity(skerry, device, distilgpt2, tmp_path):
    model, text = tmp_path / "model.gguf", Path(__file__).parent.parent.parent / "LICENSE"
    skerry("convert", distilgpt2, "-o", model, "--type", "f16")
    arguments = ["--file", text, "-c", "64", "--chunks", "3"]
    peer = subprocess.run(
        [Path(sys.prefix) / "bin" / "llama-perplexity", "-m", model, "-b", "64", "-t", "1", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    value, error = map(float, re.search(r"PPL = ([\d.]+) \+/- ([\d.]+)", peer.stdout + peer.stderr).groups())
    ours = json.loads(skerry("perplexity", model, *arguments, "--json", "--device", device).stdout)
    assert ours["perplexity"] == pytest.approx(value, rel=5e-3)
    assert ours["perplexity_error"] == pytest.approx(error, rel=1e-2)
