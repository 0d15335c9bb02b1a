"""Logits against the publishers' code, on real models and on small random ones."""

import numpy as np
import pytest
import torch
import transformers

BATCHES = [1, 5, 0]

# The cache holds f16, which rounds keys and values by 2^-11; sharp attention magnifies that a few times. Tuned
# kernels may round activations as well, at worst to bf16's 2^-8.
EXACT, TUNED = 4e-3, 2e-2

SIZES = dict(vocab_size=320, hidden_size=128, intermediate_size=192, num_hidden_layers=2, max_position_embeddings=256)
SIZES |= dict(num_attention_heads=4, num_key_value_heads=2, bos_token_id=1, eos_token_id=2)


def rope(kind, **parameters):
    return dict(rope_parameters=dict(rope_type=kind, rope_theta=10000.0, **parameters))


ORIGINAL = dict(factor=4.0, original_max_position_embeddings=64)
CONFIGURATIONS = {
    "llama": ("llama", {}),
    "llama-tied-biased": ("llama", dict(tie_word_embeddings=True, attention_bias=True, mlp_bias=True, head_dim=64)),
    "llama-linear": ("llama", rope("linear", factor=3.0)),
    "llama3": ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)),
    "llama-yarn": ("llama", rope("yarn", **ORIGINAL)),
    "mistral": ("mistral", dict(sliding_window=24, head_dim=32)),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", dict(head_dim=128, tie_word_embeddings=True)),
    "qwen3-yarn": (
        "qwen3",
        dict(head_dim=64) | rope("yarn", beta_fast=8, beta_slow=2, attention_factor=1.3, **ORIGINAL),
    ),
    "gpt2": ("gpt2", dict(n_inner=192)),
}


def expected_logits(model, ids):
    with torch.no_grad():
        return model.eval()(torch.tensor([ids])).logits[0].numpy()


def random_model(name):
    """Weights that are large enough for every position, norm and bias to matter, and that f16 holds exactly."""
    kind, settings = CONFIGURATIONS[name]
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SIZES | settings))
    for key, weight in model.named_parameters():
        is_scale = weight.ndim == 1 and key.endswith("weight")
        weight.data = torch.normal(float(is_scale), 0.1 if weight.ndim == 2 else 0.2, weight.shape).half().float()
    return model


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_random_configuration(name, skerry, logits, relative_error, tmp_path):
    model = random_model(name)
    ids = np.random.default_rng(0).integers(0, SIZES["vocab_size"], 150).tolist()
    expected = expected_logits(model, ids)
    whole, sharded, converted = tmp_path / "whole", tmp_path / "in shards", tmp_path / "model.gguf"
    model.save_pretrained(whole)
    model.save_pretrained(sharded, max_shard_size="300KB")
    assert len(list(sharded.glob("*.safetensors"))) > 1

    error = relative_error(logits(whole, ids, device="reference"), expected)
    print(f"reference: error {error:.5f}")
    assert error < EXACT
    for batch in BATCHES:
        assert relative_error(logits(sharded, ids, batch), expected) < TUNED, batch
    skerry("convert", whole, "-o", converted, "--type", "f16")
    assert relative_error(logits(converted, ids), expected) < TUNED


@pytest.mark.parametrize("name", ["smollm", "distilgpt2"])
def test_real_model(name, request, logits, relative_error):
    folder = request.getfixturevalue(name)
    text = "A skerry is a small rocky island, usually too small for people to live on. The word comes from Old Norse."
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    expected = expected_logits(transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), ids)
    for batch in BATCHES:
        error = relative_error(logits(folder, ids, batch), expected)
        print(f"batch {batch}: error {error:.5f}")
        assert error < TUNED, batch
