"""Windows that have pages of their own, beside global layers and in caches that layers share."""

import json

import numpy as np
import pytest
from random_families import clear_cut_sequences, random_model, save

TUNED = 2e-2  # see test_against_transformers.py


@pytest.mark.parametrize("name", ["gemma3", "gemma4-e2b"])
def test_pages_that_a_window_has_left_are_used_again(name, skerry, device, relative_error, tmp_path):
    model = random_model(name)
    ids, expected = clear_cut_sequences(model, 1, 250)
    # In a short context, windows would keep every position as the other layers do.
    options = [save(model, tmp_path / "model"), "--device", device, "-c", 16384, "-b", 40]
    assert json.loads(skerry("plan", *options, "--json").stdout)["snapshot_bytes"] > 0
    skerry("logits", *options, "--ids", ",".join(map(str, ids[0])), "-o", tmp_path / "logits.f32")
    assert relative_error(np.fromfile(tmp_path / "logits.f32", "<f4").reshape(250, -1), expected[0]) < TUNED
