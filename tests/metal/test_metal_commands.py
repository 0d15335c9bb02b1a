"""The program on the simulated GPU: the conformance suite, whole models, and the settings."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

NO_TENSORS = {"SKERRY_METAL_TENSOR_DISABLE": "1"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulator runs only on Linux")


def check(skerry, device, *selection, **settings):
    """Gives the number of cases, which all passed."""
    report = skerry("check", "--device", device, *selection, env=os.environ | settings, timeout=3600).stdout
    assert f"has tensor = {'false' if settings else 'true'}" in report.splitlines()[0]
    return int(re.search(r"^(\d+) passed, 0 failed$", report, re.MULTILINE)[1])


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, NO_TENSORS], ids=["tensors", "baseline"])
@pytest.mark.parametrize("device", ["metal-sim", "metal-sim:reversed"])
def test_every_case(skerry, device, settings):
    assert check(skerry, device, **settings) > 1000


# Each kernel file and each launcher, in the order that hides fewer faults. Only products have tensor kernels.
SAMPLE = [
    *[(op, "", {}) for op in ["tri", "roll", "gelu_erf", "softplus", "elu", "cast", "softmax", "cumsum", "argsort"]],
    *[(op, "", {}) for op in ["batched_matmul", "ssm_scan", "rope", "route", "pad", "sample", "delta_net"]],
    ("get_rows", "q3_k", {}),
    ("attention", "size=64", {}),
    ("matmul", "q4_kx", {}),
    ("matmul", "bf16x", NO_TENSORS),
    ("matmul", "iq4_nlx", NO_TENSORS),
    ("experts", "mxfp4", {}),
    ("experts", "q4_k", NO_TENSORS),
]


@pytest.mark.parametrize(("op", "text", "settings"), SAMPLE, ids=[f"{op} {text}".strip() for op, text, _ in SAMPLE])
def test_a_sample_of_the_cases(skerry, op, text, settings):
    assert check(skerry, "metal-sim:reversed", "--op", op, "--case", text, **settings) > 0


@pytest.fixture(scope="module")
def model(skerry, smollm, tmp_path_factory):
    path = tmp_path_factory.mktemp("metal") / "small.gguf"
    skerry("convert", smollm, "-o", path, "--type", "q8_0")
    return path


@pytest.fixture
def logits(skerry, tmp_path):
    def run(model, device, tokens, batch, **settings):
        ids = ",".join(str(100 + 37 * i) for i in range(tokens))
        options = ["--ids", ids, "--batch", batch, "--device", device, "-o", tmp_path / "logits"]
        log = skerry("logits", model, *options, env=os.environ | settings, cwd=tmp_path).stderr
        return np.fromfile(tmp_path / "logits", "<f4").reshape(tokens, -1), log

    return run


def test_a_real_model_gives_the_logits_of_the_reference(logits, model):
    def error(device, batch, **settings):
        actual, log = logits(model, device, 9, batch, **settings)
        assert log == ""
        return (np.sqrt(np.mean((actual - expected) ** 2, axis=1)) / expected.std(axis=1)).max()

    expected, _ = logits(model, "reference", 9, 9)
    # A few tokens stay f32 but for the cache, whose f16 may round the other way.
    assert error("metal-sim", 8) < 4 * 2**-11
    # Tiles round both operands to f16, whose steps are eight times as fine as those of the CPU's bytes.
    assert max(error("metal-sim", 9), error("metal-sim:reversed", 9, **NO_TENSORS)) < error("cpu", 9) / 4


@pytest.mark.slow
def test_every_family_of_models_matches_transformers():
    files = [Path(__file__).parents[1] / "engine" / f"test_{name}.py" for name in ["families", "qwen35"]]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not llama_cpp and not real", *files]
    subprocess.run(command, env=os.environ | {"SKERRY_TEST_DEVICE": "metal-sim"}, check=True)


@pytest.mark.parametrize("tokens", [1, 512])
def test_a_plan_for_metal_needs_no_device_and_has_one_split(skerry, model, tokens):
    plan = json.loads(skerry("plan", model, "--device", "metal", "--tokens", tokens, "--json").stdout)
    assert (plan["device"], plan["splits"]) == ("metal", 1)
    assert plan["launches_by_kind"]["rope+attention"] == 30


def test_abilities_are_listed_and_logged(skerry):
    for value, tensor in [("", "true"), ("0", "true"), ("1", "false")]:
        result = skerry("devices", env=os.environ | {"SKERRY_LOG": "info", "SKERRY_METAL_TENSOR_DISABLE": value})
        for text in (result.stdout, result.stderr):
            assert re.search(f"metal-sim.*has bfloat = true, has tensor = {tensor}", text)
        assert ("SKERRY_METAL_TENSOR_DISABLE is set" in result.stderr) == (tensor == "false")


def test_the_setting_captures_one_computation(skerry):
    def log(value, status=0):
        selection = ["--device", "metal-sim", "--op", "tri"]
        return skerry(
            "check", *selection, env=os.environ | {"SKERRY_METAL_CAPTURE_COMPUTE": value}, status=status
        ).stderr

    assert re.fullmatch(
        r"skerry: error: cannot capture computation 3 to \S+\.gputrace: .*METAL_CAPTURE_ENABLED=1.*\n", log("3")
    )
    assert log("0") == ""
    for bad in ["-1", "2x", "9" * 30]:
        assert "SKERRY_METAL_CAPTURE_COMPUTE must count" in log(bad, status=1)


def test_asking_for_metal_elsewhere_is_an_error(skerry):
    assert "needs a Mac" in skerry("check", "--device", "metal", status=1).stderr


def test_the_installed_program_has_no_simulator(build_dir):
    command = [build_dir / "src" / "cli" / "skerry", "check", "--device", "metal-sim"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "the device must be" in result.stderr
