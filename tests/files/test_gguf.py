"""Reading GGUF, against the `gguf` package."""

import random
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from file_tools import assert_same_tensors, inspect, read_as_floats, refusal, write_gguf

Type = gguf.GGMLQuantizationType
rng = np.random.default_rng(0)
TENSORS = {
    "a.weight": rng.standard_normal((3, 5), np.float32),
    "b.bias": rng.standard_normal(7, np.float32),
    "c.weight": rng.standard_normal((2, 3, 16), np.float32),
}


def text(value):
    return struct.pack("<Q", len(value)) + value


def key(name, kind, data):
    return text(name) + struct.pack("<I", kind) + data


def tensor(name=b"t", sizes=(32,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def raw(keys=(), tensors=(), version=3, counts=None):
    counts = counts or (len(tensors), len(keys))
    return b"GGUF" + struct.pack("<IQQ", version, *counts) + b"".join([*keys, *tensors]) + bytes(1024)


@pytest.mark.parametrize("alignment", [None, 16, 64])
@pytest.mark.parametrize("version", [2, 3])
def test_alignment_version_and_trailing_padding(skerry, tmp_path, alignment, version):
    path = write_gguf(tmp_path / "a model é.gguf", TENSORS, alignment)
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:] + bytes(100))
    assert_same_tensors(read_as_floats(skerry, path, tmp_path), TENSORS)


FORMATS = sorted(path.stem.upper() for path in (Path(__file__).parents[2] / "src/portable/formats").glob("*.h"))


@pytest.mark.parametrize("name", ["F16", "BF16", *(name for name in FORMATS if name != "FLOATS")])
def test_unpacking_is_bit_exact(skerry, tmp_path, name):
    size = gguf.GGML_QUANT_SIZES[Type[name]][1]
    blocks = np.random.default_rng(1).integers(0, 256, (64, 256 * size), np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = gguf.dequantize(blocks, Type[name])
    path = write_gguf(tmp_path / "m.gguf", {"w.weight": (blocks, Type[name])})
    found = read_as_floats(skerry, path, tmp_path)["w.weight"]
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), ~numbers)
    np.testing.assert_array_equal(found.view(np.uint32)[numbers], expected.view(np.uint32)[numbers])


