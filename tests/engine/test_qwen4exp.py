"""Qwen4, against the publisher's code. One GGUF file is written here, as llama.cpp's converter lays it out."""

import functools
import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from random_families import SIZES, clear_cut_sequences, save
from safetensors.torch import load_file, save_file
from test_qwen35 import EXACT, EXPERTS, FULL, HYBRID, LINEAR, TUNED, randomise_hybrid

BUDGET, BLOCK = 24, 4
LENGTHS = [100, 3, 67]
SETTINGS = dict(hc_count=3, hc_lowrank=32, ple_layer_ids=[1], heads_per_ngram=2, ngram_vocab_size_base=500)
SETTINGS |= dict(indexer_n_heads=4, indexer_kv_heads=1, indexer_head_dim=32, indexer_budget=BUDGET)
SETTINGS |= dict(indexer_compress_ratio=BLOCK, output_gate_type="sigmoid", eos_token_id=26, split_ngram_parts=12)

NAMES = {
    "model.embed_tokens": "token_embd",
    "lm_head": "output",
    "model.hyper_connection_mixer.": "output_hc_",
    "model.layers.0.ple.ple_embedding.ngram_embedding": "per_layer_token_embd",
    "model.layers.": "blk.",
    "attn_hyper_connection.": "hc_attn_",
    "mlp_hyper_connection.": "hc_ffn_",
    "_hc_norm": "_norm",
    "input_mix_weight_": "",
    "block_inject_weight": "inject",
    "ple.key_proj": "ple_key",
    "ple.value_proj": "ple_value",
    "ple.": "ple_",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.": "ssm_",
    "self_attn.indexer": "indexer",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "layernorm": "norm",
    "mlp.gate.": "ffn_gate_inp.",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.experts.down_proj": "ffn_down_exps.weight",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    **{f"mlp.shared_expert.{part}_proj": f"ffn_{part}_shexp" for part in ["gate", "up", "down"]},
    "_proj": "",
}


def clear_cut(model):
    """Nor is the indexer near a tie. Its calls of topk are the only ones that pick from a vector, token by token."""
    margins, topk = [], torch.Tensor.topk

    def watched(scores, count, **options):
        if scores.ndim == 1:
            best = scores.sort(descending=True).values
            margins.append(float((best[count - 1] - best[count]) / scores.std()) if count < len(scores) else np.inf)
        return topk(scores, count, **options)

    def ties():
        close = np.reshape(margins, (len(LENGTHS), -1)) < 0.02
        margins.clear()
        return np.pad(close, [(0, 0), (BLOCK - 1, 0)])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "topk", watched)
        return clear_cut_sequences(model, len(LENGTHS), max(LENGTHS), ties)


@functools.cache
def case():
    # With a key head for each value head, GGUF keeps the checkpoint's order.
    hybrid = HYBRID | dict(linear_num_value_heads=2, layer_types=[LINEAR, FULL, LINEAR])
    config = transformers.AutoConfig.for_model("qwen4_exp_text", **SIZES | hybrid | EXPERTS | SETTINGS)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model = randomise_hybrid(model)
    ids, logits = clear_cut(model)
    assert (ids[0, :-3] == config.eos_token_id).any()  # which cuts the n-grams short
    return model, ids, logits


def settings_of(model):
    config, hashing = model.config, model.model.layers[0].ple.ple_embedding
    return {
        "block_count": 3,
        "context_length": 256,
        "embedding_length": 128,
        "embedding_length_per_layer_input": hashing.ngram_embedding.embedding_dim,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 32,
        "attention.value_length": 32,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.indexer.head_count": 4,
        "attention.indexer.key_length": 32,
        "attention.indexer.top_k": BUDGET,
        "attention.compress_ratios": [0, BLOCK, 0],
        "rope.dimension_count": 16,
        "rope.dimension_sections": [3, 3, 2, 0],
        "rope.freq_base": 1e4,
        "full_attention_interval": 2,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 32,
        "ssm.group_count": 2,
        "ssm.time_step_rank": 2,
        "ssm.inner_size": 64,
        "expert_count": config.num_experts,
        "expert_used_count": config.num_experts_per_tok,
        "expert_feed_forward_length": config.moe_intermediate_size,
        "expert_shared_feed_forward_length": config.shared_expert_intermediate_size,
        "hyper_connection.count": config.hc_count,
        "hyper_connection.low_rank": config.hc_lowrank,
        "ple.layers": [0],
        "ple.ngram_size": config.ngram_size,
        "ple.heads_per_ngram": config.heads_per_ngram,
        "ple.conv_kernel": config.ple_conv_kernel_size,
        "ple.eos_token_id": config.eos_token_id,
        "ple.layer_multipliers": hashing.layer_multipliers.tolist(),
        "ple.head_offsets": hashing.head_offsets,
        "ple.head_vocab_sizes": hashing.head_vocab_sizes,
        "vocab_size": config.vocab_size,
    }


