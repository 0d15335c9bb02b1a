"""Many clients at once, some of which leave or send nonsense. A grammar makes each answer spell its own request."""

import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import literal, until

ROOT = Path(__file__).parents[2]


def text_of(path, answer):
    if "choices" in answer:
        choice = answer["choices"][0]
        return (choice.get("message") or choice.get("delta") or {"content": choice.get("text")}).get("content") or ""
    if path == "/v1/messages":
        return answer["content"][0]["text"] if "content" in answer else answer.get("delta", {}).get("text", "")
    if path == "/v1/responses":
        return answer["output"][0]["content"][0]["text"] if "output" in answer else answer.get("delta", "")
    return answer.get("message", answer)["content"]


def one_request(server, number, models):
    choose = random.Random(number)
    secret = f"answer {number} é"
    prompt = f"topic {choose.randrange(50)} " * choose.randrange(1, 20) + str(number)
    messages, grammar, schema = [{"role": "user", "content": prompt}], literal(json.dumps(secret)), {"const": secret}
    shape = {"format": {"type": "json_schema", "schema": schema}}
    path, body = choose.choice(
        [
            ("/v1/chat/completions", {"messages": messages, "grammar": grammar, "logprobs": True}),
            ("/v1/completions", {"prompt": prompt, "json_schema": schema}),
            ("/v1/responses", {"input": messages, "text": shape}),
            ("/v1/messages", {"messages": messages, "output_config": shape}),
            ("/api/chat", {"messages": messages, "format": schema}),
            ("/completion", {"prompt": prompt, "grammar": grammar}),
        ]
    )
    body |= {"model": choose.choice(models), "stream": False}
    (kind,) = choose.choices(["whole", "streamed", "leaves", "malformed", "status"], [35, 35, 15, 10, 5])
    if kind in ("whole", "streamed"):
        answers = [server.ok(path, body)] if kind == "whole" else server.events(path, body)
        assert json.loads("".join(text_of(path, answer) for answer in answers)) == secret
    elif kind == "leaves":
        streams = choose.random() < 0.5
        connection = server.send(
            "/completion", {"prompt": prompt, "ignore_eos": True, "stream": streams, "model": body["model"]}
        )
        if streams:
            assert connection.getresponse().readline().strip()
        connection.close()
    elif kind == "malformed":
        text = json.dumps(body).encode()
        assert server.ask(path, text[: choose.randrange(len(text))])[0] == 400
    else:
        assert server.fetch(choose.choice(["/metrics", "/info", "/api/ps", "/v1/models"])).status == 200
    return kind


def run_load(server, numbers, clients, models=("tiny",)):
    with ThreadPoolExecutor(clients) as pool:
        kinds = Counter(pool.map(lambda number: one_request(server, number, models), numbers))
    assert len(kinds) == 5
    until(lambda: server.metric("requests_processing") + server.metric("requests_deferred") == 0)


def resident_mebibytes(server):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def test_a_few_hundred_requests(serve, tiny):
    run_load(serve(tiny, "-c", 2048), range(300), 32)


@pytest.mark.slow
def test_ten_thousand_requests_leave_memory_flat(serve, tiny):
    server = serve(tiny, "-c", 16384)
    # New plans come as a burst starts and ends, and about five bursts fill their cache.
    for first in range(10_000, 18_000, 1000):
        run_load(server, range(first, first + 1000), 256)
    sizes = [resident_mebibytes(server)]
    for first in range(0, 10_000, 2000):
        run_load(server, range(first, first + 2000), 256)
        sizes.append(resident_mebibytes(server))
    print("resident MiB at first, and after each 2,000 requests:", sizes)
    assert sizes[-1] < 1.1 * sizes[0]


@pytest.mark.slow
def test_under_thread_sanitizer(serve, tiny):
    program = ROOT / "build-threads" / "bin" / "skerry"
    if not program.exists():
        pytest.skip("needs the build of the preset named threads")
    options = {"command": [program, "serve"], "env": os.environ | {"TSAN_OPTIONS": "halt_on_error=1"}, "device": "cpu"}
    server = serve(tiny, tiny, "-a", "a", "-a", "b", "-c", 1024, **options)
    run_load(server, range(400), 32, "ab")
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(run_load, server, range(400, 600), 16, "ab")
        while not load.done():
            server.ok("/load", {"model": "b", "operation": "close"})
            until(lambda: load.done() or server.states()[1] == "ready")
        load.result()
    server.stop()
    assert "ThreadSanitizer" not in server.log


def test_the_benchmark_measures_what_it_says(serve, tiny):
    options = "--clients 4 --prompt 100 --tokens 16 --conversation 1000".split()  # noqa: SIM905
    command = [sys.executable, ROOT / "scripts" / "benchmark_server.py", serve(tiny).url, *options]
    *streams, cached = map(json.loads, subprocess.run(command, check=True, capture_output=True).stdout.splitlines())
    assert [(each["clients"], each["prompt_tokens"], each["fewest_tokens"]) for each in streams] == [
        (n, 100, 16) for n in (1, 1, 4, 4)
    ]
    assert 1000 < cached["cached_tokens"] < cached["prompt_tokens"] < cached["cached_tokens"] + 100
