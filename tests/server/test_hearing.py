"""Audio in a chat, against the publisher's code for a small Gemma 4 with random weights."""

import base64
import re
import wave
from pathlib import Path

import openai
import pytest
import torch


def part(data):
    return {"type": "input_audio", "input_audio": {"data": base64.encodebytes(data).decode(), "format": "wav"}}


@pytest.fixture
def audio(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "engine")
    import test_audio

    return test_audio


def test_a_sound_between_two_texts(serve, skerry, small, audio, tmp_path):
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
    with wave.open(str(tmp_path / "long.wav"), "wb") as file:
        file.setparams((1, 1, 1000, 0, "NONE", ""))
        file.writeframes(bytes(601_000))
    with pytest.raises(openai.BadRequestError, match="600 seconds"):
        ask(server, (tmp_path / "long.wav").read_bytes())
    with pytest.raises(openai.BadRequestError, match="no audio encoder"):
        ask(small, b"")


def test_one_plan_covers_a_model_its_encoder_and_its_drafter(serve, skerry, audio, tmp_path):
    """The context takes all the room that there is, and so shrinks for each."""
    listener = audio.random_listener(2)
    listener.config.text_config.max_position_embeddings = 2**22
    folder = audio.save(listener, tmp_path / "listener", audio.MARKERS, audio.TEMPLATE)
    model, ears = tmp_path / "model.gguf", tmp_path / "ears.gguf"
    skerry("convert", folder, "-o", model, "--type", "f32")
    (tmp_path / "mmproj-model.gguf").rename(ears)
    room, reserve = 256 << 20, 1 << 30
    limits = ["--gpu-memory", (room + reserve) >> 20, "-ngl", "all", "-b", 16]

    contexts = []
    for more in [], ["--mmproj", ears], ["--mmproj", ears, "--draft", model]:
        server = serve(model, *limits, "-np", 1, *more, "--lazy", device="reference")
        plan = server.ok("/load", {"operation": "alloc"})
        assert 0.9 * room < plan["bytes"] <= room and server.ask("/health")[0] == 503
        contexts.append(plan["context"])
    assert contexts[0] > contexts[1] > contexts[2]
    assert server.ok("/completion", {"prompt": "a", "n_predict": 2}) and server.ok("/health")

    audio.write_sound(tmp_path / "sound.wav", 2000)
    fitted = [
        int(
            re.search(
                r"context.* (\d+) tokens",
                skerry("run", model, "a", "-n", 1, "--device", "reference", *limits, *more).stderr,
            )[1]
        )
        for more in ([], ["--mmproj", ears, "--audio", tmp_path / "sound.wav"])
    ]
    assert fitted[0] > fitted[1]
