"""Each limit that docs/server.md states is a refusal, and needs little memory."""

import json
import re
import resource
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from serving import USER, until

CHAT = "/v1/chat/completions"
BODY = 64 * 2**20
MANY = 2_000_000  # JSON values, just within their limit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it caps another process's memory")


@pytest.fixture(scope="module")
def capped(start, tiny):
    server = start(tiny, "-c", 1024, device="cpu").ready()
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2**30, 2**30))
    yield server
    assert server.chat()
    server.stop()


def chat(**members):
    return {"messages": USER} | members


def filling(text):
    return text * ((BODY - 1000) // len(text))


CASES = {
    "a body": (CHAT, lambda: b" " * (BODY + 1), 413, "64 MiB"),
    "a body in chunks": (CHAT, lambda: iter([b" " * 2**20] * 65), 413, "64 MiB"),
    "levels": (CHAT, lambda: b"[" * BODY, 400, "128 levels"),
    "values": (CHAT, lambda: b"[" + filling(b"0,"), 400, "2097152 values"),
    "members": (CHAT, lambda: b"{" + filling(b'"":0,'), 400, "2097152 values"),
    "answers": (CHAT, lambda: chat(n=257), 400, "from 1 to 256"),
    "prompts": ("/completion", lambda: {"prompt": ["x"] * MANY}, 400, "limit of 256"),
    "texts to embed": ("/v1/embeddings", lambda: {"input": ["x"] * MANY}, 400, "limit of 2048"),
    "texts for Ollama": ("/api/embed", lambda: {"input": ["x"] * MANY}, 400, "limit of 2048"),
    "texts to rank": ("/v1/rerank", lambda: {"query": "x", "documents": ["x"] * MANY}, 400, "limit of 2048"),
    "stop strings": (CHAT, lambda: chat(stop=["x"] * MANY), 400, "256 strings"),
    "a stop string": (CHAT, lambda: chat(stop=filling("x")), 400, "4096 bytes"),
    "alternatives": (CHAT, lambda: chat(top_logprobs=129), 400, "from 0 to 128"),
    "a prompt of one word": ("/completion", lambda: {"prompt": filling("x")}, 400, "> 1024"),
    "a prompt of texts": ("/completion", lambda: {"prompt": [1, *["rock " * 200_000] * 60]}, 400, "> 1024"),
    "a prompt of tokens": ("/completion", lambda: {"prompt": [1] * MANY}, 400, "2000000 tokens > 1024"),
    "a message": (CHAT, lambda: chat(messages=[{"role": "user", "content": filling("x")}]), 400, "> 1024"),
    "messages": (CHAT, lambda: chat(messages=USER * (MANY // 3)), 400, "limit"),
    "tools": (CHAT, lambda: chat(tools=[{"name": f"f{i}"} for i in range(MANY // 2)]), 400, "limit"),
    "a text to embed": ("/v1/embeddings", lambda: {"input": filling("x")}, 400, "> 1024"),
    "tokens to give": ("/tokenize", lambda: {"content": filling("x")}, 400, "limit of"),
    "pieces to give": ("/tokenize", lambda: {"content": "x" * MANY, "with_pieces": True}, 400, "limit of"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_request_past_a_limit(capped, case):
    path, body, status, message = CASES[case]
    response = capped.fetch(path, body())
    assert response.status == status and message in json.dumps(json.loads(response.text)["error"]), response.text[:200]


def test_a_long_text_to_truncate(capped):
    long, short = (
        capped.ok("/v1/embeddings", {"input": text, "truncate": True}) for text in (filling("ab"), "ab" * 512)
    )
    assert long["data"][0]["embedding"] == pytest.approx(short["data"][0]["embedding"], abs=1e-3)


def peak_bytes(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


CROWDS = {
    "texts": (CHAT, lambda: chat(messages=[{"role": "user", "content": "x" * (BODY // 2)}]), 400),
    "long words": ("/completion", lambda: {"prompt": "x" * MANY}, 400),
    "values": ("/completion", lambda: {"prompt": [1] * MANY}, 400),
    "tokens to give": ("/tokenize", lambda: {"content": "x" * MANY}, 200),
}


@pytest.mark.parametrize("case", CROWDS)
def test_requests_together_keep_within_the_budget(serve, tiny, case):
    path, make, status_alone = CROWDS[case]
    body, budget = json.dumps(make()).encode(), 768
    server = serve(tiny, "-c", 1024, "--max-request-mib", budget, device="cpu").ready()
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2**31, 2**31))
    before = peak_bytes(server)
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(lambda _: server.fetch(path, body), range(32)))
    assert {response.status for response in responses} == {status_alone, 503}
    for response in responses:
        if response.status == 503:
            assert f"limit of {budget} MiB" in response.text and response.headers["Retry-After"] == "1"
    assert peak_bytes(server) - before < budget << 20
    until(lambda: server.fetch(path, body).status == status_alone)


def test_a_body_holds_its_share_until_its_client_goes(serve, tiny):
    server = serve(tiny, "-c", 64, "--max-request-mib", 16).ready()
    large = json.dumps(chat(max_tokens=1)).encode() + b" " * 2**21

    def holds():
        """A request that comes while the stalled body is being read may be the one that gets through."""
        with closing(server.send(CHAT, large, {"Content-Length": len(large) + 1})):
            return any(server.fetch(CHAT, large).status == 503 for _ in range(5)) and server.chat()

    until(holds)
    until(lambda: server.fetch(CHAT, large).status == 200)
    assert server.ok("/info")["limits"]["request_bytes"] == 16 << 20


def test_connections_past_the_limit_are_closed(serve, tiny):
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(2048, most)), most))
    server = serve(tiny, "-c", 64, "-np", 1, "--max-queue", 0).ready()
    connections = [socket.create_connection(("127.0.0.1", server.port), 60) for _ in range(1 + 1024 + 1)]
    assert connections[-1].recv(1) == b""
    connections[1000].sendall(b"GET /health HTTP/1.1\r\n\r\n")
    assert connections[1000].recv(12) == b"HTTP/1.1 200"
    for connection in connections:
        connection.close()

    def answers():
        try:
            return server.ok("/health")
        except ConnectionError:
            return False

    until(answers)
