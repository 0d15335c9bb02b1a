"""Small random models of the families that have experts or windows, from the publishers' code."""

import functools
import json

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers

VOCABULARY = 320
SIZES = dict(vocab_size=VOCABULARY, hidden_size=128, intermediate_size=192, num_hidden_layers=2)
SIZES |= dict(max_position_embeddings=256, num_attention_heads=4, num_key_value_heads=2, head_dim=32)
SIZES |= dict(pad_token_id=0, eos_token_id=1, bos_token_id=2)

WINDOWED, GLOBAL = "sliding_attention", "full_attention"
GEMMA = dict(sliding_window=24, num_hidden_layers=3, layer_types=[WINDOWED, WINDOWED, GLOBAL])
GEMMA3_ROPE = {
    WINDOWED: dict(rope_type="default", rope_theta=500.0),
    GLOBAL: dict(rope_type="linear", rope_theta=1e4, factor=8.0),
}
GEMMA4 = GEMMA | dict(global_head_dim=64, hidden_size_per_layer_input=0, final_logit_softcapping=5.0)
GEMMA4_LARGE = GEMMA4 | dict(attention_k_eq_v=True, num_global_key_value_heads=1)
GEMMA4_SMALL = GEMMA4 | dict(hidden_size_per_layer_input=32, vocab_size_per_layer_input=VOCABULARY)
GEMMA4_SMALL |= dict(num_hidden_layers=6, layer_types=GEMMA["layer_types"] * 2, num_kv_shared_layers=3)
YARN = dict(rope_type="yarn", rope_theta=1e4, factor=4.0, original_max_position_embeddings=64)
GPT_OSS = dict(sliding_window=24, num_local_experts=8, num_experts_per_tok=2, intermediate_size=96, head_dim=64)

CONFIGURATIONS = {
    "qwen3moe": (
        "qwen3_moe",
        dict(num_experts=12, num_experts_per_tok=3, moe_intermediate_size=64, norm_topk_prob=True),
    ),
    "mixtral": ("mixtral", dict(num_local_experts=4, num_experts_per_tok=2)),
    "gemma3": ("gemma3_text", GEMMA | dict(query_pre_attn_scalar=32, rope_parameters=GEMMA3_ROPE)),
    "gemma3-own-scale": ("gemma3_text", GEMMA | dict(query_pre_attn_scalar=20, final_logit_softcapping=5.0)),
    "gemma4-dense": ("gemma4_text", GEMMA4_LARGE | dict(head_dim=256, global_head_dim=512, num_attention_heads=2)),
    "gemma4-experts": (
        "gemma4_text",
        GEMMA4_LARGE | dict(enable_moe_block=True, num_experts=8, top_k_experts=2, moe_intermediate_size=64),
    ),
    "gemma4-e2b": ("gemma4_text", GEMMA4_SMALL | dict(use_double_wide_mlp=True)),
    "gpt-oss": ("gpt_oss", GPT_OSS | dict(rope_parameters=YARN | dict(truncate=False, beta_fast=4.0))),
    "gpt-oss-whole-pairs": ("gpt_oss", GPT_OSS | dict(rope_parameters=YARN)),
}


def randomise(model):
    """Weights that are large enough for every position, norm and bias to matter, and that f16 holds exactly."""
    torch.manual_seed(0)
    kind = model.config.model_type
    for key, weight in model.state_dict().items():
        is_scale = weight.ndim == 1 and key.endswith(("weight", "scale"))
        mean, spread = float(is_scale and not kind.startswith("gemma3")), 0.1 if weight.ndim > 1 else 0.2
        if kind.startswith("gemma4") and key.endswith(("q_norm.weight", "k_norm.weight")):
            mean = len(weight) ** -0.25  # its scores are not scaled
            spread *= mean
        if key.endswith("router.scale"):
            mean = len(weight) ** 0.5
        if key.endswith("layer_scalar"):
            mean, spread = 0.25, 0.05
        if kind == "gpt_oss" and key.endswith(("sinks", "gate_up_proj_bias")):
            spread = 3.0  # so that sinks draw attention, and gates reach their limits
        if weight.ndim > 0:
            weight.copy_(torch.normal(mean, spread, weight.shape).half())
    return model.eval()


@functools.cache
def random_model(name):
    kind, settings = CONFIGURATIONS[name]
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    return randomise(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def save(model, folder, markers=(), template=None, **options):
    """With a tokenizer of Gemma's kind, in which a token is a byte or one of the markers."""
    model.save_pretrained(folder, **options)
    markers = ["<pad>", "<eos>", "<bos>", *markers]
    tokens = [*markers, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁▁", "\n"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "▁")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens(markers)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "add_bos_token": True}))
    return folder


def clear_cut_sequences(model, count, length, other_ties=None):
    """Random tokens and their logits. No router is near a tie on them, where rounding could pick another expert.

    `other_ties()` marks more tokens to draw again, after each pass through the model.
    """
    used = getattr(model.config, "num_experts_per_tok", None) or getattr(model.config, "top_k_experts", None)
    random = np.random.default_rng(0)
    ids, near_tie = np.zeros((count, length), int), np.ones((count, length), bool)

    def watch(module, inputs, outputs):
        scores = outputs[0].log() if "Gemma4" in type(module).__name__ else outputs[0]
        best = scores.topk(used + 1).values
        near_tie[(best[:, -2] - best[:, -1] < 0.03 * scores.std(1)).reshape(count, length).numpy()] = True

    hooks = [part.register_forward_hook(watch) for part in model.modules() if type(part).__name__.endswith("Router")]
    assert bool(hooks) == bool(used)
    while near_tie.any():
        ids[near_tie] = random.integers(3, VOCABULARY, near_tie.sum())
        near_tie[:] = False
        with torch.no_grad():
            logits = model(torch.tensor(ids)).logits.numpy()
        if other_ties:
            near_tie |= other_ties()
    for hook in hooks:
        hook.remove()
    return ids, logits


def write_synthetic(synth, path, shape, layers, mix="q4_k_m", mtp=False):
    """A published model's layers, but narrow, with few experts, and with a short window."""

    class FewExperts(synth.Model):
        def experts(self, prefix, fine, hidden, count, used, **options):
            super().experts(prefix, fine, hidden, 4, 4, **options)  # all are used, so that no tie decides

        def floats(self, name, *shape, **options):
            super().floats(name, *([4] if name.endswith("exps.scale") else shape), **options)

    architecture, _, _, _, build = synth.SHAPES[shape]
    synth.rng = np.random.default_rng(1)
    synth.pool.cache_clear()
    model = FewExperts(architecture, mix, layers, 256, 1024, mtp)
    build(model)
    if "attention.sliding_window" in model.keys:
        model.keys["attention.sliding_window"] = 16
    synth.write(str(path), shape, model)
    return path
