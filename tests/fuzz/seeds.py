"""Small valid inputs for each harness to start from. The templates are those of the tests in tests/chat."""

import json
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("chat", "files")]

WORDS = ["[UNK]", "<s>", "a", "b", "ab", "▁", "▁a", "<0x0A>"]


def parts(*values: Any) -> bytes:
    return "\f".join(value if isinstance(value, str) else json.dumps(value) for value in values).encode()


def gguf() -> Iterator[bytes]:
    from file_tools import write_gguf
    from gguf import GGMLQuantizationType

    shapes = {"token_embd": (8, 32), "blk.0.attn_norm": 32, "blk.0.attn_v": (2, 32), "blk.0.attn_output": (32, 2)}
    shapes |= {"blk.1.ffn_gate_up_exps": (1, 2, 2), "output.shard_0": (1, 256), "mm.a.fc": 1}
    tensors = {f"{name}.weight": np.ones(shape, np.float16) for name, shape in shapes.items()}
    tensors["blk.0.ffn_down_exps.weight"] = np.ones((1, 18), np.uint8), GGMLQuantizationType.Q4_0
    for architecture, tokenizer in zip(
        ["llama", "gemma3", "gemma4", "gptoss", "qwen35"], ["gpt2", "llama", "llama", "gpt2", "bert"], strict=True
    ):
        keys = {"model": tokenizer, "pre": "qwen2", "tokens": WORDS, "merges": ["a b"], "scores": [1.0] * 8}
        keys |= {"token_type": [2, 3, 1, 1, 1, 1, 4, 6], "bos_token_id": 1, "eos_token_ids": [1]}
        keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        keys |= {f"{architecture}.{key}": 2 for key in ("block_count", "attention.head_count", "embedding_length")}
        keys |= {f"{architecture}.{key}": [1, 0, 2] for key in ("rope.dimension_sections", "attention.head_count_kv")}
        keys |= {"split.no": 0, "split.count": 1}

        def prepare(writer: Any, keys: dict[str, Any] = keys, architecture: str = architecture) -> None:
            writer.kv_data[0]["general.architecture"].value = architecture
            for key, value in keys.items():
                {str: writer.add_string, int: writer.add_uint32, list: writer.add_array}[type(value)](key, value)

        with tempfile.TemporaryDirectory() as folder:
            yield write_gguf(Path(folder) / "m.gguf", tensors, 8, prepare).read_bytes()


def tensor_header(shapes: dict[str, list[int]]) -> dict[str, Any]:
    header, start = {}, 0
    for name, shape in shapes.items():
        kind, size = ("U8", 1) if name.endswith(("_blocks", "_scales")) else ("F16", 2)
        kind, size = ("I64", 8) if name.endswith("_offsets") else (kind, size)
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, start + size * math.prod(shape)]}
        start += 1024
    return header


