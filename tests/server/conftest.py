import itertools
from pathlib import Path

import pytest
from serving import Server

MARKERS = ["<think>", "</think>", "<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|return|>"]


def write_model(path, architecture):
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
            synth.qwen35(model := synth.Model(architecture, "f16", 4, 64, 512), 1, 1, 16, 128, tied=False)
        synth.write(str(path), "tiny", model)
        synth.pool.cache_clear()
    return path


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("with a space") / "tiny.gguf", "llama")


@pytest.fixture(scope="session")
def recurrent(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("recurrent") / "recurrent.gguf", "qwen35")


@pytest.fixture(scope="session")
def start(program, device, tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("logs"), itertools.count()

    def run(*arguments, device=device, command=(program, "serve"), **options):
        arguments = [*command, *arguments, "--port", 0, "--device", device, "-t", 1]
        return Server(arguments, folder / f"{next(numbers)}.log", **options)

    return run


@pytest.fixture
def serve(start):
    """Starts servers that last for one test."""
    servers = []

    def run(*arguments, **options):
        servers.append(start(*arguments, **options))
        return servers[-1]

    yield run
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def small(start, tiny):
    server = start(tiny, "-c", 1024).ready()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def real(start, smollm):
    server = start(smollm, "-c", 2048, "--alias", "smol", "--temp", 0, "--api-key", "secret").ready()
    yield server
    server.stop()
