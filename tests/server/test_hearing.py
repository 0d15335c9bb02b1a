"""Audio in a chat, against the publisher's code for a small Gemma 4 with random weights."""

import base64
from pathlib import Path

import openai
import pytest
import torch


def part(data):
    return {"type": "input_audio", "input_audio": {"data": base64.encodebytes(data).decode(), "format": "wav"}}


def test_a_sound_between_two_texts(serve, skerry, small, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "engine")
    import test_audio as audio

    model = audio.random_listener(2)
    folder = audio.save(model, tmp_path / "listener", audio.MARKERS, audio.TEMPLATE)
    skerry("convert", folder, "-o", tmp_path / "model.gguf", "--type", "f32")
    (tmp_path / "mmproj-model.gguf").rename(tmp_path / "ears.gguf")
    server = serve(tmp_path / "model.gguf", "--mmproj", tmp_path / "ears.gguf", "--lazy")
    sound = audio.write_sound(tmp_path / "sound.wav", 9000)

    alone = serve(tmp_path / "model.gguf", "--lazy")
    without, planned = (each.ok("/load", {"operation": "fit"})["devices"][0] for each in (alone, server))
    assert planned["weight_bytes"] - without["weight_bytes"] > 0.9 * (tmp_path / "ears.gguf").stat().st_size

    def ask(server, data):
        content = [{"type": "text", "text": "a"}, part(data), {"type": "text", "text": "b"}]
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
        options = {"max_tokens": 1, "logprobs": True, "top_logprobs": 5, "extra_body": {"ignore_eos": True}}
        return client.chat.completions.create(model="m", messages=[{"role": "user", "content": content}], **options)

    answer = ask(server, (tmp_path / "sound.wav").read_bytes())
    first, last = server.ok("/tokenize", {"content": "ab"})["tokens"]
    rows = [audio.PLACEHOLDER] * len(audio.rows_of(model, sound))
    ids = torch.tensor([[audio.BOS, first, audio.OPENER, *rows, audio.CLOSER, last]])
    with torch.no_grad():
        expected = model(input_ids=ids, **audio.features_of(sound)).logits[0, -1].log_softmax(-1).topk(5).values
    assert answer.usage.prompt_tokens == ids.shape[1]
    tops = answer.choices[0].logprobs.content[0].top_logprobs
    assert [each.logprob for each in tops] == pytest.approx(expected.tolist(), abs=0.03)
    assert server.ok("/props")["modalities"]["audio"]

    with pytest.raises(openai.BadRequestError, match="cannot be read"):
        ask(server, b"not a sound")
    with pytest.raises(openai.BadRequestError, match="no audio encoder"):
        ask(small, b"")
