"""The families with experts or windows, against the publishers' code and against llama.cpp."""

import copy
import functools
import json

import numpy as np
import pytest
import torch
import transformers
from ollama_store import rewrite
from random_families import CONFIGURATIONS, SIZES, clear_cut_sequences, random_model, randomise, save, write_synthetic
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

EXACT, TUNED = 4e-3, 2e-2  # see test_against_transformers.py
LENGTHS = [100, 3, 67]  # past the windows, and past a page of the cache


@functools.cache
def case(name):
    model = random_model(name)
    return model, *clear_cut_sequences(model, len(LENGTHS), max(LENGTHS))


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_against_transformers(name, skerry, logits, relative_error, tmp_path):
    model, ids, expected = case(name)
    folder = save(model, tmp_path / "model")
    error = relative_error(logits(folder, ids[0], device="reference"), expected[0])
    print(f"reference: error {error:.5f}")
    assert error < EXACT
    for batch in [1, 7, 0]:
        assert relative_error(logits(folder, ids[0], batch), expected[0]) < TUNED, batch

    skerry("convert", folder, "-o", tmp_path / "model.gguf", "--type", "f16")
    all_ids, all_expected = (
        np.concatenate([x[:n] for x, n in zip(xs, LENGTHS, strict=True)]) for xs in (ids, expected)
    )
    for batch in [40, 0]:
        assert relative_error(logits(tmp_path / "model.gguf", all_ids, batch, lengths=LENGTHS), all_expected) < TUNED


# llama.cpp reads neither Gemma 3's own attention scale nor YaRN's truncate.
@pytest.mark.parametrize("name", [name for name in CONFIGURATIONS if name not in ("gemma3-own-scale", "gpt-oss")])
def test_llama_cpp_reads_the_converted_file(name, skerry, peer_logits, relative_error, tmp_path):
    model, ids, expected = case(name)
    skerry("convert", save(model, tmp_path / "model"), "-o", tmp_path / "model.gguf", "--type", "f32")
    assert relative_error(peer_logits(tmp_path / "model.gguf", ids[0]), expected[0]) < TUNED


def test_experts_saved_as_joined_tensors(logits, relative_error, tmp_path):
    model, ids, expected = case("qwen3moe")
    folder = save(model, tmp_path / "model", save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(folder / "model.safetensors")
    assert relative_error(logits(folder, ids[0]), expected[0]) < TUNED


def test_a_pruned_gemma3_27b_keeps_its_attention_scale(skerry, logits, relative_error, tmp_path):
    """Published GGUF files do not hold the scale."""
    sizes = dict(hidden_size=5376, num_attention_heads=32, head_dim=8, query_pre_attn_scalar=168, num_hidden_layers=1)
    config = transformers.AutoConfig.for_model("gemma3_text", **SIZES | sizes)
    model = randomise(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    model.model.embed_tokens.weight.data /= 64  # or they would drown the attention
    ids, expected = clear_cut_sequences(model, 1, 20)
    skerry("convert", save(model, tmp_path / "model"), "-o", tmp_path / "own.gguf", "--type", "f32")
    file = rewrite([tmp_path / "own.gguf"], tmp_path / "published.gguf", "gemma3", drop=["gemma3.attention.scale"])
    assert relative_error(logits(file, ids[0]), expected[0]) < TUNED


def test_gemma3_as_published(logits, relative_error, tmp_path):
    """Nested beside a vision tower, and in the spelling of transformers 4."""
    model, ids, expected = case("gemma3")
    folder = save(model, tmp_path / "model")
    text = json.loads((folder / "config.json").read_text())
    del text["rope_parameters"], text["layer_types"]
    text |= dict(rope_theta=1e4, rope_local_base_freq=500.0, rope_scaling=dict(rope_type="linear", factor=8.0))
    config = dict(model_type="gemma3", text_config=text | dict(sliding_window_pattern=3), vision_config={})
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {f"language_model.{key}": value for key, value in load_file(folder / "model.safetensors").items()}
    save_file(tensors | {"vision_tower.vision_model.post_layernorm.bias": torch.ones(8)}, folder / "model.safetensors")
    assert relative_error(logits(folder, ids[0]), expected[0]) < TUNED


def test_gpt_oss_in_mxfp4(skerry, logits, peer_logits, relative_error, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = copy.deepcopy(random_model("gpt-oss-whole-pairs"))
    folder = save(model, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    for key, weight in model.state_dict().items():
        if weight.ndim == 3:
            shape = (weight.shape[0], weight.shape[2], weight.shape[1] // 32)
            blocks = tensors[f"{key}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            scales = tensors[f"{key}_scales"] = torch.randint(120, 123, shape, dtype=torch.uint8)
            weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
            del tensors[key]
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(config))
    ids, expected = clear_cut_sequences(model, 1, 40)
    assert relative_error(logits(folder, ids[0], device="reference"), expected[0]) < EXACT

    skerry("convert", folder, "-o", tmp_path / "model.gguf", "--type", "q8_0")
    converted = json.loads(skerry("inspect", tmp_path / "model.gguf", "--json").stdout)["tensors"]
    assert {tensor["type"] for tensor in converted if len(tensor["shape"]) == 3} == {"mxfp4"}
    for run in (logits, peer_logits):  # at 8 bits, a few tokens go to other experts
        assert np.median(np.abs(run(tmp_path / "model.gguf", ids[0]) - expected[0])) < 0.05 * expected.std()


def test_gemma4s_tokenizer(skerry, tmp_path):
    folder = save(random_model("gemma4-e2b"), tmp_path / "model", ["<|turn>", "<|channel>"])
    (folder / "tokenizer_config.json").write_text("{}")
    skerry("convert", folder, "-o", tmp_path / "model.gguf")
    text = "<|turn>a  b   é\n\n<|channel> 猫"
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids

    def tokenize(*options):
        return json.loads(skerry("tokenize", tmp_path / "model.gguf", "--prompt", text, *options).stdout)

    assert tokenize("--add-special") == [2, *expected]
    # A turn's marker is a control token, which a user cannot write. The markup of reasoning is not.
    assert (3 in tokenize("--no-parse-special"), 4 in tokenize("--no-parse-special")) == (False, True)


@pytest.mark.parametrize(("shape", "layers"), [("qwen3-30b-a3b", 2), ("gemma4-26b-a4b", 6)])
def test_synthetic_file_against_llama_cpp(shape, layers, synth, logits, peer_logits, tmp_path):
    model = write_synthetic(synth, tmp_path / "model.gguf", shape, layers)
    ids = np.random.default_rng(0).integers(0, 1024, 28).tolist()
    exact = logits(model, ids, device="reference")
    ours, theirs = (np.sqrt(np.mean((run(model, ids) - exact) ** 2)) / exact.std() for run in (logits, peer_logits))
    print(f"error {ours:.5f}, llama.cpp's {theirs:.5f}")
    assert max(ours, theirs) < 3e-2  # both round activations to 8 bits


def test_a_layer_with_experts_is_seven_launches(skerry, synth, tmp_path):
    def launches(layers):
        model = write_synthetic(synth, tmp_path / f"{layers}.gguf", "qwen3-30b-a3b", layers)
        return json.loads(skerry("plan", model, "--device", "cpu", "--json").stdout)["launches"]

    assert launches(3) - launches(2) == 7
