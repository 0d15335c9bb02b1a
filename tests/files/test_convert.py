"""Conversion, against llama-quantize and the `gguf` package."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
from file_tools import limit_file_size, read_gguf, under_memory_caps, write_gguf

PEER = Path(sys.executable).parent
QUANTISED = ["q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0"]


def peer(name, *arguments):
    result = subprocess.run([PEER / name, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def types_in(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Eight layers with heavy-tailed weights. The rows of ffn_down are not a multiple of 256."""
    rng = np.random.default_rng(0)
    shapes = {"token_embd": (64, 256), "output": (64, 256), "output_norm": 256}
    layer = {"attn_norm": 256, "ffn_norm": 256, "attn_q": (32, 256), "attn_k": (32, 256), "attn_v": (32, 256)}
    layer |= {"attn_output": (256, 32), "ffn_gate": (96, 256), "ffn_up": (96, 256), "ffn_down": (256, 96)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(8) for name, shape in layer.items()}
    tensors = {
        f"{name}.weight": (np.ones(shape) if "norm" in name else 0.02 * rng.standard_t(6, shape)).astype(np.float32)
        for name, shape in shapes.items()
    }

    def prepare(writer):
        writer.add_block_count(8)
        writer.add_context_length(64)
        writer.add_embedding_length(256)
        writer.add_feed_forward_length(96)
        writer.add_head_count(1)
        writer.add_key_length(32)
        writer.add_value_length(32)
        writer.add_layer_norm_rms_eps(1e-5)

    return write_gguf(tmp_path_factory.mktemp("convert") / "source.gguf", tensors, prepare=prepare)


@pytest.mark.parametrize("mix", QUANTISED)
def test_same_types_and_less_error_than_llama_quantize(skerry, source, tmp_path, mix):
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    skerry("convert", source, "-o", ours, "--type", mix)
    peer("llama-quantize", source, theirs, mix, 1)
    assert types_in(ours) == types_in(theirs)
    exact, our_values, their_values = read_gguf(source), read_gguf(ours), read_gguf(theirs)
    for name, values in exact.items():
        if values.ndim == 1:
            np.testing.assert_array_equal(our_values[name], values)
        else:
            assert np.square(our_values[name] - values).sum() < np.square(their_values[name] - values).sum(), name


@pytest.mark.parametrize("mix", ["q4_0", "q4_k_m"])
def test_weights_do_not_shrink(skerry, tmp_path, mix):
    values = np.random.default_rng(3).standard_normal((256, 256), np.float32)
    skerry("convert", write_gguf(tmp_path / "a.gguf", {"w.weight": values}), "-o", tmp_path / "b.gguf", "--type", mix)
    slope = (read_gguf(tmp_path / "b.gguf")["w.weight"] * values).sum() / np.square(values).sum()
    assert slope == pytest.approx(1, abs=2**-11)  # the rounding of a unit; plain least squares gives 0.995


def test_the_head_is_closest_where_the_final_gain_is_large(skerry, tmp_path):
    values = np.random.default_rng(4).standard_normal((256, 256), np.float32)
    loud = np.arange(256) % 64 == 0
    tensors = {"output.weight": values, "output_norm.weight": np.where(loud, 20, 1).astype(np.float32)}
    skerry("convert", write_gguf(tmp_path / "a.gguf", tensors), "-o", tmp_path / "b.gguf", "--type", "q6_k")
    error = np.square(read_gguf(tmp_path / "b.gguf")["output.weight"] - values)
    assert error[:, loud].mean() < 0.5 * error[:, ~loud].mean()


