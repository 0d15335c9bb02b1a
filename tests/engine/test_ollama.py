"""Models in Ollama's store, and in its dialect of GGUF."""

import json
import os
from pathlib import Path

import pytest
import transformers
from ollama_store import put, rewrite
from random_families import SIZES, clear_cut_sequences, random_model, randomise, save
from test_qwen35 import case as qwen35_case

LIBRARY = "registry.ollama.ai/library"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "my models"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "no cache"))
    return tmp_path / "my models"


@pytest.fixture(scope="module")
def converted(skerry, tmp_path_factory):
    def convert(model, **options):
        folder = tmp_path_factory.mktemp("converted")
        skerry("convert", save(model, folder / "model", **options), "-o", folder / "model.gguf", "--type", "f32")
        return folder / "model.gguf"

    return convert


@pytest.fixture(scope="module")
def weights(converted):
    return converted(random_model("gemma3"), template=TEMPLATE, markers=["<stop>"])


def test_names(skerry, store, weights):
    for path in [f"{LIBRARY}/tiny/latest", f"{LIBRARY}/tiny/q4_K_M", "registry.ollama.ai/me/tiny/1b", "hf.co/a/b/c"]:
        put(store, path, model=weights)
    put(store, f"{LIBRARY}/remote/cloud")
    (store / "manifests" / LIBRARY / "tiny" / ".DS_Store").write_bytes(b"\0")
    before = sorted((path, path.stat().st_mtime_ns) for path in store.rglob("*"))

    listed = json.loads(skerry("list", "--json").stdout)
    names = ["hf.co/a/b:c", "tiny:latest", "tiny:q4_K_M", "me/tiny:1b"]
    size = weights.stat().st_size
    assert [(m["name"], m["format"], m["bytes"]) for m in listed] == [(name, "ollama", size) for name in names]
    for name in [*names, "tiny", "Tiny:Q4_K_M", f"{LIBRARY}/tiny"]:
        assert json.loads(skerry("inspect", name, "--json").stdout)["metadata"]["general.architecture"] == "gemma3"
    assert "no such model in Ollama's store" in skerry("inspect", "tiny:70b", status=1).stderr
    assert "cloud" in skerry("inspect", "remote:cloud", status=1).stderr
    assert sorted((path, path.stat().st_mtime_ns) for path in store.rglob("*")) == before


def test_faults_in_a_store(skerry, store, weights):
    put(store, f"{LIBRARY}/tuned/latest", model=weights, adapter="")
    assert "LoRA adapter" in skerry("inspect", "tuned", status=1).stderr
    put(store, f"{LIBRARY}/odd/latest", model=weights, params={"top_k": "many"})
    assert "top_k should be an integer" in skerry("inspect", "odd", status=1).stderr
    manifest = put(store, f"{LIBRARY}/broken/latest", model=weights)
    for blob in (store / "blobs").iterdir():
        blob.unlink()
    assert "sha256-" in skerry("inspect", "broken", status=1).stderr
    manifest.write_text(manifest.read_text().replace("sha256:", "md5:"))
    assert "is not a SHA-256 digest" in skerry("inspect", "broken", status=1).stderr
    assert json.loads(skerry("list", "--json").stdout) == []


def test_system_prompt_and_parameters(skerry, store, weights, tmp_path):
    def answer(model, *arguments):
        text = skerry("run", model, *arguments, "--stats", tmp_path / "stats.json").stdout
        stats = json.loads((tmp_path / "stats.json").read_text())
        return text, stats["prompt_tokens"], stats["generated_tokens"]

    params = dict(
        temperature=1.5, top_k=100, top_p=1, min_p=0, presence_penalty=1.5, seed=3, num_predict=40, num_ctx=200
    )
    flags = ["--temp", 1.5, "--top-k", 100, "--top-p", 1, "--min-p", 0, "--seed", 3, "-n", 40, "--ignore-eos"]
    put(store, f"{LIBRARY}/tiny/latest", model=weights, system="Be brief.", params=params)
    expected = answer(weights, "Hi", *flags, "--system", "Be brief.", "--presence-penalty", 1.5)
    assert answer("tiny", "Hi", "--ignore-eos") == expected
    own = ["Hi", "--system", "No.", "--presence-penalty", 0, "--ignore-eos"]
    assert answer("tiny", *own) == answer(weights, "Hi", *flags, "--system", "No.")
    assert json.loads(skerry("plan", "tiny", "--json").stdout)["context"] == 200

    stop = next(letter for letter in expected[0][3:] if letter.isascii() and letter not in expected[0][:3])
    put(store, f"{LIBRARY}/tiny/stop", model=weights, system="Be brief.", params=params | {"stop": [stop, "<stop>"]})
    metadata = json.loads(skerry("inspect", "tiny:stop", "--json").stdout)["metadata"]
    assert metadata["tokenizer.ggml.tokens"].index("<stop>") in metadata["tokenizer.ggml.eos_token_ids"]
    put(store, f"{LIBRARY}/tiny/stop", model=weights, system="Be brief.", params=params | {"stop": [stop]})
    assert answer("tiny:stop", "Hi", "--ignore-eos")[0] == expected[0].split(stop)[0] + "\n"

    put(store, f"{LIBRARY}/tiny/primed", model=weights, messages=[dict(role="user", content="A")])
    assert answer("tiny:primed", "Hi", "-n", 1)[1] == answer(weights, "Hi", "-n", 1)[1] + len("user: A\n")


GO = "{{ range .Messages }}[{{ .Role }}]{{ .Content }}{{ end }}"
MESSAGES = [dict(role="user", content="A"), dict(role="assistant", content="<think>T</think> B")]


