from pathlib import Path

import pytest

MARKERS = ["<think>", "</think>", "<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|return|>"]


def write_model(path, architecture, context=131072, mtp=False):
    """So small that a step is mostly the server's own work. Each byte of a prompt is one token."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "scripts")
        import synth_gguf as synth

        keys = synth.vocabulary(512)
        keys["tokenizer.ggml.tokens"][-len(MARKERS) :] = MARKERS
        keys["tokenizer.ggml.token_type"][-len(MARKERS) :] = [4, 4, 3, 3, 3, 3, 3]
        patch.setattr(synth, "vocabulary", lambda size: keys)
        patch.setattr(synth, "POOL_WEIGHTS", 1 << 18)
        if architecture == "llama":
            synth.dense(model := synth.Model(architecture, "f16", 2, 64, 512), 1, 1, 64, 128, tied=False)
        else:
            synth.qwen35(model := synth.Model(architecture, "f16", 4, 64, 512, mtp), 1, 1, 16, 128, tied=False)
        model.keys["context_length"] = context
        synth.write(str(path), "tiny", model)
        synth.pool.cache_clear()
    return path
