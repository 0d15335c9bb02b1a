"""`skerry tokenize` against the `tokenizers` and `sentencepiece` packages, on seeded random text."""

import io
import json
import random
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import sentencepiece
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

ALPHABETS = [
    *["etaoinshr"] * 4,
    "ETAOINetaoin",
    "0123456789",
    "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
    "éèüßñçøİıſǅÅ\u212b\u2126ﬁ",
    "aeo\u0301\u0308\u0323\u0327",
    "приветМИР",
    "αβγσςΣΆ",
    "中文字漢語，。！\uf900\U00020000",
    "ひらがなカタカナー\u3099",
    "한국어\u1112\u1161\u11ab",
    "مرحبا٠١٢،\u064e",
    "नमस्ते१२।",
    "สวัสดี",
    "🦙😀👩\u200d\ufe0f€©▁",
    "²½Ⅷ①",
    "\0\x04\x1c\x7f\xad\u180e\u200b\ufffd\ue000",
    " \t\n\r\x0b\x0c\x85\xa0\u2003\u2028\u3000",
]
GLUE = [*[" "] * 8, *[""] * 4, "  ", "    ", "\t", "\n", "\n\n", "\r\n", " \n ", "'s", "'LL", "'ve ", "'ſ", ". ", "/\n"]


def random_texts(seed, count, extras=()):
    rng = random.Random(seed)

    def fragment():
        if extras and rng.random() < 0.15:
            extra = rng.choice(extras)
            return rng.choice([extra, extra, extra, extra[:-1], extra.upper()])
        return "".join(rng.choices(rng.choice(ALPHABETS), k=rng.randrange(7))) + rng.choice(GLUE)

    return ["".join(fragment() for _ in range(rng.randrange(40))) for _ in range(count)]


CORPUS = random_texts(0, 1500)


@pytest.fixture
def tokenize(skerry, tmp_path):
    def run(model, texts, *flags):
        arguments = []
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.txt").write_bytes(text.encode())
            arguments += ["--file", tmp_path / f"{index}.txt"]
        return [json.loads(line) for line in skerry("tokenize", model, *arguments, *flags).stdout.splitlines()]

    return run


@pytest.fixture
def compare(tokenize, tmp_path):
    def run(oracle, folder=None):
        if folder is None:
            folder = tmp_path
            oracle.save(str(folder / "tokenizer.json"))
        texts = random_texts(1, 300, [token.content for token in oracle.get_added_tokens_decoder().values()])
        for text, ids in zip(texts, tokenize(folder, texts), strict=True):
            assert ids == oracle.encode(text, add_special_tokens=False).ids, ascii(text)
        assert tokenize(folder, ["a b"], "--add-special") == [oracle.encode("a b").ids]

    return run


def hub_tokenizer(name):
    return Path(snapshot_download(name, allow_patterns=["tokenizer*.json", "*config.json", "special_tokens_map.json"]))


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-cased",
    ],
)
def test_real_tokenizers(name, compare):
    folder = hub_tokenizer(name)
    compare(Tokenizer.from_file(str(folder / "tokenizer.json")), folder)