def hf_tokenizers() -> list[dict[str, Any]]:
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    bpe = {"type": "BPE", "vocab": vocabulary, "merges": [["a", "b"]], "byte_fallback": True}
    wordpiece = {"vocab": vocabulary, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    byte_level = [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel", "add_prefix_space": False}]
    shared = {"added_tokens": [{"id": 8, "content": "<a>", "lstrip": True}]}
    shared["post_processor"] = {"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]}
    own = [
        {"model": bpe, "pre_tokenizer": {"type": "Sequence", "pretokenizers": byte_level}},
        {"model": bpe, "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": False}},
        {"model": bpe, "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}},
        {"model": wordpiece, "normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"}},
    ]
    return [shared | one for one in own]


def safetensors() -> Iterator[bytes]:
    base = {"hidden_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 2, "head_dim": 2}
    base["tie_word_embeddings"] = True
    llama3 = {"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    hybrid = {"linear_num_value_heads": 4, "linear_num_key_heads": 2, "linear_value_head_dim": 1}
    hybrid["layer_types"] = ["linear_attention"]
    qwen4 = {"output_gate_type": "sigmoid", "indexer_n_heads": 1, "indexer_head_dim": 2, "indexer_budget": 2}
    qwen4 |= {"ple_layer_ids": [1], "eos_token_id": 1}
    delta = {"linear_attn.A_log": [4], "linear_attn.conv1d.weight": [8, 1, 2], "linear_attn.out_proj.weight": [2, 4]}
    indexer = {"self_attn.indexer.index_qk_proj.weight": [4, 4], "ple.ple_embedding.ngram_heads_offsets": [2]}
    mxfp4 = {"mlp.experts.gate_up_proj_blocks": [1, 4, 1, 16], "mlp.experts.gate_up_proj_scales": [1, 4, 1]}
    families = {
        "llama": ({"rope_scaling": llama3}, {"self_attn.q_proj.weight": [4, 4]}),
        "mixtral": ({"sliding_window": 2}, {f"block_sparse_moe.experts.{i}.w1.weight": [2, 4] for i in (0, 1)}),
        "qwen3_moe": ({"norm_topk_prob": True}, {"mlp.experts.gate_up_proj": [2, 4, 4]}),
        "gemma3": ({"text_config": {"sliding_window": None}}, {"input_layernorm.weight": [4]}),
        "gemma4": ({"audio_config": {}, "per_layer_config": {"0": {"head_dim": 4}}}, {"layer_scalar": [1]}),
        "gpt_oss": ({"rope_scaling": {"type": "yarn", "factor": 2}}, mxfp4 | {"mlp.experts.down_proj": [1, 2, 4]}),
        "qwen3_5": (hybrid, delta),
        "qwen4_exp": (hybrid | qwen4, delta | indexer),
        "gpt2": ({"n_layer": 1, "n_embd": 4, "n_head": 1}, {}),
        "bert": ({}, {}),
    }
    embeddings = {"gpt2": "wte.weight", "bert": "embeddings.word_embeddings.weight"}
    roles = {"bos_token": "<s>", "added_tokens_decoder": {"9": {"content": "c"}}, "chat_template": "a"}
    pooled = [{"type": "a.Pooling", "path": "pooling"}], {"pooling_mode_cls_token": True}
    for number, (family, (config, layer)) in enumerate(families.items()):
        shapes = {embeddings.get(family, "model.embed_tokens.weight"): [10, 4]}
        shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
        shapes |= {"mtp.fc.weight": [2, 2]} if family == "qwen3_5" else {}
        config, header = base | config | {"model_type": family}, tensor_header(shapes)
        yield parts(config, *[""] * 6, header)
        more = hf_tokenizers()[number % 4], roles, {"eos_token_id": [1, 2], "top_k": 1}, *pooled
        yield parts(config, *more, {"weight_map": {"a": "shard.safetensors"}}, header)


def jinja() -> Iterator[bytes]:
    from test_jinja_language import DATA, EXPRESSIONS, TEMPLATES

    for source in [*TEMPLATES, *("{{ " + expression + " }}" for expression in EXPRESSIONS)]:
        yield parts(source, {name: value for name, value in DATA.items() if name != "wide"})


def go_template() -> Iterator[bytes]:
    from test_go_templates import CASES, CHAT

    for source, given, _ in CASES:
        yield parts(source, given.get("messages", CHAT), given.get("tools", ""))


def tool_calls() -> Iterator[bytes]:
    call = '{"name": "f", "arguments": {"s": "\\"}", "n": [1]}}'
    answers = [
        f"<think>hm</think> So <tool_call>{call}</tool_call> a",
        "<tool_call>\n<function=f>\n<parameter=s>\nNone\n</parameter><parameter=n>1</parameter></function></tool_call>",
        f" {call}; a {call}",
        f"a[TOOL_CALLS][{call}, {call}]",
        '[THINK]hm[/THINK][TOOL_CALLS]f[CALL_ID]a[ARGS]{"n": 1}',
        '<|channel>thought hm<channel|><|tool_call>call:f{s:<|"|>a<|"|>,n:[1]}<tool_call|>',
        '<|channel|>analysis<|message|>hm<|end|><|start|>assistant to=functions.f <|message|>{"n": 1}<|end|>',
    ]
    for syntax, answer in enumerate(answers):
        yield from (bytes([syntax, start]) + answer.encode() for start in range(3))


def tokenizers() -> Iterator[bytes]:
    for subject in range(32):
        yield bytes([subject]) + parts("bb", "It's aaab  111\r\n\t<|end|> <think> ▁中e\u0301İ한🙂!") + b"\xe6\xad"


def grammars() -> Iterator[bytes]:
    properties = {
        "a": {"type": "number", "minimum": -1.5, "exclusiveMaximum": 20},
        "b": {"type": ["string", "null"], "pattern": "^(?:\\d{2}|[^a-z])+?.$"},
        "c": {"type": "array", "prefixItems": [{"const": {"k": [1]}}], "items": {"$ref": "#"}, "maxItems": 2},
        "d": {"anyOf": [{"format": "date"}, {"maxLength": 3}], "allOf": [{"type": "string"}]},
        "e": {"enum": ["a", "b", 1], "pattern": "a"},
    }
    for name, schema in properties.items():
        whole = {"type": "object", "properties": {name: schema}, "required": [name]}
        yield from (bytes([style]) + parts(whole, '{"a":"12"}}]"}' * 3) for style in range(3))
    yield b"\0" + parts('root ::= a ("," a){0,2} # c\na ::= [^b-\\u00e9]+ | "\\x41" root? .', "a,A,a")


# For each harness: its seeds, and the folders of src from which its dictionary is made.
SEEDS = {
    "gguf": (gguf, ["files/gguf", "files/ollama", "files/convert", "text/tokenizer"]),
    "safetensors": (safetensors, ["files"]),
    "jinja": (jinja, ["text/jinja"]),
    "go_template": (go_template, ["text/go"]),
    "tool_calls": (tool_calls, ["text/answer"]),
    "tokenizers": (tokenizers, ["text/tokenizer"]),
    "grammars": (grammars, ["text/grammar"]),
}
