"""Real encoders behind one server, against transformers."""

import shutil

import numpy as np
import ollama
import openai
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

TEXTS = ["A skerry is a small rocky island.", "Bread needs flour and water.", "Reefs lie off the coast."]
NAMES = {"embed": "sentence-transformers/all-MiniLM-L6-v2", "rank": "cross-encoder/ms-marco-MiniLM-L6-v2"}


@pytest.fixture(scope="module")
def folders():
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return {name: snapshot_download(repository, allow_patterns=patterns) for name, repository in NAMES.items()}


@pytest.fixture(scope="module")
def encoders(start, folders):
    server = start(*folders.values(), "-a", "embed", "-a", "rank")
    yield server
    server.stop()


def test_an_encoder_that_names_no_pooling_is_listed_as_one(serve, folders, tmp_path):
    shutil.copytree(folders["embed"], tmp_path / "plain", ignore=shutil.ignore_patterns("modules.json"))
    assert serve(tmp_path / "plain").ready().ok("/info")["models"][0]["capabilities"] == ["embedding"]


def test_embeddings(encoders, folders):
    tokenizer, model = (
        kind.from_pretrained(folders["embed"]) for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    inputs = [tokenizer(text, return_tensors="pt") for text in TEXTS]
    means = np.stack([model(**each).last_hidden_state[0].mean(0).detach() for each in inputs])

    def unit(rows):
        return pytest.approx(rows / np.linalg.norm(rows, axis=1, keepdims=True), abs=2e-3)

    client = openai.OpenAI(base_url=encoders.url + "/v1", api_key="none").embeddings
    tokens = [each.input_ids[0].tolist() for each in inputs]
    for options in {"input": TEXTS}, {"input": tokens, "encoding_format": "float"}, {"input": TEXTS, "dimensions": 100}:
        answer = client.create(model="embed", **options)
        assert np.array([each.embedding for each in answer.data]) == unit(means[:, : options.get("dimensions")])
        assert answer.usage.prompt_tokens == sum(map(len, tokens))

    client = ollama.Client(encoders.url)
    assert np.array(client.embed("embed", TEXTS).embeddings) == unit(means)
    assert client.embeddings("embed", TEXTS[0]).embedding == pytest.approx(means[0], abs=2e-2)
    assert client.show("embed").capabilities == ["embedding"]
    with pytest.raises(ollama.ResponseError, match="602 tokens > "):
        client.embed("embed", "rock " * 600)
    assert client.embed("embed", "rock " * 600, truncate=True).prompt_eval_count <= 512
    assert "writes none" in encoders.ask("/completion", {"prompt": "x", "model": "embed"})[1]["error"]["message"]


def test_reranking(encoders, folders):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders["rank"])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folders["rank"])
    query = "What is a skerry?"
    with torch.no_grad():
        logits, order = model(**tokenizer([query] * 3, TEXTS, padding=True, return_tensors="pt")).logits[:, 0].topk(2)
    results = encoders.ok("/v1/rerank", {"model": "rank", "query": query, "documents": TEXTS, "top_n": 2})["results"]
    assert [each["index"] for each in results] == order.tolist()
    assert [each["relevance_score"] for each in results] == pytest.approx(logits.sigmoid().tolist(), rel=2e-2)
