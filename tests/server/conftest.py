import itertools

import pytest
from serving import Server
from tiny_models import write_model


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
