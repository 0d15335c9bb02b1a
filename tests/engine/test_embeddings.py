"""Embeddings and scores against the publishers' code."""

import json

import numpy as np
import pytest
import torch
import transformers
from random_families import VOCABULARY, random_model, randomise, save

TEXTS = [
    "A skerry is a small rocky island, usually too small for people to live on.",
    "Hi",
    "Ærøskøbing's café sells crème brûlée, and 寿司!",
    " ".join(f"The tide came in {i} times." for i in range(25)),  # past two pages of the cache
    "Bread needs flour, water, salt and time.",
]
QUERY = "What is a skerry?"


@pytest.fixture
def embed(skerry, device):
    def run(model, *arguments, **options):
        lines = skerry("embed", model, "--device", device, *arguments, **options).stdout.splitlines()
        return np.array([json.loads(line) for line in lines])

    return run


def hidden_states(model, tokenizer, text, **options):
    with torch.no_grad():
        return model(**tokenizer(text, return_tensors="pt", **options)).last_hidden_state[0].numpy()


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def oracle(minilm):
    return transformers.AutoModel.from_pretrained(minilm), transformers.AutoTokenizer.from_pretrained(minilm)


def test_real_embeddings(minilm, oracle, embed, skerry, peer_logits, relative_error, tmp_path):
    states = [hidden_states(*oracle, text) for text in TEXTS]
    expected = unit(np.array([rows.mean(0) for rows in states]))
    error = relative_error(embed(minilm, *TEXTS), expected)
    print(f"error {error:.5f}")
    assert error < 5e-3
    first = np.array([rows[0] for rows in states])
    assert relative_error(embed(minilm, "--pooling", "cls", "--no-normalize", *TEXTS), first) < 5e-3

    converted = tmp_path / "model.gguf"
    skerry("convert", minilm, "-o", converted, "--type", "f16")
    (tmp_path / "saved on windows.txt").write_text("\n".join(TEXTS * 8) + "\n", "utf-8-sig", newline="\r\n")
    many = embed(converted, "-f", tmp_path / "saved on windows.txt")  # several batches
    assert relative_error(many, np.tile(expected, (8, 1))) < 5e-3
    assert relative_error(peer_logits(converted, oracle[1](TEXTS[0]).input_ids), states[0]) < 1e-2


def test_a_long_text_is_refused_or_cut(minilm, oracle, embed, skerry, relative_error):
    assert "text 2 has 177 tokens" in skerry("embed", minilm, "-c", 32, "Hi", TEXTS[3], status=1).stderr
    expected = hidden_states(*oracle, TEXTS[3], truncation=True, max_length=32).mean(0, keepdims=True)
    assert relative_error(embed(minilm, "-c", 32, "--truncate", TEXTS[3]), unit(expected)) < 5e-3


def test_a_folder_is_cut_into_passages(minilm, reranker, oracle, skerry, device, relative_error, tmp_path):
    folder = tmp_path / "mes notes 日本"
    documents = {"a.md": "\n\n".join(TEXTS), "empty": "", "sub/寿司.txt": "寿司" * 70}
    for name, text in (documents | {".git/config": "hidden", "image.png": "\0"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    result = skerry("embed", minilm, "--documents", folder, "-c", 48, "--device", device)
    passages = [json.loads(line) for line in result.stdout.splitlines()]
    assert "left out" in result.stderr and "image.png" in result.stderr
    assert {each["path"] for each in passages} == {str(folder / name) for name, text in documents.items() if text}
    for name, text in documents.items():
        own = [each for each in passages if each["path"] == str(folder / name)]
        assert "".join("".join(each["text"].split()) for each in own) == "".join(text.split())
        assert all(each["text"].split("\n")[0] in text.split("\n")[each["line"] - 1] for each in own)
    assert all(each["text"][-1] in ".!i" for each in passages if each["path"].endswith(".md"))
    expected = unit(np.array([hidden_states(*oracle, each["text"]).mean(0) for each in passages]))
    assert relative_error(np.array([each["embedding"] for each in passages]), expected) < 5e-3

    lines = skerry("embed", reranker, "--documents", folder, "-c", 48, "--query", QUERY).stdout.splitlines()
    assert max(map(json.loads, lines), key=lambda each: each["score"])["text"].startswith(TEXTS[0])


@pytest.mark.parametrize("context", [512, 24])
def test_real_scores(context, reranker, embed, skerry, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(reranker)
    options = dict(padding=True, truncation=True, max_length=context, return_tensors="pt")
    with torch.no_grad():
        pairs = transformers.AutoTokenizer.from_pretrained(reranker)([QUERY] * len(TEXTS), TEXTS, **options)
        expected = model(**pairs).logits[:, 0].numpy()
    assert expected.argmax() == 0
    skerry("convert", reranker, "-o", tmp_path / "model.gguf", "--type", "f16")
    for source in (reranker, tmp_path / "model.gguf"):
        scores = embed(source, "--query", QUERY, "-c", context, "--truncate", *TEXTS)
        print(f"largest difference {np.abs(scores - expected).max():.4f}")
        np.testing.assert_allclose(scores, expected, atol=0.03)


def test_each_kind_of_model_refuses_the_others_work(minilm, reranker, skerry):
    assert "is an encoder" in skerry("run", minilm, "Hi", status=1).stderr
    assert "is not a reranker" in skerry("embed", minilm, "--query", "Hi", "Hi", status=1).stderr
    assert "gives no embeddings" in skerry("embed", reranker, "Hi", status=1).stderr


def test_a_random_encoder_in_a_ragged_batch(logits, relative_error, tmp_path):
    sizes = dict(hidden_size=128, intermediate_size=192, num_hidden_layers=2, num_attention_heads=4)
    model = randomise(transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY, **sizes)))
    model.save_pretrained(tmp_path / "model")
    lengths = [100, 1, 67, 5]
    texts = [torch.randint(VOCABULARY, (1, length)) for length in lengths]
    with torch.no_grad():
        expected = np.concatenate([model(ids).last_hidden_state[0] for ids in texts])
    ids = torch.cat(texts, 1)[0].tolist()
    assert relative_error(logits(tmp_path / "model", ids, device="reference", lengths=lengths), expected) < 4e-3
    for batch in [1, 256]:  # a text is never cut, however small the batch
        assert relative_error(logits(tmp_path / "model", ids, batch, lengths=lengths), expected) < 2e-2


def test_a_decoder_pools_its_hidden_states(embed, skerry, relative_error, tmp_path):
    model = random_model("gemma4-e2b")
    folder = save(model, tmp_path / "model")
    states = []
    for text in TEXTS[:3]:
        ids = json.loads(skerry("tokenize", folder, "--add-special", "--prompt", text).stdout)
        with torch.no_grad():
            states.append(model.model(torch.tensor([ids])).last_hidden_state[0].numpy())
    assert relative_error(embed(folder, *TEXTS[:3]), unit(np.array([rows[-1] for rows in states]))) < 2e-2

    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    (folder / "modules.json").write_text('[{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]')
    means = np.array([rows.mean(0) for rows in states])
    assert relative_error(embed(folder, "--no-normalize", "-b", 16, *TEXTS[:3]), means) < 2e-2
