"""Small files for the tests of this folder, written by the `gguf` package."""

import bisect
import json
import resource
import signal
import subprocess

import gguf
import numpy as np


def write_gguf(path, tensors, alignment=None, prepare=None, **options):
    """`tensors` maps names to arrays, or to (bytes, type) pairs."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment is not None:
        writer.add_custom_alignment(alignment)
    if prepare is not None:
        prepare(writer)
    for name, tensor in tensors.items():
        values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_gguf(path):
    """Each tensor as floats."""
    return {t.name: gguf.dequantize(t.data, t.tensor_type).copy() for t in gguf.GGUFReader(path).tensors}


def read_as_floats(skerry, model, folder):
    """Each tensor as Skerry reads it."""
    skerry("convert", model, "-o", folder / "floats.gguf", "--type", "f32")
    return read_gguf(folder / "floats.gguf")


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name, strict=True)


def inspect(skerry, model, **options):
    return json.loads(skerry("inspect", model, "--json", **options).stdout)


def refusal(skerry, model, seconds=1):
    """The message for a bad model, which must come quickly and within 1 GiB of memory."""

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    return skerry("inspect", model, status=1, preexec_fn=limit).stderr


def under_memory_caps(program, *arguments, step, **options):
    """Raises the cap by `step` bytes until the command succeeds, and yields the message of each failure."""

    def run(size, words):
        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (size, size))

        command = [program, *map(str, words)]
        return subprocess.run(command, preexec_fn=limit, capture_output=True, text=True, timeout=120, **options)

    sizes = range(step, 1 << 32, step)
    least = bisect.bisect_left(sizes, True, key=lambda size: run(size, ["--version"]).returncode == 0)
    for size in sizes[least + 1 :]:
        result = run(size, arguments)
        if result.returncode == 0:
            return
        assert result.returncode == 1, (size, result.stderr)
        yield result.stderr
    raise AssertionError("no cap was enough")


def limit_file_size(size):
    """For preexec_fn: writes past this size fail, as on a full disk."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    return limit
