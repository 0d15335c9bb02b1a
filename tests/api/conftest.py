"""Makes the package in the build folder importable, here and in child processes."""

import os
import sys
from pathlib import Path

import pytest

PACKAGES = str(Path(os.environ.get("SKERRY_BUILD", Path(__file__).parents[2] / "build")).resolve() / "python")
sys.path.insert(0, PACKAGES)

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="session")
def with_package():
    return os.environ | {"PYTHONPATH": PACKAGES}


@pytest.fixture(scope="session")
def oracle_tokenizer(smollm):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(smollm)


@pytest.fixture(scope="session")
def oracle(smollm, oracle_tokenizer):
    """What transformers answers to a question, and how it continues a text, taking the likeliest tokens."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)

    def greedy(text, count):
        inputs = oracle_tokenizer(text, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False)[0, inputs.input_ids.shape[1] :]
        return {"tokens": tokens.tolist(), "text": oracle_tokenizer.decode(tokens, skip_special_tokens=True)}

    messages = [{"role": "user", "content": QUESTION}]
    chat = oracle_tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    text = "One, two, three, four,"
    return {
        "chat": {"question": QUESTION, "messages": messages, "rendered": chat} | greedy(chat, 64),
        "text": {"prompt": text} | greedy(text, 16),
    }