def test_every_value_type_is_read_and_written_back(skerry, tmp_path):
    values = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -3, "uint32": 2**32 - 1, "int32": -5}
    values |= {"uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.5, "float64": 0.1, "bool": True, "string": "é\0\n"}
    arrays = {"ints": [1, -2], "flags": [True, False], "words": ["a", ""], "floats": [0.25, 2.0]}

    def prepare(writer):
        for name, value in values.items():
            getattr(writer, f"add_{name}")(name, value)
        for name, value in arrays.items():
            writer.add_array(name, value)

    source = write_gguf(tmp_path / "no tensors.gguf", {}, prepare=prepare)
    assert inspect(skerry, source)["metadata"] == {"general.architecture": "llama"} | values | arrays
    assert '"é\\x00\\n"' in skerry("inspect", source).stdout
    skerry("convert", source, "-o", tmp_path / "copy.gguf")
    before, after = gguf.GGUFReader(source).fields, gguf.GGUFReader(tmp_path / "copy.gguf").fields
    for name in values | arrays:
        assert (after[name].types, after[name].contents()) == (before[name].types, before[name].contents())


def test_a_file_cut_anywhere_is_refused(skerry, tmp_path):
    whole = write_gguf(tmp_path / "m.gguf", TENSORS, prepare=lambda w: w.add_array("words", ["a", "bc"])).read_bytes()
    data_start = gguf.GGUFReader(tmp_path / "m.gguf").data_offset
    path = tmp_path / "cut.gguf"
    for size in [*range(1, len(whole), 7), len(whole) - 1]:
        path.write_bytes(whole[:size])
        message = refusal(skerry, path)
        assert str(path) in message and "missing" in message
        if size >= data_start:
            assert f": {len(whole) - size} byte" in message


@pytest.fixture
def shards(tmp_path):
    write_gguf(tmp_path / "m.gguf", TENSORS, split_max_tensors=1)
    return sorted(tmp_path.glob("m-*-of-00003.gguf"))


def test_shards_load_as_one(skerry, tmp_path, shards):
    assert_same_tensors(read_as_floats(skerry, shards[0], tmp_path), TENSORS)
    assert "split.count" not in gguf.GGUFReader(tmp_path / "floats.gguf").fields


def test_faults_in_shards_name_the_shard(skerry, tmp_path, shards):
    assert f"give the first, {shards[0].name}" in refusal(skerry, shards[1])
    shards[2].replace(shards[1])
    assert f"{shards[1]}: this should be shard 2 of 3, but is shard 3" in refusal(skerry, shards[0])
    shards[1].unlink()
    assert f"{shards[1]}: shard 2 of 3 is missing" in refusal(skerry, shards[0])
    assert "should end in -00001-of-00003.gguf" in refusal(skerry, shards[0].rename(tmp_path / "renamed.gguf"))


BAD_FILES = [
    ("empty", b""),
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
    ("HTML", b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>"),
    ("safetensors", struct.pack("<Q", 8) + b'{"a": 1}'),
    ("not a GGUF", b"ggjt" + bytes(100)),
    ("version 1", raw(version=1)),
    ("version 4", raw(version=4)),
    ("big-endian", b"GGUF" + struct.pack(">IQQ", 3, 0, 0)),
    ("tensors; the limit", raw(counts=(2**63, 0))),
    ("keys; the limit", raw(counts=(0, 2**64 - 1))),
    ("general.alignment", raw([key(b"general.alignment", 4, struct.pack("<I", 0))])),
    ("general.alignment should be an integer", raw([key(b"general.alignment", 8, text(b"32"))])),
    ("header's limit", raw([key(b"k", 8, struct.pack("<Q", 2**64 - 1))])),
    ("header's limit", raw([key(b"k", 9, struct.pack("<IQ", 10, 2**61))])),
    ("cut short", raw([key(b"k", 9, struct.pack("<IQ", 8, 2**23))])),
    ("array of arrays", raw([key(b"k", 9, struct.pack("<IQ", 9, 1))])),
    ("value type 13", raw([key(b"k", 13, b"")])),
    ('"k" appears twice', raw([key(b"k", 0, b"1")] * 2)),
    ("Hadamard", raw([key(b"prism.hadamard.version", 0, b"\1")])),
    ("5 dimensions", raw(tensors=[tensor(sizes=(1,) * 5)])),
    ("impossible dimension", raw(tensors=[tensor(sizes=(2**32, 2**32))])),
    ("impossible dimension", raw(tensors=[tensor(sizes=(2**64 - 1,))])),
    ("impossible dimension", raw(tensors=[tensor(sizes=(0, 4))])),
    ("multiple of 256", raw(tensors=[tensor(kind=12)])),
    ("impossible offset", raw(tensors=[tensor(offset=2**64 - 32)])),
    ("cut short", raw(tensors=[tensor(offset=2**40)])),
    ("multiple of the alignment", raw(tensors=[tensor(offset=4)])),
    ("overlaps", raw(tensors=[tensor(), tensor(b"u", offset=64)])),
    ('"t" appears twice', raw(tensors=[tensor(), tensor(offset=128)])),
    ("Q8_K", raw(tensors=[tensor(kind=Type.Q8_K)])),
    ("unknown type 142", raw(tensors=[tensor(kind=142)])),
]


@pytest.mark.parametrize(("fault", "content"), BAD_FILES, ids=[fault for fault, _ in BAD_FILES])
def test_a_bad_file_is_refused_by_name(skerry, tmp_path, fault, content):
    path = tmp_path / "bad.gguf"
    path.write_bytes(content)
    _, named, message = refusal(skerry, path).partition(str(path))
    assert named and fault in message


def test_a_flood_of_empty_strings_is_refused(skerry, tmp_path):
    path = tmp_path / "m.gguf"
    with path.open("wb") as file:
        file.write(raw([key(b"k", 9, struct.pack("<IQ", 8, 15_000_000))]))
        file.truncate(1 << 27)
    assert "strings" in refusal(skerry, path)


def test_a_damaged_header_never_crashes(program, tmp_path):
    whole = write_gguf(tmp_path / "m.gguf", TENSORS, prepare=lambda w: w.add_array("words", ["a", "bc"])).read_bytes()
    header = gguf.GGUFReader(tmp_path / "m.gguf").data_offset
    choose, statuses = random.Random(2), set()
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[choose.randrange(header)] = choose.choice([0, 1, 2, 8, 127, 255])
        (tmp_path / "bad.gguf").write_bytes(damaged)
        command = [program, "convert", tmp_path / "bad.gguf", "-o", tmp_path / "out.gguf", "-t", "1"]
        statuses.add(subprocess.run(command, capture_output=True, timeout=60).returncode)
    assert statuses == {0, 1}
