"""Hugging Face folders as GGUF. The engine's tests compare their logits with `transformers`."""

import json
import struct

import gguf
import numpy as np
import pytest
from file_tools import assert_same_tensors, inspect, read_as_floats, refusal
from safetensors.numpy import save_file

LLAMA = {"model_type": "llama", "hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
LLAMA |= {"num_hidden_layers": 2, "intermediate_size": 24, "max_position_embeddings": 512}
GPT2 = {"model_type": "gpt2", "n_embd": 16, "n_head": 2, "n_layer": 1}
LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}


def random_tensors(shapes, dtype=np.float16):
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}


def llama_tensors():
    shapes = {"model.embed_tokens.weight": (10, 16), "model.norm.weight": 16, "lm_head.weight": (10, 16)}
    layer = {"input_layernorm.weight": 16, "post_attention_layernorm.weight": 16, "self_attn.q_proj.bias": 16}
    layer |= {f"self_attn.{x}_proj.weight": (16 if x in "qo" else 8, 16) for x in "qkvo"}
    layer |= {"mlp.gate_proj.weight": (24, 16), "mlp.up_proj.weight": (24, 16), "mlp.down_proj.weight": (16, 24)}
    return random_tensors(shapes | {f"model.layers.{i}.{name}": layer[name] for i in range(2) for name in layer})