@pytest.mark.parametrize(
    ("cause", "axis", "matrix"),
    [
        ("blk.1.ffn_norm", 0, "blk.1.ffn_up"),
        ("token_embd", 1, "blk.0.attn_q"),
        ("blk.0.ffn_down", 0, "blk.1.attn_k"),
        ("blk.1.ffn_gate", 0, "blk.1.ffn_down"),
        ("blk.1.attn_v", 0, "blk.1.attn_output"),
    ],
)
def test_a_layer_is_closest_where_its_input_is_large(skerry, tmp_path, cause, axis, matrix):
    rng = np.random.default_rng(5)
    names = ["attn_q", "attn_k", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {"token_embd": (64, 256)} | {f"blk.{i}.{name}": (256, 256) for i in (0, 1) for name in names}
    shapes |= {f"blk.{i}.attn_v": (128, 256) for i in (0, 1)}
    tensors = {f"{name}.weight": rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tensors |= {f"blk.{i}.{name}_norm.weight": np.ones(256, np.float32) for i in (0, 1) for name in ("attn", "ffn")}
    channels = np.moveaxis(tensors[f"{cause}.weight"], axis, 0)
    channels[[5, 90]] *= 30
    loud = [5, 69, 154, 218] if "attn_v" in cause else [5, 90]  # two query heads of 64 share each head of values
    source = write_gguf(tmp_path / "a.gguf", tensors, prepare=lambda writer: writer.add_head_count(4))
    skerry("convert", source, "-o", tmp_path / "b.gguf", "--type", "q6_k")
    error = np.square(read_gguf(tmp_path / "b.gguf")[f"{matrix}.weight"] - tensors[f"{matrix}.weight"]).mean(axis=0)
    assert error[loud].max() < 0.5 * np.delete(error, loud).min()


@pytest.mark.parametrize("mix", ["f16", "bf16"])
def test_floats_round_as_the_gguf_package_does(skerry, tmp_path, mix):
    highs = np.arange(0x4770, dtype=np.uint32) << 16  # from 0, through the subnormals, to the top of f16
    values = (highs[:, None] | np.uint32([0, 1, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001])).view(np.float32)
    source = write_gguf(tmp_path / "a.gguf", {"output.weight": np.concatenate([values, -values[1:]])})
    skerry("convert", source, "-o", tmp_path / "m.gguf", "--type", mix)
    kind = gguf.GGMLQuantizationType[mix.upper()]
    expected = gguf.dequantize(gguf.quantize(read_gguf(source)["output.weight"], kind), kind)
    np.testing.assert_array_equal(read_gguf(tmp_path / "m.gguf")["output.weight"], expected)


@pytest.mark.parametrize("columns", [256, 96])
@pytest.mark.parametrize(("mix", "bits"), [(mix, int(mix[1])) for mix in QUANTISED])
def test_awkward_rows_stay_within_a_step(skerry, tmp_path, mix, bits, columns):
    noise = np.random.default_rng(1).standard_normal(columns)
    rows = [0 * noise, 0 * noise + 1, 0 * noise - 1, abs(noise), -abs(noise), noise + 50, noise - 50, np.sign(noise)]
    rows += [np.eye(columns)[7], noise * 1e4, noise * 1e-3, noise * 1e-30, noise * 1e-42]
    rows += [noise * np.logspace(-6, 0, columns)]
    values = np.array([*rows, noise], np.float32)  # an odd number of blocks
    skerry("convert", write_gguf(tmp_path / "a.gguf", {"w.weight": values}), "-o", tmp_path / "b.gguf", "--type", mix)
    error = np.abs(read_gguf(tmp_path / "b.gguf")["w.weight"] - values).max(axis=1)
    step = 2 * np.abs(values).max(axis=1) / (2**bits - 1)
    np.testing.assert_array_less(error, 1.5 * step + 1e-20)


def test_threads_do_not_change_the_file(skerry, tmp_path):
    values = np.random.default_rng(2).standard_normal((300, 768), np.float32)
    source = write_gguf(tmp_path / "a.gguf", {"w.weight": values})
    for threads in (1, 3):
        skerry("convert", source, "-o", tmp_path / f"{threads}.gguf", "-t", threads)
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()


@pytest.mark.parametrize(("mix", "value"), [("f16", 1e5), ("q4_0", 1e7), ("q4_k_m", np.nan), ("bf16", np.inf)])
def test_a_value_that_does_not_fit_is_an_error(skerry, tmp_path, mix, value):
    values = np.ones((2, 256), np.float32)
    values[1, 9] = value
    source = write_gguf(tmp_path / "a.gguf", {"w.weight": values})
    message = skerry("convert", source, "-o", tmp_path / "b.gguf", "--type", mix, status=1).stderr
    assert "w.weight" in message and "cannot hold" in message
    assert list(tmp_path.iterdir()) == [source]


def test_a_full_disk_keeps_the_old_file(skerry, source, tmp_path):
    output = tmp_path / "m.gguf"
    output.write_text("old")
    result = skerry("convert", source, "-o", output, status=1, preexec_fn=limit_file_size(100_000))
    assert f"cannot write {output}" in result.stderr
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == "old"


@pytest.mark.parametrize("faulty", ["token_embd.weight", "a.blk.0.ffn_up.weight"])
@pytest.mark.parametrize("old", [[], ["m.gguf", "mmproj-m.gguf"]], ids=["new", "over old files"])
def test_a_model_and_its_projector_are_written_both_or_neither(skerry, tmp_path, faulty, old):
    tensors = dict.fromkeys(["token_embd.weight", "a.blk.0.ffn_up.weight"], np.ones((2, 32), np.float32))
    good = write_gguf(tmp_path / "good.gguf", tensors)
    bad = write_gguf(tmp_path / "bad.gguf", tensors | {faulty: 1e6 * tensors[faulty]})
    folder = tmp_path / "out"
    folder.mkdir()
    for name in old:
        (folder / name).write_text(name)
    options = ["-o", folder / "m.gguf", "--type", "f16"]
    assert "cannot hold" in skerry("convert", bad, *options, status=1).stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {name: name.encode() for name in old}
    skerry("convert", good, *options)
    written = {path.name: list(types_in(path)) for path in folder.iterdir()}
    assert written == {"m.gguf": ["token_embd.weight"], "mmproj-m.gguf": ["a.blk.0.ffn_up.weight"]}


def test_too_little_memory_keeps_the_old_file(program, source, tmp_path):
    output = tmp_path / "m.gguf"
    output.write_text("old")
    messages = set()
    for message in under_memory_caps(program, "convert", source, "-o", output, "-t", 3, step=1 << 19):
        assert list(tmp_path.iterdir()) == [output] and output.read_text() == "old"
        messages.add(message)
    assert messages and all("memory" in message for message in messages), messages


def test_loading_with_too_little_memory_says_so(program, smollm):
    messages = set(under_memory_caps(program, "tokenize", smollm, "-p", "a", step=1 << 21))
    messages |= set(
        under_memory_caps(program, "run", smollm, "a", "-n", 1, "-c", 64, "-t", 2, "--device", "cpu", step=1 << 25)
    )
    assert messages and all("memory" in message for message in messages), messages


def test_a_tensor_beside_its_own_shards_is_refused(skerry, tmp_path):
    source = write_gguf(
        tmp_path / "a.gguf", dict.fromkeys(["w.weight", "w.shard_0.weight"], np.ones((1, 32), np.float32))
    )
    assert '"w.weight" appears twice' in skerry("convert", source, "-o", tmp_path / "b.gguf", status=1).stderr


def test_the_source_is_never_replaced(skerry, source, tmp_path):
    assert "would replace the source" in skerry("convert", source, "-o", source, status=1).stderr
    assert "not a plain file" in skerry("convert", source, "-o", tmp_path, status=1).stderr
    for name in ("m-00002-of-00002.gguf", "model.safetensors"):
        assert "one whole GGUF file" in skerry("convert", source, "-o", tmp_path / name, status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(program, tmp_path, number):
    source, folder = tmp_path / "zeros.gguf", tmp_path / "out"
    folder.mkdir()
    writer = gguf.GGUFWriter(source, "llama")
    writer.add_tensor_info("w.weight", (1 << 18, 1 << 12), np.dtype(np.float16), 1 << 31)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.fout[0].truncate((1 << 31) + 4096)
    writer.close()
    command = [program, "convert", source, "-o", folder / "m.gguf", "-t", "1"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        while process.poll() is None and not list(folder.iterdir()):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == 1 and not list(folder.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["smollm", "distilgpt2"])
def test_llama_cpp_finds_our_file_closer_to_the_original(skerry, request, tmp_path, model):
    from pydoc_data.topics import topics

    exact, ours, theirs, text, logits = (tmp_path / name for name in ["f32", "ours", "theirs", "text", "logits"])
    text.write_text(topics["types"])
    skerry("convert", request.getfixturevalue(model), "-o", exact, "--type", "f32")
    skerry("convert", request.getfixturevalue(model), "-o", ours, "--type", "q4_k_m")
    peer("llama-quantize", exact, theirs, "q4_k_m", 1)
    common = ["-c", 256, "-b", 256, "-t", 1, "--kl-divergence-base", logits]
    peer("llama-perplexity", "-m", exact, "-f", text, "--chunks", 4, *common)

    def divergence(path):
        report = peer("llama-perplexity", "-m", path, "--kl-divergence", *common)
        return float(re.search(r"Mean +KLD: +([\d.]+)", report)[1])

    assert divergence(ours) < divergence(theirs)
