"""Qwen3.5's prediction head. transformers skips it, so the oracle is built here from that library's own layers."""

import copy
import functools
import json
import subprocess

import numpy as np
import pytest
import torch
from random_families import save, write_synthetic
from safetensors.torch import load_file, save_file
from test_qwen35 import EXACT, FULL, TUNED, case, randomise_hybrid

ALLOWED = [10, 11]  # the driver draws only these, so that even a random head is often right


class Head(torch.nn.Module):
    """Its parts have the names that they have in a checkpoint."""

    def __init__(self, model):
        super().__init__()
        self.config = config = copy.deepcopy(model.config)
        config.layer_types = [FULL]
        width = config.hidden_size
        self.fc = torch.nn.Linear(2 * width, width, bias=False)
        self.layers = torch.nn.ModuleList([type(model.model.layers[0])(config, 0)])
        for name in ["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"]:
            self.add_module(name, type(model.model.norm)(width, config.rms_norm_eps))

    def forward(self, model, hidden, next_tokens):
        embedded = model.model.embed_tokens(torch.tensor([next_tokens]))
        x = self.fc(torch.cat([self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(hidden)], -1))
        count = len(next_tokens)
        angles = model.model.rotary_emb(x, torch.arange(count).expand(3, 1, count))
        causal = torch.full((1, 1, count, count), -torch.inf).triu(1)
        return self.norm(self.layers[0](x, position_embeddings=angles, attention_mask=causal))


@functools.cache
def with_head(name):
    model = case(name)[0]
    return model, randomise_hybrid(Head(model))


def publish(name, folder):
    model, head = with_head(name)
    tensors = load_file(save(model, folder, save_original_format=False) / "model.safetensors")
    save_file(tensors | {f"mtp.{key}": value for key, value in head.state_dict().items()}, folder / "model.safetensors")
    return folder


@torch.no_grad()
def expected_logits(name, tokens, guesses, actual):
    """A draft goes on from the head's own hidden state, and from the token that the engine's logits chose."""
    model, head = with_head(name)
    every_hidden, rows = model.model(torch.tensor([tokens])).last_hidden_state, []
    for (position, depth), given in zip(guesses, actual, strict=True):
        if depth == 0:
            hidden, next_tokens = every_hidden[:, : position - 1], tokens[1:position]
        last = head(model, hidden, next_tokens)[:, -1:]
        rows.append(model.lm_head(last)[0, 0].numpy())
        hidden, next_tokens = torch.cat([hidden, last], 1), [*next_tokens, ALLOWED[given[ALLOWED].argmax()]]
    return np.array(rows)


@pytest.mark.parametrize(
    ("name", "form", "where", "batch"),
    [
        ("dense", "folder", "reference", 0),
        ("dense", "gguf", None, 17),
        ("dense", "gguf", "metal-sim", 0),
        ("experts", "folder", None, 0),
        ("unusual", "gguf", None, 0),
    ],
)
def test_the_heads_logits(name, form, where, batch, skerry, build_dir, device, relative_error, tmp_path):
    if where == "metal-sim" and "metal-sim" not in skerry("devices").stdout:
        pytest.skip("this build has no Metal simulator")
    model = publish(name, tmp_path / "model")
    if form == "gguf":
        skerry("convert", model, "-o", model := tmp_path / "model.gguf", "--type", "f32")
    prompt, out = case(name)[1][0][:50].tolist(), tmp_path / "logits.f32"
    command = [build_dir / "tests" / "draft_logits", model, where or device, batch, out, *prompt]
    *lines, answer = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout.splitlines()
    guesses = [tuple(map(int, line.split())) for line in lines]
    actual = np.fromfile(out, "<f4").reshape(len(guesses), -1)
    expected = expected_logits(name, prompt + list(map(int, answer.split())), guesses, actual)

    strides = set(np.diff([position for position, depth in guesses if depth == 0]))
    assert len(strides) > 1  # drafts were accepted to different lengths
    errors = sorted(relative_error(actual[i : i + 1], expected[i : i + 1]) for i in range(len(actual)))
    # A few rows may be near a tie between experts.
    assert errors[-len(errors) // 10 if name == "experts" else -1] < (EXACT if where == "reference" else TUNED)


def test_llama_cpp_reads_a_converted_file_with_a_head(skerry, peer_logits, relative_error, tmp_path):
    _, ids, expected = case("dense")
    skerry("convert", publish("dense", tmp_path / "model"), "-o", tmp_path / "model.gguf", "--type", "f32")
    assert relative_error(peer_logits(tmp_path / "model.gguf", ids[0]), expected[0]) < TUNED


@pytest.mark.parametrize("shape", ["qwen35-0.8b", "qwen35-35b-a3b"])
def test_a_synthetic_head_drafts_and_changes_nothing(shape, skerry, synth, device, tmp_path):
    model, stats = write_synthetic(synth, tmp_path / "model.gguf", shape, 4, "f16", mtp=True), tmp_path / "stats"
    common = ["run", model, "Hi", "--temp", 0, "-n", 8, "-c", 128, "--device", device, "-t", 1, "--stats", stats]
    plain, without = skerry(*common, "--draft", "none").stdout, json.loads(stats.read_text())
    drafted, counts = skerry(*common, "--draft", "mtp").stdout, json.loads(stats.read_text())
    assert drafted == plain
    assert counts["drafted_tokens"] > 0 == without["drafted_tokens"]
    assert counts["weight_bytes"] > without["weight_bytes"]
