"""Gemma 4's hearing, against the publisher's code."""

import json
import subprocess
import wave

import numpy as np
import pytest
import torch
import transformers
from ollama_store import put, rewrite
from random_families import GEMMA4_SMALL, SIZES, randomise, save
from test_ranks import MODES, launcher, output_of

RATE = 16000
MARKERS = ["<|audio>", "<|audio|>", "<audio|>", "<|turn>", "<turn|>"]
BOS, OPENER, PLACEHOLDER, CLOSER = 2, 3, 4, 5
TEMPLATE = (
    "{{ bos_token }}{% for part in messages[0].content %}"
    "{{ '<|audio|>' if part.type == 'audio' else part.text }}{% endfor %}"
)


def random_listener(layers):
    audio = dict(hidden_size=64, num_hidden_layers=layers, num_attention_heads=2, output_proj_dims=96)
    config = transformers.Gemma4Config(
        text_config=SIZES | GEMMA4_SMALL,
        audio_config=audio | dict(subsampling_conv_channels=[128, 4]),
        audio_token_id=PLACEHOLDER,
    )
    model = randomise(transformers.Gemma4ForConditionalGeneration(config))
    for name, limit in model.named_buffers():
        if name.endswith(("_min", "_max")):  # narrow enough to bite
            limit.fill_(torch.empty(()).uniform_(1.5, 2.5) * (-1 if name.endswith("_min") else 1))
    return model


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    model = random_listener(2)
    return model, save(model, tmp_path_factory.mktemp("listener"), MARKERS, TEMPLATE)


