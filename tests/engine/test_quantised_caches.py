"""What a quantised cache costs a real model, against what it costs in llama.cpp."""

from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

TOKENS = 192


def test_it_costs_no_more_than_in_llama_cpp(skerry, smollm, logits, peer_logits, tmp_path):
    model, text = tmp_path / "model.gguf", (Path(__file__).parents[2] / "LICENSE").read_text()
    skerry("convert", smollm, "-o", model, "--type", "f16")
    ids = Tokenizer.from_file(str(smollm / "tokenizer.json")).encode(text).ids[:TOKENS]
    exact = torch.tensor(logits(model, ids)).log_softmax(1)

    def log_divergences(rows):
        """Logarithms, so that no few tokens decide their mean. The first token has nothing to choose between."""
        return (exact.exp() * (exact - torch.tensor(rows).log_softmax(1))).sum(1)[1:].clamp(min=1e-6).log().numpy()

    for keys, values in [("q4_0", "q4_0"), ("q8_0", "q4_0"), ("q8_0", "q8_0")]:
        ours = log_divergences(logits(model, ids, flags=["-ctk", keys, "-ctv", values]))
        excess = ours - log_divergences(peer_logits(model, ids, cache=(keys, values)))
        assert excess.mean() < 3 * excess.std() / np.sqrt(len(excess)), (keys, values)
