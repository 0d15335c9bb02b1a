"""The command line as scripts rely on it."""

import json
import os
import pty
import re
import subprocess

import gguf
import numpy as np
import pytest

CACHE_BYTES_PER_TOKEN = 2 * 2 * 128 * 2  # layers, keys and values, their width, f16


@pytest.fixture(scope="module")
def model(synthetic):
    return synthetic("q4_k_m")


def test_every_command_has_an_example(skerry):
    commands = re.findall(r"^  (\w+) ", skerry("--help").stdout.split("COMMANDS:")[1].split("EXAMPLE")[0], re.M)
    assert {"bench", "devices", "logits", "perplexity", "plan"} <= set(commands)
    for command in commands:
        assert f"skerry {command}" in skerry(command, "--help").stdout.split("EXAMPLE:")[1]
    assert re.fullmatch(r"skerry \d+\.\d+\.\d+\n", skerry("--version").stdout)


@pytest.mark.parametrize(
    "arguments",
    ["", "nonsense", "bench", "bench m --what", "bench m -p -1", "bench m -p 0 -n 0", "bench m -r 0", "logits m -o x"],
)
def test_usage_errors_exit_2(skerry, arguments):
    result = skerry(*arguments.split(), status=2)
    assert result.stdout == "" and "--help" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--ids 1,1024", "from 0 to 1023, but is 1024"),
        ("--ids 1,2,3 -c 2", "has 3 tokens, but the context holds only 2"),
        ("--ids 1 --device abacus", "abacus"),
    ],
)
def test_other_failures_exit_1_with_one_line_and_keep_the_old_output(skerry, model, tmp_path, arguments, message):
    out = tmp_path / "out"
    out.write_text("earlier")
    result = skerry("logits", model, "-o", out, *arguments.split(), status=1)
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert out.read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("chat", "there is no command chat"),
        ("run m --colour red", "there is no option --colour"),
        ("run m two words", "needs quotes"),
        ("run m x -j schema.json", "--json-schema-file takes a path"),
        ("run m x -j {} --grammar g", "not both"),
        ("run m x --grammar g --grammar-file f", "not both"),
        ("run m x --chat-template-kwargs []", "expected a JSON object"),
        ("run m x --snapshot-bytes -1", "expected a number from 0"),
        ("logits m -o x --ids 1,2 --lengths 3", "add up to the 2 tokens"),
        ("embed m text --documents d", "takes no TEXT"),
    ],
)
def test_a_usage_error_is_named_before_a_model_is_looked_for(skerry, arguments, message):
    assert message in skerry(*arguments.split(), status=2).stderr


def test_the_spellings_of_llama_cpp(skerry, model):
    for command in ("run", "serve"):
        shown = set(re.findall(r"(?<![\w-])-[\w-]+", skerry(command, "--help").stdout))
        assert {"-ngl", "-ctk", "-ub", "-sm"} <= shown and not {"--ngl", "--ctk", "--ub", "--sm"} & shown
    plan = json.loads(
        skerry("plan", "-m", model, "-c", 8, "-c", 64, "-ctk", "BF16", "-ctv", "bf16", "-ub", 8, "--json").stdout
    )
    assert plan["cache_bytes"] == 64 * CACHE_BYTES_PER_TOKEN


def test_long_work_shows_progress_on_a_terminal(skerry, model, tmp_path):
    (tmp_path / "text").write_text("rock " * 10)
    for arguments, bar in [
        (["perplexity", model, "-f", tmp_path / "text", "-c", 16], "chunks .* 3 of 3"),
        (["bench", model, "-p", 4, "-n", 2, "-r", 1], "tests .* 2 of 2"),
    ]:
        ours, theirs = pty.openpty()
        skerry(*arguments, capture_output=False, stdout=subprocess.DEVNULL, stderr=theirs)
        assert re.search(bar, os.read(ours, 1 << 16).decode())
        os.close(ours), os.close(theirs)


def test_an_empty_number_is_not_zero(skerry, model, tmp_path):
    assert "--ids" in skerry("logits", model, "-o", tmp_path / "out", "--ids", "", status=2).stderr


def test_learned_positions_bound_the_context(skerry, distilgpt2):
    assert "only 1024 positions" in skerry("plan", distilgpt2, "-c", 1025, status=1).stderr


def test_bench_measures_every_case_at_its_depth(skerry, model, device):
    arguments = ["-p", "0,9", "-n", 3, "-d", "0,64,70", "--parallel", "1,3", "-r", 3, "--device", device]
    result = skerry("bench", model, *arguments, "--json", "--profile")
    assert result.stderr == ""  # it warns if any of the depth had to be computed again
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["depth"], line["parallel"], line["test"], line["tokens"]) for line in lines] == [
        (depth, parallel, *test)
        for depth in (0, 64, 70)
        for parallel in (1, 3)
        for test in (("prefill", 9), ("decode", 3))
    ]
    matrices = [t for t in gguf.GGUFReader(model).tensors if len(t.shape) == 2 and t.name != "token_embd.weight"]
    for line in lines:
        assert line["tokens_per_second"] == sorted(line["repetitions"])[1] > 0
        if line["test"] == "decode":
            flops = sum(row["flops"] for row in line["profile"] if "matmul" in row["step"])
            assert flops == 2 * line["parallel"] * sum(t.n_elements for t in matrices)
            step_bytes = 1e9 * line["gigabytes_per_second"] * line["parallel"] / line["tokens_per_second"]
            cached = line["parallel"] * (line["depth"] + 2) * CACHE_BYTES_PER_TOKEN
            activations = step_bytes - cached - sum(t.n_bytes for t in matrices)
            assert 0 < activations < 200_000 * line["parallel"]


def test_plan_needs_no_device(skerry, model):
    plan = json.loads(skerry("plan", model, "--device", "cuda", "-c", 1024, "--json").stdout)
    assert (plan["launches"], plan["splits"]) == (2 * 5 + 4, 1)
    assert plan["cache_bytes"] == 1024 * CACHE_BYTES_PER_TOKEN
    frequencies = 32 * 4
    assert plan["weight_bytes"] == sum(t.n_bytes for t in gguf.GGUFReader(model).tensors) + frequencies
    assert plan["bytes"] > plan["weight_bytes"] + plan["cache_bytes"]


def test_devices_ends_with_the_cpu(skerry):
    names = [device["name"] for device in json.loads(skerry("devices", "--json").stdout)]
    assert [name for name in names if name != "metal-sim"][-1] == "cpu"


def test_divergence_follows_from_the_logits(skerry, synthetic, model, logits, device, tmp_path):
    other, text = synthetic("q8_0"), tmp_path / "some text.txt"
    words = b"A rock\nin the sea. " * 32  # each byte is a token
    text.write_bytes(words)
    arguments = ["perplexity", model, "--file", text, "-c", 600, "--against", other, "--json", "--device", device]
    result = json.loads(skerry(*arguments).stdout)

    def log_probabilities(file):
        rows = logits(file, list(words[:599]))[300:].astype(float)
        return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))

    q, p = log_probabilities(model), log_probabilities(other)
    assert result["tokens"] == 299
    assert result["kl_divergence"] == pytest.approx((np.exp(p) * (p - q)).sum(axis=1).mean(), rel=5e-3)
    assert np.log(result["perplexity"]) == pytest.approx(-q[range(299), list(words[301:600])].mean(), abs=1e-2)

    text.write_bytes(b"\xef\xbb\xbf" + words.replace(b"\n", b"\r\n"))
    assert json.loads(skerry(*arguments).stdout) == result
    text.write_bytes(b"")
    assert "has only 0" in skerry(*arguments, status=1).stderr