def write_sound(path, count, seed=0):
    """A rising tone in noise, with a silence. Gives the samples that the file holds."""
    time = np.arange(count) / RATE
    sound = 0.4 * np.sin(2 * np.pi * (200 + 900 * time) * time) + np.random.default_rng(seed).normal(0, 0.05, count)
    sound[count // 2 : count // 2 + 800] = 0
    values = np.round(sound * 32767).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(values.tobytes())
    return values.astype(np.float32) / 32768


def features_of(*sounds):
    return transformers.Gemma4AudioFeatureExtractor()(list(sounds), return_tensors="pt")


def rows_of(model, sound):
    with torch.no_grad():
        output = model.model.get_audio_features(**features_of(sound))
    return output.pooler_output[output.attention_mask].numpy()


@pytest.fixture
def encode(build_dir, tmp_path):
    def run(model, sound, *device):
        command = [build_dir / "tests" / "encode_audio", model, sound, tmp_path, *device]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        features, rows = (
            np.fromfile(tmp_path / f"{name}.f32", "<f4").reshape(-1, 128) for name in ["features", "rows"]
        )
        return features, rows, int(result.stdout), result.stderr

    return run


@pytest.mark.parametrize("samples", [161, 960, 961, 1281, 20011])  # round the ends of frames, and past several chunks
def test_features_and_rows(samples, listener, encode, device, relative_error, tmp_path):
    model, folder = listener
    sound = write_sound(tmp_path / "sound.wav", samples)
    expected = features_of(sound)
    features, rows, _, _ = encode(folder, tmp_path / "sound.wav", device)
    expected_features = expected.input_features[expected.input_features_mask].numpy()
    error = relative_error(rows, rows_of(model, sound))
    print(f"features differ by {np.abs(features - expected_features).max():.6f}; the rows' error is {error:.6f}")
    np.testing.assert_allclose(features, expected_features, atol=2e-3)
    assert error < 5e-3


def test_twelve_layers_are_one_split_unless_an_op_is_lacking(skerry, encode, device, relative_error, tmp_path):
    model = random_listener(12)
    folder = save(model, tmp_path / "model", MARKERS)
    expected = rows_of(model, write_sound(tmp_path / "sound.wav", 12000))
    _, whole, splits, report = encode(folder, tmp_path / "sound.wav", device)
    assert (splits, report) == (1, "")
    assert relative_error(whole, expected) < 2e-2
    _, pieced, splits, report = encode(folder, tmp_path / "sound.wav", device, "pad")
    assert splits > 24
    assert relative_error(pieced, whole) < (1e-5 if device == "cpu" else 2e-2)
    (line,) = report.splitlines()
    assert "pad" in line and "lacking" in line and "it has no kernel" in line
    for gpu in ["cuda", "metal"]:
        assert json.loads(skerry("plan", folder, "--audio", 30, "--device", gpu, "--json").stdout)["splits"] == 1


def as_ollamas_blob(files, target):
    names = {"a.pre_encode.out": "mm.a.fc", "a.input_projection.weight": "a.pre_encode.out.weight"}
    names = {"mm.a.input_projection": "mm.a.input_projection"} | names
    names |= {"attn_pre_norm": "ln1", "attn_post_norm": "ln2", "ln2": "layer_pre_norm", "attn_k_rel": "linear_pos"}
    drop = ["clip.has", "clip.audio.num_mel_bins", "clip.audio.project", "tokenizer.chat_template"]
    return rewrite(files, target, "gemma4", keys={"clip.audio.": "gemma4.audio."}, tensors=names, drop=drop)


def test_the_model_hears_from_every_kind_of_file(listener, skerry, device, relative_error, tmp_path, monkeypatch):
    model, folder = listener
    paths = [tmp_path / "first sound.wav", tmp_path / "second.wav"]
    sounds = [write_sound(paths[0], 30000), write_sound(paths[1], 5000, seed=1)]
    first, second = ([OPENER, *[PLACEHOLDER] * len(rows_of(model, sound)), CLOSER] for sound in sounds)
    with torch.no_grad():
        ids = torch.tensor([[BOS, 100, *first, 101, *second, 102, 103]])
        expected = model(input_ids=ids, **features_of(*sounds)).logits[0].numpy()

    text, projector = tmp_path / "model.gguf", tmp_path / "elsewhere.gguf"
    skerry("convert", folder, "-o", text, "--type", "f32")
    options = ["--audio", paths[0], "--audio", paths[1], "--device", device]

    def check(*source):
        short = f"{BOS},100,{PLACEHOLDER},101,{PLACEHOLDER},102,103"
        skerry("logits", *source, *options, "--ids", short, "-b", 20, "-o", tmp_path / "logits")
        assert relative_error(np.fromfile(tmp_path / "logits", "<f4").reshape(expected.shape), expected) < 2e-2

    check(folder)
    check(text)
    (tmp_path / "mmproj-model.gguf").rename(projector)
    assert "--mmproj" in skerry("run", text, *options, "Hi", status=1).stderr
    check(text, "--mmproj", projector)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    blob = as_ollamas_blob([text, projector], tmp_path / "blob")
    put(tmp_path / "store", "registry.ollama.ai/library/tiny/joined", model=blob)
    put(tmp_path / "store", "registry.ollama.ai/library/tiny/apart", model=text, projector=projector)
    check("tiny:joined")
    check("tiny:apart")
    skerry("run", "tiny:joined", *options, "-n", 2, "Hi")


@pytest.mark.parametrize("mode", MODES)
def test_two_ranks_hear(mode, listener, program, relative_error, tmp_path):
    model, folder = listener
    sound = write_sound(tmp_path / "sound.wav", 9000)
    with torch.no_grad():
        ids = torch.tensor([[BOS, OPENER, *[PLACEHOLDER] * len(rows_of(model, sound)), CLOSER, 100]])
        expected = model(input_ids=ids, **features_of(sound)).logits[0].numpy()
    options = ["--audio", tmp_path / "sound.wav", "--device", "cpu", "-sm", mode, "-o", tmp_path / "logits"]
    output_of(*launcher(2), program, "logits", folder, "--ids", f"{BOS},{PLACEHOLDER},100", *options)
    assert relative_error(np.fromfile(tmp_path / "logits", "<f4").reshape(expected.shape), expected) < 2e-2


def test_run(listener, skerry, device, tmp_path):
    model, folder = listener
    sound = write_sound(tmp_path / "sound.wav", 9000)
    text = json.loads(skerry("tokenize", folder, "--no-parse-special", "--prompt", "Is <|audio|> a tone?").stdout)
    ids = torch.tensor([[BOS, OPENER, *[PLACEHOLDER] * len(rows_of(model, sound)), CLOSER, *text]])
    allowed = [index for index in range(SIZES["vocab_size"]) if chr(max(index - 8, 0)) in "abcdefghij"]
    with torch.no_grad():
        best = allowed[model(input_ids=ids, **features_of(sound)).logits[0, -1, allowed].argmax()]

    def run(*arguments, **options):
        arguments = ["--audio", tmp_path / "sound.wav", "--device", device, "--stats", tmp_path / "stats", *arguments]
        return skerry("run", folder, *arguments, **options)

    def prompt_tokens():
        return json.loads((tmp_path / "stats").read_text())["prompt_tokens"]

    assert run("Is <|audio|> a tone?", "--temp", 0, "--grammar", "root ::= [a-j]").stdout == chr(best - 8) + "\n"
    assert prompt_tokens() == ids.shape[1]

    write_sound(tmp_path / "sound.wav", 32 * RATE)  # in two pieces, with 25 rows for each second
    run("--raw", "a", "-n", 1, "-c", 1024)
    assert prompt_tokens() == 32 * 25 + 4
    assert "the context holds only 256" in run("a", status=1).stderr
    write_sound(tmp_path / "sound.wav", 100)
    assert "sound.wav: the sound has 100 samples" in run("a", status=1).stderr
    (tmp_path / "sound.wav").write_text("not a sound")
    assert "sound.wav: it cannot be read" in run("a", status=1).stderr
