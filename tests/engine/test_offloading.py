"""A model on several devices of one process, against the publishers' code."""

import functools
import json

import pytest
import test_families
import test_qwen4exp
import test_qwen35
from random_families import save

MODELS = {name: (test_families.case, name) for name in ["qwen3moe", "gemma4-e2b", "gemma4-experts", "gpt-oss"]}
MODELS |= {"recurrent": (test_qwen35.case, "experts"), "tied": (test_qwen35.case, "unusual")}


@pytest.mark.parametrize("name", MODELS)
def test_every_division_gives_the_publishers_logits(name, skerry, logits, relative_error, device, tmp_path):
    case, kind = MODELS[name]
    model, ids, expected = case(kind)
    folder = save(model, tmp_path / "model")
    first = "reference" if device == "cpu" else device  # which has the CPU as its host
    divisions = [(f"{device},{device}", "-ts", "1,1"), (first, "-ngl", 2)]
    if name not in ("gemma4-e2b", "tied"):
        # A GPU takes a part of the experts over the slower bus, and all of a prompt's over the faster.
        divisions += [
            (first, "--cpu-moe", "-t", 1, "--bus-speed", speed) for speed in ([12] if device == "cpu" else [12, 1000])
        ]
    for devices, *flags in divisions:
        assert json.loads(skerry("plan", folder, "--device", devices, *flags, "--json").stdout)["splits"] > 1
        for batch in [1, 40]:
            actual = logits(folder, ids[0][:50], batch, devices, flags=flags)
            assert relative_error(actual, expected[0][:50]) < test_families.TUNED, (devices, flags, batch)


@pytest.mark.parametrize(
    "flags, status, message",
    [
        (["-ngl", "some"], 2, "-ngl: expected a number"),
        (["-ts", "1,x"], 2, "--tensor-split: expected numbers"),
        (["-ts", "1,1,1"], 1, "a share for each of the 2 devices"),
        (["-ts", "0,0"], 1, "not all 0"),
    ],
)
def test_bad_flags_are_named(flags, status, message, skerry, synthetic):
    assert message in skerry("plan", synthetic("q8_0"), "--device", "cpu,cpu", *flags, status=status).stderr


@pytest.mark.parametrize(
    "case, flags",
    [
        (test_qwen4exp.case, ["--device", "reference"]),
        (functools.partial(test_qwen35.case, "experts"), ["--device", "reference,reference", "-ts", "1,1"]),
        (functools.partial(test_qwen35.case, "experts"), ["--device", "reference", "--cpu-moe"]),
    ],
    ids=["sparse attention", "two devices", "experts on the host"],
)
def test_drafts_change_no_answer(case, flags, skerry, tmp_path):
    folder, stats = save(case()[0], tmp_path / "model"), tmp_path / "stats"

    def answer(*draft):
        options = ["--raw", "ab" * 12, "-n", 40, "--temp", 0, "--ignore-eos", "--stats", stats]
        return skerry("run", folder, *options, *flags, "--draft", *draft, text=False).stdout

    plain = answer("none")
    assert len(set(plain)) > 5
    assert answer("ngram", "--draft-tokens", 4) == plain
    counts = json.loads(stats.read_text())
    assert counts["drafted_tokens"] > counts["accepted_tokens"]
