"""Qwen3.5, against the publisher's code and against llama.cpp."""

import functools
import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from random_families import SIZES, clear_cut_sequences, randomise, save, write_synthetic
from safetensors.torch import load_file, save_file

EXACT, TUNED = 4e-3, 2e-2  # see test_against_transformers.py
LENGTHS = [150, 3, 67]  # past two chunks of the delta rule

LINEAR, FULL = "linear_attention", "full_attention"
ROPE = dict(rope_type="default", rope_theta=1e4, partial_rotary_factor=0.5, mrope_section=[3, 3, 2])
HYBRID = dict(num_hidden_layers=3, layer_types=[LINEAR, FULL, LINEAR], rope_parameters=ROPE)
HYBRID |= dict(linear_num_key_heads=2, linear_num_value_heads=6, linear_key_head_dim=32, linear_value_head_dim=32)
EXPERTS = dict(num_experts=8, num_experts_per_tok=2, moe_intermediate_size=64, shared_expert_intermediate_size=96)
UNUSUAL = dict(layer_types=[FULL, LINEAR, FULL], linear_value_head_dim=48, linear_conv_kernel_dim=3)
CONFIGURATIONS = {
    "dense": ("qwen3_5_text", {}),
    "experts": ("qwen3_5_moe_text", EXPERTS),
    "unusual": ("qwen3_5_text", UNUSUAL | dict(attention_bias=True, tie_word_embeddings=True)),
}


def randomise_hybrid(model):
    hashing = {key: values.clone() for key, values in model.state_dict().items() if not values.is_floating_point()}
    for key, weight in randomise(model).state_dict().items():
        if "norm" in key and "linear_attn" not in key:
            weight -= 1  # these multiply by one plus their weight
        if key.endswith("conv1d.weight"):
            weight *= 4
        if key.endswith("A_log"):
            weight.copy_(torch.linspace(-5, 1, len(weight)))  # from hundreds of tokens of memory to one
    model.load_state_dict(hashing, strict=False)
    return model