def save(folder, config, tensors=None, shards=1):
    tensors = tensors or llama_tensors()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    places = {name: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def renamed(tensors, architecture):
    names = gguf.get_tensor_name_map(architecture, 2)
    return {names.get_name(name, (".weight", ".bias")): values.astype(np.float32) for name, values in tensors.items()}


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_decoder_names_and_row_order(skerry, tmp_path, family, shards):
    folder = save(tmp_path / "my model", LLAMA | {"model_type": family}, shards=shards)
    expected = renamed(llama_tensors(), gguf.MODEL_ARCH.LLAMA)
    for name, values in expected.items():
        if family != "qwen2" and (".attn_q." in name or ".attn_k." in name):
            expected[name] = values.reshape(-1, 2, 4, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
    assert_same_tensors(read_as_floats(skerry, folder, tmp_path), expected)
    types = {(len(tensor["shape"]), tensor["type"]) for tensor in inspect(skerry, folder)["tensors"]}
    assert types == {(1, "f32"), (2, "f16")}


@pytest.mark.parametrize("prefix", ["", "transformer."])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_gpt2_is_transposed(skerry, tmp_path, prefix, dtype):
    shapes = {"wte.weight": (10, 16), "wpe.weight": (8, 16), "h.0.attn.c_attn.weight": (16, 48)}
    shapes |= {"h.0.attn.c_attn.bias": 48, "h.0.attn.c_proj.weight": (16, 16), "h.0.mlp.c_proj.weight": (70, 16)}
    tensors = random_tensors(shapes, dtype)
    stored = tensors | {"h.0.attn.bias": np.ones((1, 1, 8, 8), bool)}
    folder = save(tmp_path / "m", GPT2, {prefix + name: values for name, values in stored.items()})
    turned = {f"transformer.{name}": values.T if ".c_" in name else values for name, values in tensors.items()}
    assert_same_tensors(read_as_floats(skerry, folder, tmp_path), renamed(turned, gguf.MODEL_ARCH.GPT2))


def test_tied_heads(skerry, tmp_path):
    def has_head(tied, tensors):
        folder = save(tmp_path, LLAMA | {"tie_word_embeddings": tied}, tensors)
        return any(tensor["name"] == "output.weight" for tensor in inspect(skerry, folder)["tensors"])

    tensors = llama_tensors()
    assert has_head(True, tensors)
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    assert not has_head(True, tensors)
    del tensors["lm_head.weight"]
    assert not has_head(True, tensors)
    assert "lm_head.weight is missing" in refusal(skerry, save(tmp_path, LLAMA, tensors))


@pytest.mark.parametrize(
    ("rope", "expected"),
    [
        ({"rope_type": "linear", "factor": 2}, {"type": "linear", "factor": 2}),
        ({"type": "yarn", "factor": 4.0}, {"type": "yarn", "factor": 4, "original_context_length": 512}),
        ({"rope_type": "yarn", "factor": 4.0, "attention_factor": 2.0}, {"attn_factor": 2 / (1 + 0.1 * np.log(4))}),
    ],
)
def test_both_spellings_of_rope(skerry, tmp_path, rope, expected):
    old = inspect(skerry, save(tmp_path, LLAMA | {"rope_theta": 500, "rope_scaling": rope}))["metadata"]
    new = inspect(skerry, save(tmp_path, LLAMA | {"rope_parameters": rope | {"rope_theta": 500.0}}))["metadata"]
    assert old == new and new["llama.rope.freq_base"] == 500
    assert {name: new[f"llama.rope.scaling.{name}"] for name in expected} == pytest.approx(expected)


def test_llama3_frequencies_match_transformers(skerry, tmp_path):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = LLAMA | {"rope_parameters": LLAMA3_ROPE | {"rope_type": "llama3", "rope_theta": 100.0}}
    divisors = read_as_floats(skerry, save(tmp_path / "m", config), tmp_path)["rope_freqs.weight"]
    expected, _ = ROPE_INIT_FUNCTIONS["llama3"](LlamaConfig.from_dict(config))
    assert divisors[0] == 1 and 1 < divisors[2] < 8
    np.testing.assert_allclose(100.0 ** (-np.arange(4) / 4) / divisors, expected.numpy(), rtol=1e-6)


@pytest.mark.parametrize(
    ("setting", "window"), [({}, 4096), ({"sliding_window": None}, None), ({"sliding_window": 7}, 7)]
)
def test_mistral_window(skerry, tmp_path, setting, window):
    folder = save(tmp_path, LLAMA | {"model_type": "mistral"} | setting)
    assert inspect(skerry, folder)["metadata"].get("llama.attention.sliding_window") == window


def test_sampling_defaults_from_files_saved_on_windows(skerry, tmp_path):
    folder = save(tmp_path, LLAMA)
    sampling = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "repetition_penalty": 1.25, "min_p": None}
    for name, content in [("config.json", LLAMA), ("generation_config.json", sampling)]:
        (folder / name).write_text(json.dumps(content, indent=2), encoding="utf-8-sig", newline="\r\n")
    metadata = inspect(skerry, folder)["metadata"]
    found = {key.removeprefix("general.sampling."): value for key, value in metadata.items() if ".sampling." in key}
    assert found == {"temp": 0.5, "top_k": 20, "top_p": 0.75, "penalty_repeat": 1.25}


@pytest.mark.parametrize(
    ("fault", "config"),
    [
        ("mamba", LLAMA | {"model_type": "mamba"}),
        ("hidden_act", LLAMA | {"hidden_act": "relu"}),
        ("quantization_config", LLAMA | {"quantization_config": {"quant_method": "awq"}}),
        ("longrope", LLAMA | {"rope_scaling": {"type": "longrope"}}),
        ("norm_topk_prob", LLAMA | {"model_type": "qwen3_moe"}),
        ("attn_logit_softcapping", LLAMA | {"model_type": "gemma3_text", "attn_logit_softcapping": 50}),
        ("layer_types", LLAMA | {"model_type": "gemma4_text", "layer_types": ["full_attention"] * 9}),
        ("partial_rotary_factor", LLAMA | {"partial_rotary_factor": 0.5}),
        ("use_sliding_window", LLAMA | {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}),
        ("num_attention_heads", LLAMA | {"num_attention_heads": 0}),
        ("hidden_size", LLAMA | {"hidden_size": "16"}),
        ("head_dim", LLAMA | {"head_dim": 2**30, "rope_scaling": LLAMA3_ROPE | {"type": "llama3"}}),
        ("num_hidden_layers", LLAMA | {"num_hidden_layers": 2**30}),
        ("activation_function", GPT2 | {"activation_function": "gelu"}),
        ("scale_attn_by_inverse_layer_idx", GPT2 | {"scale_attn_by_inverse_layer_idx": True}),
        ("JSON object", [1]),
    ],
)
def test_a_config_that_cannot_be_carried_is_refused(skerry, tmp_path, fault, config):
    _, named, message = refusal(skerry, save(tmp_path, config)).partition(str(tmp_path / "config.json"))
    assert named and fault in message


def raw(header):
    text = header if isinstance(header, bytes) else json.dumps({"model.norm.weight": header}).encode()
    return struct.pack("<Q", len(text)) + text + bytes(16)


BAD_FILES = [
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\n"),
    ("declares a header", struct.pack("<Q", 2**64 - 1) + b"{}"),
    ("cut short in its header", struct.pack("<Q", 100) + b"{}"),
    ("not valid JSON", raw(b"{oops}")),
    ("nested", raw(b"[" * 100_000)),
    ("values; the limit", raw(b"[" + b"0," * 5_000_000 + b"0]")),
    ("no dtype", raw(3)),
    ("F8_E4M3", raw({"dtype": "F8_E4M3", "shape": [4], "data_offsets": [0, 4]})),
    ("list of sizes", raw({"dtype": "F32", "shape": [-4], "data_offsets": [0, 16]})),
    ("impossible dimension", raw({"dtype": "F32", "shape": [2**62, 4], "data_offsets": [0, 0]})),
    ("multiple of 4", raw(b'{"a_scales": {"dtype": "U8", "shape": [3], "data_offsets": [0, 0]}}')),
    ("needs 16 bytes", raw({"dtype": "F32", "shape": [4], "data_offsets": [0, 8]})),
    ("1 byte is missing", raw({"dtype": "F32", "shape": [4], "data_offsets": [1, 17]})),
]


@pytest.mark.parametrize(("fault", "content"), BAD_FILES, ids=[fault for fault, _ in BAD_FILES])
def test_a_bad_file_is_refused_by_name(skerry, tmp_path, fault, content):
    path = save(tmp_path, LLAMA) / "model.safetensors"
    path.write_bytes(content)
    _, named, message = refusal(skerry, tmp_path).partition(str(path))
    assert named and fault in message


@pytest.mark.parametrize(("name", "mebibytes"), [("config.json", 16), ("tokenizer.json", 128)])
def test_a_json_file_has_a_limit(skerry, tmp_path, name, mebibytes):
    with (save(tmp_path, LLAMA) / name).open("ab") as file:
        file.truncate((mebibytes << 20) + 1)
    message = refusal(skerry, tmp_path)
    assert name in message and f"limit of {mebibytes} MiB" in message


def test_a_vocabulary_has_a_limit(skerry, tmp_path):
    folder = save(tmp_path, GPT2, {"wte.weight": np.zeros(((1 << 22) + 1, 1), np.float16)})
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {"vocab": {}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "past the limit of 4194304" in refusal(skerry, folder)


def test_the_tensors_have_a_limit(skerry, tmp_path):
    (save(tmp_path, LLAMA) / "model.safetensors").write_bytes(
        raw(json.dumps({str(i): 0 for i in range((1 << 19) + 2)}).encode())
    )
    assert "tensors; the limit is 524288" in refusal(skerry, tmp_path, seconds=3)


def test_faults_in_a_folder(skerry, tmp_path):
    assert "config.json: the file is missing" in refusal(skerry, tmp_path)
    extra = llama_tensors() | random_tensors({"model.layers.0.mlp.up_proj.weight_scale": 1})
    assert 'weight_scale" is no part' in refusal(skerry, save(tmp_path / "extra", LLAMA, extra))
    folder = save(tmp_path / "sharded", LLAMA, shards=2)
    (folder / "model-00002-of-00002.safetensors").unlink()
    assert "model-00002-of-00002.safetensors: this shard is missing" in refusal(skerry, folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../extra/model.safetensors"}}')
    assert "in the same folder" in refusal(skerry, folder)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "a" * 300 + ".safetensors"}}))
    assert f"cannot read {folder}" in refusal(skerry, folder)
