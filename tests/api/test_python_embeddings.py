"""Python and C give the embeddings and scores that the command does, which tests/engine holds against transformers."""

import ctypes
import json

import numpy as np
import pytest

import skerry as package

TEXTS = ["A skerry is a small rocky island.", "Bread needs flour.", ""]
QUERY = "What is a skerry?"


def printed(skerry, model, *arguments):
    return [json.loads(line) for line in skerry("embed", model, "--device", "cpu", *arguments).stdout.splitlines()]


def test_python(skerry, minilm, reranker):
    model = package.Model(minilm, device="cpu", max_sequences=2)
    np.testing.assert_allclose(model.embed(TEXTS), printed(skerry, minilm, *TEXTS), atol=1e-4)
    expected = printed(skerry, minilm, "--pooling", "cls", "--no-normalize", *TEXTS)
    np.testing.assert_allclose(model.embed(TEXTS, pooling="cls", normalize=False), expected, atol=1e-3)
    with pytest.raises(package.Error, match="text 2 has 602 tokens"):
        model.embed(["Hi", "word " * 600])
    assert np.shape(model.embed(["word " * 600], truncate=True)) == (1, 384)
    assert model.embed([]) == []
    with pytest.raises(TypeError):
        model.embed("one text")
    scores = package.Model(reranker, device="cpu").rerank(QUERY, TEXTS)
    np.testing.assert_allclose(scores, printed(skerry, reranker, "--query", QUERY, *TEXTS), atol=1e-3)


def test_c(skerry, build_dir, minilm, reranker):
    library = ctypes.CDLL(next((build_dir / "lib").glob("libskerry.[sd][oy]*")))
    texts, count = (ctypes.c_char_p * 3)(*(text.encode() for text in TEXTS)), ctypes.c_size_t(3)
    embedder, ranker = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.skerry_model_load(bytes(minilm), None, ctypes.byref(embedder)) == 0
    assert library.skerry_model_load(bytes(reranker), None, ctypes.byref(ranker)) == 0

    rows, size = ctypes.POINTER(ctypes.c_float)(), ctypes.c_size_t()
    assert library.skerry_embed(embedder, texts, count, 0, ctypes.byref(rows), ctypes.byref(size)) == 0
    np.testing.assert_allclose(np.ctypeslib.as_array(rows, (3, size.value)), printed(skerry, minilm, *TEXTS), atol=2e-3)
    library.skerry_free(rows)
    scores = (ctypes.c_float * 3)()
    assert library.skerry_rerank(ranker, QUERY.encode(), texts, count, 0, scores) == 0
    np.testing.assert_allclose(scores, printed(skerry, reranker, "--query", QUERY, *TEXTS), atol=0.03)
    assert library.skerry_rerank(embedder, QUERY.encode(), texts, count, 0, scores) != 0
    library.skerry_model_free(embedder)
    library.skerry_model_free(ranker)