def add_tokens(tokenizer):
    tokenizer.add_special_tokens(["<s>", "<|end|>", AddedToken("<|right|>", rstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["<think>", "<think>>", "k>"]])
    tokenizer.add_tokens([AddedToken("<left>", lstrip=True, normalized=False), AddedToken("Solo", single_word=True)])
    tokenizer.add_tokens(["Cafe\u0301"])


def test_wordpiece_with_added_tokens(compare):
    oracle = Tokenizer.from_file(str(hub_tokenizer("google-bert/bert-base-uncased") / "tokenizer.json"))
    add_tokens(oracle)
    compare(oracle)


def split(*patterns):
    return [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]


BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
DIGITS = pre_tokenizers.Digits(individual_digits=True)
SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = SUFFIX + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = SUFFIX + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
CASED_TAIL = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
TEKKEN = f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|" + r"\p{N}" + CASED_TAIL
GPT4O = f"{LEAD}{UPPER}*{LOWER}+{SUFFIX}?|{LEAD}{UPPER}+{LOWER}*{SUFFIX}?|" + r"\p{N}{1,3}" + CASED_TAIL
DEEPSEEK3 = (
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
)
BAILING = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"

# name: the steps, NFC, ignore_merges
BYTE_LEVEL = {
    "olmo": ([GPT2], True, False),
    "starcoder": ([DIGITS, GPT2], False, False),
    "llama3": ([*split(LLAMA3), BYTES], False, True),
    "dbrx": ([pre_tokenizers.Split(Regex(LLAMA3), "removed", invert=True), BYTES], False, False),
    "qwen2": ([*split(QWEN2), BYTES], True, False),
    "qwen35": ([*split(QWEN35), BYTES], True, False),
    "tekken": ([*split(TEKKEN), BYTES], False, True),
    "gpt-4o": ([*split(GPT4O), BYTES], False, True),
    "bailingmoe": ([*split(BAILING), BYTES], True, False),
    "deepseek-coder": (
        [*split("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥\u0800-一가-\ud7ff]+"), DIGITS, BYTES],
        False,
        False,
    ),
    "deepseek-v3": ([*split(r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+", DEEPSEEK3), BYTES], False, False),
    "falcon": (
        [pre_tokenizers.Punctuation("contiguous"), GPT2, pre_tokenizers.Digits(), *split("[0-9][0-9][0-9]")],
        False,
        False,
    ),
}


@pytest.fixture(scope="module")
def unsplit_bpe():
    """Trained on whole texts, so that its merges cross every boundary and a wrong cut shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = BYTES
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=4000, initial_alphabet=alphabet, show_progress=False)
    )
    return tokenizer.to_str()


@pytest.mark.parametrize("name", BYTE_LEVEL)
def test_pre_tokenizers(name, unsplit_bpe, compare):
    steps, nfc, ignore_merges = BYTE_LEVEL[name]
    description = json.loads(unsplit_bpe)
    del description["model"]["merges"][::20]  # leaves tokens that only ignore_merges can reach
    description["model"]["ignore_merges"] = ignore_merges
    oracle = Tokenizer.from_str(json.dumps(description))
    oracle.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if nfc:
        oracle.normalizer = normalizers.NFC()
    add_tokens(oracle)
    compare(oracle)


def train_sentencepiece(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=2000,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(
    "options",
    [
        {"byte_fallback": True},
        {"byte_fallback": True, "add_dummy_prefix": False, "split_by_whitespace": False},
        {"byte_fallback": False},
    ],
    ids=["llama", "across-spaces", "no-bytes"],
)
def test_sentencepiece_scores(options, tokenize, tmp_path):
    oracle = train_sentencepiece(**options)
    ids = range(oracle.vocab_size())
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([oracle.id_to_piece(i) for i in ids])
    writer.add_token_scores([oracle.get_score(i) for i in ids])
    writer.add_token_types([2 if i == 0 else 3 if i < 3 else 6 if oracle.is_byte(i) else 1 for i in ids])
    writer.add_add_space_prefix(options.get("add_dummy_prefix", True))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    texts = random_texts(1, 300, ["<s>", "<0x41>"])
    assert tokenize(tmp_path / "vocabulary.gguf", texts, "--no-parse-special") == oracle.encode(texts)


@pytest.fixture(scope="module")
def sentencepiece_bpe():
    """A vocabulary, and as merges every way to make each token from two others, as `transformers` converts them."""
    trained = train_sentencepiece(byte_fallback=True)
    vocabulary = {trained.id_to_piece(i): i for i in range(trained.vocab_size())}
    halves = [(piece[:cut], piece[cut:]) for piece in vocabulary for cut in range(1, len(piece))]
    return vocabulary, [pair for pair in halves if all(half in vocabulary for half in pair)]


@pytest.mark.parametrize("dialect", ["legacy", "gemma", "first", "always", "never"])
def test_sentencepiece_dialects(dialect, sentencepiece_bpe, compare):
    oracle = Tokenizer(models.BPE(*sentencepiece_bpe, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if dialect == "legacy":
        oracle.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    elif dialect == "gemma":
        oracle.normalizer = normalizers.Replace(" ", "▁")
        oracle.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        oracle.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=dialect, split=False)
    oracle.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    add_tokens(oracle)
    compare(oracle)


def write_model(folder, vocabulary_size):
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": vocabulary_size}
    config |= {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "num_hidden_layers": 1}
    config |= {"max_position_embeddings": 32, "rms_norm_eps": 1e-5, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {"embed_tokens": (vocabulary_size, 32), "norm": 32}
    shapes |= {f"layers.0.{name}_layernorm": 32 for name in ["input", "post_attention"]}
    shapes |= {f"layers.0.self_attn.{name}_proj": (32, 32) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (32, 32) for name in ["gate", "up", "down"]}
    tensors = {f"model.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("family", ["llama3", "sentencepiece"])
def test_converted_files_tokenize_alike_in_llama_cpp(
    family, unsplit_bpe, sentencepiece_bpe, skerry, tokenize, tmp_path
):
    if family == "llama3":
        oracle = Tokenizer.from_str(unsplit_bpe)
        oracle.pre_tokenizer = pre_tokenizers.Sequence(BYTE_LEVEL[family][0])
    else:
        oracle = Tokenizer(models.BPE(*sentencepiece_bpe, unk_token="<unk>", byte_fallback=True))
        oracle.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    oracle.add_special_tokens(["<|im_end|>"])
    oracle.save(str(tmp_path / "tokenizer.json"))
    write_model(tmp_path, oracle.get_vocab_size() + 9)
    skerry("convert", tmp_path, "-o", tmp_path / "model.gguf", "--type", "f16")

    text = "<|im_end|>".join(random_texts(2, 20)).replace("'ſ", "")  # llama.cpp does not fold ſ to s
    expected = oracle.encode(text).ids
    assert tokenize(tmp_path / "model.gguf", [text]) == [expected]
    peer = [Path(sys.prefix, "bin", "llama-tokenize"), "-m", tmp_path / "model.gguf", "-f", tmp_path / "0.txt"]
    result = subprocess.run([*peer, "--ids", "--no-bos", "--no-escape"], capture_output=True, check=True)
    assert json.loads(result.stdout) == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t["model"].update(type="Unigram"), "Unigram"),
        (lambda t: t.update(normalizer={"type": "NFKC"}), "NFKC"),
        (lambda t: t["pre_tokenizer"].update(use_regex=False), "pre-tokenizer"),
        (lambda t: t["pre_tokenizer"].update(add_prefix_space=True), "pre-tokenizer"),
        (lambda t: t["model"]["vocab"].update(far=2**40), '"far" has id'),
        (lambda t: t["model"]["vocab"].update(twin=5), "both have id 5"),
        (lambda t: t["model"].update(vocab=[]), "wrong kind"),
        (lambda t: t["model"]["merges"].append(["a"]), "wrong kind"),
        (lambda t: t["model"]["merges"].append(["a", "missing"]), '"missing"'),
    ],
)
def test_faults_are_refused_by_name(change, words, unsplit_bpe, skerry, tmp_path):
    description = json.loads(unsplit_bpe)
    description["pre_tokenizer"]["use_regex"] = True
    change(description)
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    message = skerry("tokenize", tmp_path, "-p", "a", status=1).stderr
    assert str(tmp_path) in message and words in message


def test_a_byte_order_mark_is_not_text(tokenize):
    assert tokenize(hub_tokenizer("openai-community/gpt2"), ["\ufeffHello world"]) == [[15496, 995]]


def test_an_endless_text_is_refused(skerry):
    tokenizer = hub_tokenizer("openai-community/gpt2")
    assert "limit of 512 MiB" in skerry("tokenize", tokenizer, "-f", "/dev/zero", status=1).stderr