@functools.cache
def case(name):
    kind, settings = CONFIGURATIONS[name]
    config = transformers.AutoConfig.for_model(kind, **SIZES | HYBRID | settings)
    model = randomise_hybrid(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    return model, *clear_cut_sequences(model, len(LENGTHS), max(LENGTHS))


@pytest.fixture
def converted(skerry, tmp_path):
    def convert(name, kind="f32"):
        skerry("convert", save(case(name)[0], tmp_path / name), "-o", tmp_path / f"{name}.gguf", "--type", kind)
        return tmp_path / f"{name}.gguf"

    return convert


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_against_transformers(name, converted, logits, relative_error, tmp_path):
    _, ids, expected = case(name)
    file, folder = converted(name, "f16"), tmp_path / name
    assert relative_error(logits(folder, ids[0], device="reference"), expected[0]) < EXACT
    for batch in [1, 7, 0]:
        assert relative_error(logits(folder, ids[0], batch), expected[0]) < TUNED, batch
    ids, expected = (np.concatenate([x[:n] for x, n in zip(xs, LENGTHS, strict=True)]) for xs in (ids, expected))
    for batch in [40, 0]:
        assert relative_error(logits(file, ids, batch, lengths=LENGTHS), expected) < TUNED, batch


@pytest.mark.parametrize("name", ["dense", "experts"])
def test_llama_cpp_reads_the_converted_file(name, converted, peer_logits, relative_error):
    _, ids, expected = case(name)
    assert relative_error(peer_logits(converted(name), ids[0]), expected[0]) < TUNED


def test_as_published(logits, relative_error, tmp_path):
    """Beside a vision tower and a layer that predicts further tokens, with joined experts."""
    model, ids, expected = case("experts")
    folder = save(model, tmp_path / "model", save_original_format=False)
    text = json.loads((folder / "config.json").read_text()) | dict(mtp_num_hidden_layers=1)
    text.pop("intermediate_size", None)
    (folder / "config.json").write_text(json.dumps(dict(model_type="qwen3_5_moe", text_config=text, vision_config={})))
    tensors = {
        k.replace("model.", "model.language_model."): v for k, v in load_file(folder / "model.safetensors").items()
    }
    tensors |= {key: torch.ones(8) for key in ["model.visual.merger.norm.bias", "mtp.layers.0.input_layernorm.weight"]}
    save_file(tensors, folder / "model.safetensors")
    assert relative_error(logits(folder, ids[0]), expected[0]) < TUNED


def rewrite(path, change, keys=()):
    """A copy of a GGUF file whose tensors have passed through `change`, without its tokenizer."""
    reader, writer = gguf.GGUFReader(path), gguf.GGUFWriter(path.with_stem("changed"), "qwen35")
    kept = {key: field.contents() for key, field in reader.fields.items() if key.startswith("qwen35.")} | dict(keys)
    for key, value in kept.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in change({tensor.name: np.array(tensor.data) for tensor in reader.tensors}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    return path.with_stem("changed")


def test_the_layer_for_further_tokens_is_skipped(converted, logits):
    def add_layer(tensors):
        layer = {name.replace("blk.1.", "blk.3."): values for name, values in tensors.items() if "blk.1." in name}
        return tensors | layer | {"blk.3.nextn.enorm.weight": np.ones(128, np.float32)}

    keys = {"block_count": 4, "nextn_predict_layers": 1, "attention.recurrent_layers": [True, False, True, False]}
    file, ids = converted("dense"), case("dense")[1][0][:20]
    longer = rewrite(file, add_layer, {f"qwen35.{key}": value for key, value in keys.items()})
    np.testing.assert_array_equal(logits(longer, ids), logits(file, ids))


def test_matrices_that_are_joined_or_cannot_be(converted, logits, relative_error):
    def change(tensors):
        for joined, parts in {
            "attn_qkv_gate": ["attn_qkv", "attn_gate"],
            "ssm_beta_alpha": ["ssm_beta", "ssm_alpha"],
        }.items():
            tensors[f"blk.0.{joined}.weight"] = np.concatenate([tensors.pop(f"blk.0.{part}.weight") for part in parts])
        return tensors | {"blk.2.ssm_alpha.weight": tensors["blk.2.ssm_alpha.weight"].astype(np.float16)}

    _, ids, expected = case("dense")
    assert relative_error(logits(rewrite(converted("dense"), change), ids[0]), expected[0]) < TUNED


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ssm.group_count", 4, "key heads should divide its heads"),
        ("ssm.state_size", 24, "multiple of 16 up to 128, but is 24"),
        ("ssm.conv_kernel", 5, "should be at most 4"),
        ("nextn_predict_layers", 3, "less than the 3 layers"),
        ("attention.head_count", 8, "does not hold 16 heads of 32"),
    ],
)
def test_bad_settings_are_refused(key, value, message, converted, skerry):
    result = skerry("plan", rewrite(converted("dense"), dict, {f"qwen35.{key}": value}), status=1)
    assert message in result.stderr


@pytest.mark.parametrize("shape", ["qwen35-0.8b", "qwen35-35b-a3b"])
def test_synthetic_file_against_llama_cpp(shape, synth, logits, peer_logits, tmp_path):
    def errors(mix):
        model = write_synthetic(synth, tmp_path / f"{mix}.gguf", shape, 4, mix)
        ids = np.random.default_rng(0).integers(0, 1024, 28).tolist()
        exact = logits(model, ids, device="reference")
        return [np.sqrt(np.mean((run(model, ids) - exact) ** 2)) / exact.std() for run in (logits, peer_logits)]

    assert max(errors("f16")) < EXACT
    ours, theirs = errors("q4_k_m")  # both round activations to 8 bits
    assert ours < 1.1 * theirs < 0.1


@pytest.mark.parametrize("tokens", [1, 64])
def test_a_layer_is_five_launches_or_six_with_attention(tokens, skerry, synth, tmp_path):
    def launches(layers):
        model = write_synthetic(synth, tmp_path / f"{layers}.gguf", "qwen35-0.8b", layers)
        return json.loads(skerry("plan", model, "--device", "cuda", "--tokens", tokens, "--json").stdout)["launches"]

    assert launches(6) - launches(5) == 5
    assert launches(9) - launches(5) == 3 * 5 + 6