def write(model, path, changes=()):
    writer, kinds = gguf.GGUFWriter(path, "qwen4exp"), gguf.GGUFValueType
    writer.add_tokenizer_model("none")
    for key, value in (settings_of(model) | dict(changes)).items():
        kind = kinds.UINT32 if isinstance(value, int) else kinds.get_type(value)
        wide = key.startswith(("ple.layer_", "ple.head_"))
        writer.add_key_value(f"qwen4exp.{key}", value, kind, kinds.UINT64 if wide else None)
    for key, weight in model.named_parameters():
        name = functools.reduce(lambda name, renaming: name.replace(*renaming), NAMES.items(), key)
        values = weight.detach().squeeze().numpy() + np.float32("norm" in name and "ssm_norm" not in name)
        if "index_qk" in name:
            writer.add_tensor(name.replace("index_qk", "q_proj"), values[:-32])
            writer.add_tensor(name.replace("index_qk", "k_proj"), values[-32:])
        else:
            writer.add_tensor(name, -np.exp(values) if name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    return path


def test_against_transformers(logits, relative_error, tmp_path):
    model, ids, expected = case()
    file = write(model, tmp_path / "model.gguf")
    assert relative_error(logits(file, ids[0], device="reference"), expected[0]) < EXACT
    for batch in [1, 7, 0]:
        assert relative_error(logits(file, ids[0], batch), expected[0]) < TUNED, batch
    ids, expected = (np.concatenate([x[:n] for x, n in zip(xs, LENGTHS, strict=True)]) for xs in (ids, expected))
    assert relative_error(logits(file, ids, 40, lengths=LENGTHS), expected) < TUNED


def test_dense_attention_is_right_only_up_to_the_budget(logits, relative_error, tmp_path):
    model, ids, expected = case()
    dense = logits(write(model, tmp_path / "model.gguf", {"attention.indexer.top_k": 256}), ids[0])
    seen = BUDGET + BLOCK - 1
    assert relative_error(dense[:seen], expected[0, :seen]) < TUNED
    assert relative_error(dense[seen:], expected[0, seen:]) > 10 * TUNED


def test_safetensors_and_their_conversion(skerry, logits, relative_error, tmp_path):
    model, ids, expected = case()
    folder = save(model, tmp_path / "model")
    assert any("shard_11" in name for name in load_file(folder / "model.safetensors"))
    assert relative_error(logits(folder, ids[0], device="reference"), expected[0]) < EXACT

    skerry("convert", folder, "-o", tmp_path / "converted.gguf", "--type", "f32")
    ours, theirs = (
        gguf.GGUFReader(path) for path in (tmp_path / "converted.gguf", write(model, tmp_path / "own.gguf"))
    )
    for key, value in settings_of(model).items():
        assert ours.fields[f"qwen4exp.{key}"].contents() == (
            pytest.approx(value) if isinstance(value, float) else value
        )
    tensors = {tensor.name: tensor.data for tensor in ours.tensors}
    for tensor in theirs.tensors:
        if "gate_up" not in tensor.name:
            np.testing.assert_allclose(tensors[tensor.name], tensor.data, rtol=1e-6, err_msg=tensor.name)
    assert relative_error(logits(tmp_path / "converted.gguf", ids[0]), expected[0]) < TUNED


def test_llama_cpp_reads_both_files_alike(skerry, logits, recent_peer_logits, relative_error, tmp_path):
    model, ids, expected = case()
    skerry("convert", save(model, tmp_path / "model"), "-o", tmp_path / "converted.gguf", "--type", "f32")
    for file in (write(model, tmp_path / "own.gguf"), tmp_path / "converted.gguf"):
        theirs = recent_peer_logits(file, ids[0])
        assert relative_error(theirs, expected[0]) < TUNED, file.name
        assert relative_error(logits(file, ids[0]), theirs) < TUNED, file.name


def test_as_published(skerry, logits, relative_error, tmp_path):
    """Beside a vision tower and a layer that predicts further tokens. A missing shard is an error."""
    model, ids, expected = case()
    folder = save(model, tmp_path / "model")
    text = json.loads((folder / "config.json").read_text()) | dict(
        layer_types=[LINEAR, FULL, LINEAR], eos_token_id=[26]
    )
    (folder / "config.json").write_text(json.dumps(dict(model_type="qwen4_exp", text_config=text, vision_config={})))
    stored = load_file(folder / "model.safetensors")
    tensors = {key.replace("model.", "model.language_model."): values for key, values in stored.items()}
    tensors |= {key: torch.ones(8) for key in ["model.visual.merger.norm.bias", "mtp.fc_hidden.weight"]}
    save_file(tensors, folder / "model.safetensors")
    assert relative_error(logits(folder, ids[0]), expected[0]) < TUNED

    save_file({key: values for key, values in tensors.items() if "shard_3" not in key}, folder / "model.safetensors")
    assert "rows does not hold" in skerry("plan", folder, status=1).stderr
    assert 'shard_3.weight" is missing' in skerry("convert", folder, "-o", tmp_path / "x.gguf", status=1).stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ple.head_vocab_sizes": [500, 500, 500, 5000]}, "has 5000 rows from"),
        ({"ple.head_vocab_sizes": [500, 0, 500, 500]}, "has 0 rows from"),
        ({"ple.layer_multipliers": [1, 3]}, "should have 3 values"),
        ({"ple.ngram_size": 1}, "should be from 2 to 8"),
        ({"attention.compress_ratios": [0, 3, 0]}, "should hold powers of two"),
        ({"attention.indexer.top_k": 2}, "within the indexer's budget"),
        ({"attention.indexer.key_length": 8}, "from the 16 rotated elements"),
    ],
)
def test_bad_settings_are_refused(changes, message, skerry, tmp_path):
    assert message in skerry("plan", write(case()[0], tmp_path / "model.gguf", changes), status=1).stderr