@pytest.mark.parametrize(
    ("layers", "flags", "prompt"),
    [
        (dict(template=GO, system="S"), [], "[system]S[user]Hi"),
        (dict(prompt="Q {{ .Prompt }} A"), [], "Q Hi A"),
        (
            dict(template=GO, messages=MESSAGES),
            ["--system", "S"],
            "[user]A[assistant]<think>T</think> B[system]S[user]Hi",
        ),
        (dict(template=GO, messages=MESSAGES, config=dict(model_family="qwen3")), [], "[user]A[assistant]B[user]Hi"),
        (dict(template=GO, config=dict(renderer="its own")), [], "user: Hi\n"),
        (dict(config=dict(parser="harmony")), [], "Hi"),
    ],
)
def test_the_prompt_is_ollamas(layers, flags, prompt, skerry, store, weights):
    put(store, f"{LIBRARY}/tiny/latest", model=weights, **layers)
    shown = "{{ " + json.dumps(prompt) + " }}"
    (store / "shown.jinja").write_text(shown)

    def answer(model, *more):
        result = skerry("run", model, "Hi", "--temp", 0, "-n", 12, "--ignore-eos", "--stats", store / "stats", *more)
        return result.stdout, json.loads((store / "stats").read_text())["prompt_tokens"], "its own" in result.stderr

    *expected, _ = answer(weights, "--chat-template-file", store / "shown.jinja")
    assert answer("tiny", *flags) == (*expected, "renderer" in layers.get("config", {}))


def test_a_prompt_that_cannot_be_ollamas_is_refused(skerry, store, weights, tmp_path):
    put(store, f"{LIBRARY}/tiny/latest", model=weights, template='{{ template "other" }}')
    assert "'template' is not supported" in skerry("run", "tiny", "Hi", status=1).stderr
    skerry("run", "tiny", "Hi", "-n", 1, "--raw")
    bare = rewrite([weights], tmp_path / "bare", "gemma3", drop=["tokenizer.chat_template"])
    put(store, f"{LIBRARY}/tiny/latest", model=bare, config=dict(renderer="qwen3.5"))
    assert "code of its own (qwen3.5): give the publisher's" in skerry("run", "tiny", "Hi", status=1).stderr


def gemma3_4b():
    """Its keys for scaling and epsilon are those that Ollama leaves out."""
    rope = dict(rope_scaling=dict(rope_type="linear", factor=8.0), max_position_embeddings=131072)
    config = transformers.Gemma3TextConfig(
        **SIZES | rope | dict(num_hidden_layers=6, sliding_window=24, query_pre_attn_scalar=32)
    )
    return randomise(transformers.Gemma3ForCausalLM(config))


DIALECTS = {
    "gemma3": (
        gemma3_4b,
        dict(
            keys={"rope.freq_base_swa": "rope.local.freq_base"},
            drop=["gemma3.rope.scaling", "gemma3.attention.layer_norm", "gemma3.attention.sliding_window_pattern"],
        ),
    ),
    "gemma4": (
        lambda: random_model("gemma4-experts"),
        dict(
            tensors={"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"},
            drop=["gemma4.expert_feed_forward_length"],
            add={"tokenizer.ggml.model": "llama"},
        ),
    ),
    "qwen35moe": (
        lambda: qwen35_case("experts")[0],
        dict(
            tensors={"ssm_dt.bias": "ssm_dt"},
            add={
                "qwen35moe.attention.head_count_kv": [0, 2, 0],
                "qwen35moe.rope.dimension_sections": [3, 3, 2],
                "qwen35moe.feed_forward_length": 0,
            },
        ),
    ),
    "gptoss": (
        lambda: random_model("gpt-oss-whole-pairs"),
        dict(
            keys={"gpt-oss.": "gptoss."},
            tensors={"attn_output": "attn_out", "attn_sinks.weight": "attn_sinks", "post_attention_norm": "ffn_norm"},
            drop=["gpt-oss.rope.scaling.type", "gpt-oss.expert_feed_forward_length"],
        ),
    ),
}


@pytest.mark.parametrize("architecture", DIALECTS)
def test_dialect(architecture, store, converted, logits, relative_error, tmp_path):
    make, changes = DIALECTS[architecture]
    model = make()
    put(store, f"{LIBRARY}/tiny/latest", model=rewrite([converted(model)], tmp_path / "blob", architecture, **changes))
    ids, expected = clear_cut_sequences(model, 1, 60)
    assert relative_error(logits("tiny:latest", ids[0]), expected[0]) < 2e-2


@pytest.mark.parametrize(
    ("architecture", "published"), [("gemma4", "google-gemma-4-31B-it"), ("gptoss", "openai-gpt-oss-120b")]
)
def test_a_file_without_a_template_gets_the_publishers_format(architecture, published, skerry, converted, tmp_path):
    if not os.environ.get("SKERRY_TEST_DATA"):
        pytest.skip("SKERRY_TEST_DATA is not set")
    from transformers.utils.chat_template_utils import render_jinja_template

    make, changes = DIALECTS[architecture]
    blob = rewrite([converted(make())], tmp_path / "blob", architecture, **changes)
    ours = json.loads(skerry("inspect", blob, "--json").stdout)["metadata"]["tokenizer.chat_template"]
    theirs = (Path(os.environ["SKERRY_TEST_DATA"]) / "templates" / f"{published}.jinja").read_text()
    turns = [dict(role=role, content=f"Text of {role}.") for role in ["system", "user", "assistant", "user"]]
    for variables in [{}, dict(enable_thinking=True, reasoning_effort="high")]:
        options = dict(add_generation_prompt=True, bos_token="<bos>", **variables)
        rendered = [render_jinja_template([turns, turns[1:2]], chat_template=t, **options)[0] for t in (ours, theirs)]
        assert rendered[0] == rendered[1]
