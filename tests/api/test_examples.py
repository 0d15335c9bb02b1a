"""Runs each example."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
XOR = "gelu_tanh made 32 bytes\n0 1 1 0 \n"


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_cpp(build_dir, smollm, oracle):
    assert output(build_dir / "examples" / "network") == XOR
    assert output(build_dir / "examples" / "chat", smollm, oracle["chat"]["question"]) == oracle["chat"]["text"] + "\n"


def test_c(build_dir, smollm, oracle):
    text = oracle["text"]
    assert output(build_dir / "examples" / "complete", smollm, text["prompt"]) == text["text"] + "\n"


def test_python(smollm, oracle, with_package):
    assert output(sys.executable, ROOT / "examples" / "network.py", env=with_package).endswith("(4, 64)\n")
    answer = output(sys.executable, ROOT / "examples" / "chat.py", smollm, oracle["chat"]["question"], env=with_package)
    assert answer == oracle["chat"]["text"] + "\n"


def test_another_language_chats_through_the_c_api(build_dir, smollm, oracle):
    c, pointer, size = ctypes, ctypes.c_void_p, ctypes.c_size_t

    class Options(c.Structure):
        _fields_ = [("limits", c.c_int * 2), ("temperature", c.c_float), ("others", c.c_float * 3)]
        _fields_ += [("seed", c.c_int64), ("ignore_eos", c.c_int), ("stop", pointer), ("stop_count", size)]
        _fields_ += [("json_schema", c.c_char_p), ("grammar", c.c_char_p)]

    class Generation(c.Structure):
        _fields_ = [("reason", c.c_char_p), ("text", c.c_char_p), ("bytes", size), ("tokens", c.POINTER(c.c_int32))]
        _fields_ += [("count", size), ("prompt", c.c_int * 2), ("drafts", c.c_int * 2)]

    library = c.CDLL(next((build_dir / "lib").glob("libskerry.*")))
    library.skerry_default_generate_options.restype = Options
    options, model, stream, answer = library.skerry_default_generate_options(), pointer(), pointer(), Generation()
    options.temperature = 0
    messages, text = json.dumps(oracle["chat"]["messages"]).encode(), c.c_char_p()
    assert library.skerry_model_load(bytes(smollm), None, c.byref(model)) == 0
    assert library.skerry_stream_chat(model, b"[{", None, None, None, c.byref(stream)) == 1
    assert library.skerry_stream_chat(model, messages, None, None, c.byref(options), c.byref(stream)) == 0
    assert library.skerry_stream_finish(stream, c.byref(answer)) == 0
    assert (answer.reason, answer.tokens[: answer.count]) == (b"end_token", oracle["chat"]["tokens"])
    assert library.skerry_detokenize(model, answer.tokens, size(answer.count), c.byref(text), c.byref(size())) == 0
    assert text.value.decode() == answer.text.decode() == oracle["chat"]["text"]
    library.skerry_free(text)
    for options.json_schema, options.grammar in (b'{"const": 42}', None), (None, b'root ::= "42"'):
        library.skerry_stream_free(stream)
        assert library.skerry_stream_chat(model, messages, None, None, c.byref(options), c.byref(stream)) == 0
        assert library.skerry_stream_finish(stream, c.byref(answer)) == 0
        assert json.loads(answer.text) == 42
    library.skerry_model_free(model)
    library.skerry_stream_free(stream)


def test_another_language_reads_weights_through_the_c_api(build_dir, smollm):
    from safetensors.torch import load_file

    c, size = ctypes, ctypes.c_size_t
    library = c.CDLL(next((build_dir / "lib").glob("libskerry.*")))
    weights, variable, graph, tensor, device, plan = (c.c_void_p() for _ in range(6))
    assert library.skerry_weights_open(bytes(smollm), c.byref(weights)) == 0
    assert library.skerry_weights_variable(weights, b"missing", b"plain", c.byref(variable)) == 1
    assert library.skerry_weights_variable(weights, b"output_norm.weight", b"plain", c.byref(variable)) == 0
    library.skerry_weights_free(weights)
    expected = load_file(smollm / "model.safetensors")["model.norm.weight"].tolist()
    values = (c.c_float * len(expected))()
    assert library.skerry_graph_new(c.byref(graph)) == 0
    assert library.skerry_graph_variable(graph, variable, c.byref(tensor)) == 0
    assert library.skerry_graph_output(graph, tensor, c.byref(tensor)) == 0
    assert library.skerry_device_open(b"cpu", 1, c.byref(device)) == 0
    assert library.skerry_plan_new(graph, c.byref(device), size(1), c.byref(plan)) == 0
    assert library.skerry_plan_run(plan) == 0
    assert library.skerry_plan_read(plan, tensor, values, size(c.sizeof(values))) == 0
    assert list(values) == expected
