"""Safety, loading, and what happens when clients or devices misbehave."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import USER, until

CHAT = "/v1/chat/completions"
ENDLESS = {"messages": USER, "ignore_eos": True, "stream": True}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "elsewhere.example"}, 403),
        ({"Host": "127.0.0.1.elsewhere.example:80"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "http://localhost.elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "LocalHost:1", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "[::1]:1", "Origin": "tauri://localhost"}, 200),
    ],
)
def test_foreign_hosts_and_origins(small, headers, status):
    response = small.fetch("/tokenize", {"content": "x"}, headers)
    assert response.status == status
    assert response.getheader("Access-Control-Allow-Origin") == (headers["Origin"] if status == 200 else None)


def test_hosts_origins_and_keys_can_be_given(serve, tiny, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone\r\n\r\ntwo\r\n")
    server = serve(
        tiny, "--allow-host", "llm", "--allow-origin", "https://app.example", "--api-key-file", tmp_path / "keys"
    )
    headers = {"Host": "llm:80", "Origin": "https://app.example"}
    preflight = server.fetch(CHAT, None, headers | {"Access-Control-Request-Headers": "authorization"}, "OPTIONS")
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Headers")) == (204, "authorization")
    keys = [{"Authorization": "Bearer one"}, {"X-Api-Key": "two"}, {"Authorization": "Bearer "}, {}]
    assert [server.fetch("/metrics", None, headers | key).status for key in keys] == [200, 200, 401, 401]
    assert server.ready().fetch("/health").status == 200


def test_it_refuses_to_start(skerry, tiny, small):
    assert "--api-key" in skerry("serve", tiny, "--host", "0.0.0.0", status=2).stderr
    assert "empty" in skerry("serve", tiny, "--api-key", "", status=2).stderr
    assert "--lora" in skerry("serve", tiny, "--lora", "x", status=2).stderr
    assert "--flash-attn: off" in skerry("serve", tiny, "-fa", "off", status=2).stderr
    assert "no such file" in skerry("serve", tiny.with_name("typo.gguf"), "--port", 0, status=1).stderr
    assert "the port is taken" in skerry("serve", tiny, "--port", small.port, status=1).stderr


def test_bad_bodies_and_routes(small):
    for body, status, message in [
        (b'{"messages": ', 400, "malformed"),
        (b'{"x": "\xff"}', 400, "malformed"),
        (b"[]", 400, "expected an object"),
    ]:
        answer = small.ask(CHAT, body)
        assert answer[0] == status and message in answer[1]["error"]["message"]
    assert [small.ask("/nowhere")[0], small.ask(CHAT)[0]] == [404, 405]
    # As curl sends a saved file.
    saved = b"\xef\xbb\xbf" + json.dumps({"content": "x" * 9000}).encode() + b"\r\n"
    assert (
        len(small.ok("/tokenize", saved, headers={"Content-Type": "application/x-www-form-urlencoded"})["tokens"])
        == 9000
    )


def test_no_prompt_is_logged(serve, tiny):
    server = serve(tiny, env=os.environ | {"SKERRY_LOG": "debug"})
    server.chat([{"role": "user", "content": "whisper"}])
    assert server.ask(CHAT, {"messages": USER, "tool_choice": "whisper"})[0] == 400
    assert server.ask("/whisper")[0] == 404
    assert f"{CHAT} 200" in server.log and f"{CHAT} 400" in server.log and "whisper" not in server.log


def test_a_queued_client_that_leaves_never_runs(serve, tiny):
    server = serve(tiny, "-np", 1, "--max-queue", 1, device="reference")
    request = ENDLESS | {"seed": 1}
    first = server.send(CHAT, request).getresponse()
    until(lambda: server.metric("requests_processing") == 1)
    second = server.send(CHAT, {"messages": [{"role": "user", "content": "x" * 500}]})
    until(lambda: server.metric("requests_deferred") == 1)
    refused = server.fetch(CHAT, {"messages": USER})
    assert (refused.status, refused.getheader("Retry-After")) == (429, "1")
    second.close()
    until(lambda: server.metric("cancelled_total") == 1)
    assert (server.metric("requests_processing"), server.metric("requests_deferred")) == (1, 0)
    seen = "".join(
        json.loads(line[6:])["choices"][0]["delta"]["content"] for line in [first.readline() for _ in range(40)][::2]
    )
    first.close()
    until(lambda: server.metric("requests_processing") == 0)
    assert server.chat(ignore_eos=True, seed=1, max_tokens=99)["choices"][0]["message"]["content"].startswith(seen)
    assert server.chat([{"role": "user", "content": "x" * 500}])["timings"]["cache_n"] < 10


def test_a_long_prompt_stalls_nobody_and_stops_with_its_client(serve, tiny):
    server = serve(tiny, "-b", 32, device="reference").ready()
    long = server.send("/completion", {"prompt": "x" * 100_000})
    until(lambda: server.metric("n_decode_total") > 2)
    assert server.chat()["usage"]["completion_tokens"] > 0
    long.close()
    until(lambda: server.metric("cancelled_total") == 1)
    assert server.metric("n_decode_total") < 100_000 / 32 / 2


def test_more_requests_than_the_cache_holds_all_finish(serve, tiny):
    server = serve(tiny, "-c", 256, device="reference")
    requests = [{"prompt": f"{i} " * 20, "n_predict": 120, "ignore_eos": True, "seed": i} for i in range(12)]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda request: server.ok("/completion", request)["content"], requests))
    assert together == [server.ok("/completion", request)["content"] for request in requests]


def test_a_stalled_device(start, tiny):
    """One step of this size takes the reference many minutes."""
    server = start(tiny, "-b", 65536, "--stall-timeout", 0.2, device="reference").ready()
    try:
        client = server.send("/completion", {"prompt": "x" * 65536})
        until(lambda: server.ask("/health")[1]["status"] == "stalled")
        assert server.ask("/health")[0] == 503
        assert all(
            server.fetch(path).status == 200 for path in ("/info", "/metrics", "/props", "/v1/models", "/api/ps")
        )
        server.process.send_signal(signal.SIGTERM)
        assert client.getresponse().status == 503
        assert server.process.wait(30) == 0 and "without waiting" in server.log
    finally:
        server.process.kill()


def test_health_gives_the_progress_of_a_load(serve, smollm):
    server, seen = serve(smollm, "-c", 64), []
    until(lambda: seen.append(server.ask("/health")) or seen[-1][0] == 200)
    assert seen[-1][1] == {"status": "ok", "progress": 1} and {status for status, _ in seen[:-1]} == {503}
    progress = [answer["progress"] for _, answer in seen]
    assert progress == sorted(progress) and progress[0] < 1


def test_a_supervisor_drives_the_three_steps(serve, skerry, tiny):
    server = serve(tiny, "--lazy", "-c", 512, device="cpu")
    planned = json.loads(skerry("plan", tiny, "-c", 512, "--device", "cpu", "--json").stdout)
    for operation, state, health in [("fit", "fitted", 503), ("alloc", "allocated", 503), ("commit", "ready", 200)]:
        answer = server.ok("/load", {"model": "tiny", "operation": operation})
        assert (answer["state"], server.ask("/health")[0]) == (state, health)
        assert [(each["name"], each["bytes"]) for each in answer["devices"]] == [("cpu", planned["bytes"])]
    assert "offloaded 0/3 layers to GPU" in server.log
    assert server.ok("/load", {"model": "tiny", "operation": "close"})["bytes"] == 0
    assert server.ask("/load", {"model": "/etc/other.gguf", "operation": "fit"})[0] == 404
    assert server.chat() and server.states() == ["ready"]


def test_a_failed_load_leaves_the_server_up(serve, tiny, tmp_path):
    model = tmp_path / "cut.gguf"
    model.write_bytes(tiny.read_bytes()[:-100])
    server = serve(model).ready()
    for status, answer in server.ask("/health"), server.ask(CHAT, {"messages": USER}):
        assert status >= 500 and "cut.gguf" in answer["error"]["message"]
    shutil.copy(tiny, model)
    assert server.chat() and server.ok("/health")


def test_loading_reports_each_device(serve, tiny):
    server = serve(tiny, "-ngl", 2, "-c", 512, device="reference").ready()
    devices = server.ok("/load", {"model": "tiny", "operation": "commit"})["devices"]
    assert [each["name"] for each in devices] == ["reference", "cpu"]
    assert devices[0]["cache_bytes"] == devices[1]["cache_bytes"] > 0
    assert server.chat()


def test_several_models_load_on_demand_and_make_room(serve, tiny):
    server = serve(tiny, tiny, tiny, "-a", "a", "-a", "b", "-a", "c", "--models-max", 2, "-c", 256)
    assert server.ok("/health") and server.states() == ["closed"] * 3
    assert [server.chat(model=name)["model"] for name in "abac"] == list("abac")
    assert server.states() == ["ready", "closed", "ready"]
    assert server.ask(CHAT, {"model": "d", "messages": USER})[1]["error"]["code"] == "model_not_found"
    with ThreadPoolExecutor(9) as pool:
        assert "".join(pool.map(lambda name: server.chat(model=name, max_tokens=99)["model"], "abc" * 9)) == "abc" * 9

    for name in "ab":
        assert server.ok("/api/generate", {"model": name, "keep_alive": 0})["done_reason"] == "unload"
    server.events("/api/chat", {"model": "c", "messages": USER, "keep_alive": "0m0.1s"})
    until(lambda: server.ok("/api/ps")["models"] == [])


def test_an_idle_model_gives_up_its_memory(serve, smollm):
    """Two of these caches cannot fit. They cost nothing, since hardly any of them is written."""
    token_bytes = 30 * 2 * 3 * 64 * 2
    tokens = min(int(0.55 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / token_bytes), 2**24)
    server = serve(smollm, smollm, "-a", "a", "-a", "b", "-np", 2, "-c", tokens, device="cpu")
    for name, states in ("a", ["ready", "closed"]), ("b", ["closed", "ready"]):
        server.chat(model=name, max_tokens=1)
        assert server.states() == states


def test_it_starts_as_ollama_starts_its_runner(serve, program, tiny, tmp_path):
    (tmp_path / "llama-server").symlink_to(program)
    flags = (
        "--host 127.0.0.1 --no-webui --offline -c 400000 -np 4 --log-verbosity 4 --no-log-prefix --no-log-timestamps"
    )
    flags += " -ctk q8_0 --cache-type-v q8_0 --flash-attn auto -b 512 -ub 512 -ngl 999"
    flags += " --no-jinja --chat-template chatml --context-shift --keep 4 -n 3"
    server = serve("--model", tiny, *flags.split(), command=[tmp_path / "llama-server"]).ready()
    (model,) = server.ok("/info")["models"]
    assert (model["context"], model["cache_tokens"], server.ask("/")[0]) == (131072, 400000, 404)
    assert "--context-shift is not supported" in server.log
    assert (
        server.ok("/completion", {"prompt": "x", "n_keep": 4, "typical_p": 1, "ignore_eos": True})["tokens_predicted"]
        == 3
    )
