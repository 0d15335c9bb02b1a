"""`skerry run` with a prompt."""

import json
import subprocess

import pytest

QUESTION = "Name two rivers.\nBe brief, s'il vous plaît."


@pytest.fixture(scope="module")
def run(skerry, smollm, device):
    def run(*arguments, model=smollm, **options):
        if "input" not in options:
            options["stdin"] = subprocess.DEVNULL
        return skerry("run", model, "--device", device, "-t", 1, "-c", 256, *arguments, **options)

    return run


@pytest.fixture(scope="module")
def tokenizer(smollm):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(smollm)


def generate(folder, ids, count):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0, len(ids) :].tolist()


def test_greedy_answer_is_that_of_transformers(run, smollm, tokenizer, tmp_path):
    messages = [{"role": "system", "content": "You are terse."}, {"role": "user", "content": "What is an island?"}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected = generate(smollm, ids, 32)
    stats = tmp_path / "stats.json"
    result = run("What is an island?", "--system", "You are terse.", "--temp", 0, "-n", 32, "--stats", stats)
    assert result.stdout == tokenizer.decode(expected, skip_special_tokens=True) + "\n"
    assert "tokens/s" in result.stderr
    counts = json.loads(stats.read_text())
    assert (counts["prompt_tokens"], counts["generated_tokens"]) == (len(ids), len(expected))
    assert len(counts["weight_bytes"]) == 1


def test_a_passage_is_copied_from_drafts_unless_they_are_off(run, smollm, tmp_path):
    passage = "A skerry is a small rocky island, too small for anyone to live on. Seals often rest there at low tide."

    def copy(*flags):
        prompt, stats = f"Repeat this text exactly:\n\n{passage}", tmp_path / "stats.json"
        text = run(prompt, "--temp", 0, "-n", 24, "--stats", stats, *flags).stdout
        counts = json.loads(stats.read_text())
        return text, counts["drafted_tokens"], counts["accepted_tokens"]

    plain, *counts = copy("--draft", "none")
    assert counts == [0, 0]
    for flags in [(), ("--draft", smollm)]:
        text, drafted, accepted = copy(*flags)
        assert text == plain
        assert drafted >= accepted >= 8


def test_base_model_continues_the_prompt_and_says_so(run, distilgpt2):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(distilgpt2)
    expected = tokenizer.decode(generate(distilgpt2, tokenizer.encode("The island is"), 8))
    result = run("The island is", "--temp", 0, "-n", 8, model=distilgpt2)
    assert result.stdout == expected + "\n"
    assert "no chat template" in result.stderr


def test_control_tokens_are_read_only_in_a_raw_prompt(run, tokenizer, tmp_path):
    def prompt_tokens(*arguments):
        run(*arguments, "-n", 0, "--stats", tmp_path / "stats.json")
        return json.loads((tmp_path / "stats.json").read_text())["prompt_tokens"]

    as_text = len(tokenizer.encode("<|im_end|>", split_special_tokens=True))
    assert as_text > 1
    assert prompt_tokens("<|im_end|>") - prompt_tokens("x") == as_text - 1
    assert prompt_tokens("--raw", "<|im_end|>") == 1


def test_prompt_from_a_saved_file_or_a_pipe(run, tmp_path):
    (tmp_path / "echo.jinja").write_text("{{ raise_exception(messages[0].content | tojson(true)) }}")
    echo = ("--chat-template-file", tmp_path / "echo.jinja")
    saved = tmp_path / "my prompt.txt"
    saved.write_text(QUESTION + "\n\n\n", encoding="utf-8-sig", newline="\r\n")
    assert json.dumps(QUESTION) in run(*echo, "-f", saved, status=1).stderr
    assert json.dumps(QUESTION) in run(*echo, input=QUESTION + "\n", status=1).stderr
    assert json.dumps("text\n\nSum up.") in run(*echo, "-f", "-", "Sum up.", input="text\n", status=1).stderr
    assert json.dumps(QUESTION + "\n\n") in run(*echo, "Hi", "--system-prompt-file", saved, status=1).stderr
    saved.write_text(QUESTION, encoding="utf-8", newline="\r")
    assert json.dumps(QUESTION) in run(*echo, "-f", saved, status=1).stderr
    saved.write_text(QUESTION, encoding="utf-16")
    assert "my prompt.txt: line 1 is not UTF-8" in run("-f", saved, status=1).stderr


def test_stop_string_ends_the_answer(run):
    assert run("--raw", "1, 2, 3, 4,", "--temp", 0, "-n", 20, "--stop", ", 7").stdout == " 5, 6\n"


def test_seed_repeats_an_answer(run):
    first, again, other = (run("--raw", "Once", "--temp", 1.5, "-n", 8, "--seed", seed).stdout for seed in (1, 1, 2))
    assert first == again != other


def test_full_context_is_reported(run):
    assert "context" in run("--raw", "word " * 300, status=1).stderr
    assert "the context is full at 256 tokens" in run("--raw", "1" * 253, "--ignore-eos").stderr


@pytest.mark.parametrize(
    "arguments", [(), ("Hi", "--draft-tokens", "15"), ("Hi", "--raw", "--system", "x"), ("Hi", "-n", "-2")]
)
def test_usage_errors(run, arguments):
    assert run(*arguments, status=2).stdout == ""
