#!/usr/bin/env python3
"""Time a running server, Skerry or llama-server, through its streaming chat route. Random weights will do."""

import argparse
import json
import random
import re
import selectors
import socket
import statistics
import time
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
WORDS = "the sea rock wind bird north stone light island water small grey over under boat tide".split()  # noqa: SIM905
TESTS = ("many", "one", "cached", "schema")

# Even random weights keep moving through this, and never reach its end.
ITEM = {
    "name": {"type": "string", "maxLength": 24},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "kind": {"enum": ["rock", "reef", "island"]},
}
SCHEMA = {
    "type": "array",
    "minItems": 50,
    "items": {"type": "object", "properties": ITEM, "required": list(ITEM), "additionalProperties": False},
}


@dataclass
class Stream:
    """While the clock runs, it only notes what arrives and when."""

    sent: float
    data: bytearray = field(default_factory=bytearray)
    arrivals: list[tuple[int, float]] = field(default_factory=list)  # the length so far, and the time

    def events(self) -> list[tuple[int, Json]]:
        events = [(match.end(), json.loads(match[1])) for match in re.finditer(rb"data: (\{.*)\n", self.data)]
        if not events or "usage" not in events[-1][1]:
            raise SystemExit(f"The server answered: {self.data[-600:].decode(errors='replace')}")
        return events

    def usage(self) -> Json:
        return dict(self.events()[-1][1]["usage"])

    def first_token(self) -> float:
        deltas = ((end, choice["delta"]) for end, each in self.events() for choice in each["choices"])
        end = next(end for end, delta in deltas if delta.get("content") or delta.get("reasoning_content"))
        return next(when for length, when in self.arrivals if length >= end)

    def decode_rate(self) -> float:
        return float(self.usage()["completion_tokens"] - 1) / max(self.arrivals[-1][1] - self.first_token(), 1e-6)


class Server:
    def __init__(self, url: str, key: str) -> None:
        self.url, self.address = url.rstrip("/"), urllib.parse.urlsplit(url)
        self.headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}

    def ask(self, path: str, body: Json | None = None) -> Json:
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode() or None, self.headers)
        with urllib.request.urlopen(request) as response:
            return dict(json.load(response))

    def wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                self.ask("/health")
                return
            except OSError as error:
                if time.monotonic() > deadline:
                    raise SystemExit(f"{self.url} is not ready: {error}") from None
                time.sleep(0.05)

    def count(self, messages: list[Json]) -> int:
        prompt = self.ask("/apply-template", {"messages": messages})["prompt"]
        return len(self.ask("/tokenize", {"content": prompt, "add_special": True})["tokens"])

    def characters_for(self, tokens: int, turns: int) -> int:
        """How long each message must be for a conversation to have about so many tokens."""
        empty, full = (self.count(conversation(size, turns)) for size in (0, 4000))
        return max(8, round(4000 * (tokens - empty) / (full - empty)))

    def run(self, bodies: list[Json], clients: int) -> list[Stream]:
        """Each client sends its next request as soon as its last has ended."""
        head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {self.address.netloc}\r\nConnection: close\r\n{head}"
        texts = [json.dumps(body) for body in reversed(bodies)]
        requests = [f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode() for text in texts]
        streams: list[Stream] = []
        selector = selectors.DefaultSelector()
        while requests or selector.get_map():
            while requests and len(selector.get_map()) < clients:
                streams.append(Stream(time.perf_counter()))
                connection = socket.create_connection((self.address.hostname, self.address.port or 80))
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.sendall(requests.pop())
                selector.register(connection, selectors.EVENT_READ, (connection, streams[-1]))
            for key, _ in selector.select():
                connection, stream = key.data
                stream.data += (more := connection.recv(1 << 16))
                stream.arrivals.append((len(stream.data), time.perf_counter()))
                if not more or stream.data.endswith(b"\r\n0\r\n\r\n"):
                    selector.unregister(connection)
                    connection.close()
        return streams


def conversation(characters: int, turns: int = 1) -> list[Json]:
    """No two share their first words, and so none finds another in the cache."""

    def text() -> str:
        return f"{random.getrandbits(24):06x} {' '.join(random.choices(WORDS, k=characters))}"[:characters]

    return [{"role": "assistant" if turn % 2 else "user", "content": text()} for turn in range(turns)]


def request(messages: list[Json], tokens: int, schema: bool = False) -> Json:
    body = {"messages": messages, "max_tokens": tokens, "stream": True, "stream_options": {"include_usage": True}}
    shape = {"type": "json_schema", "json_schema": {"name": "rocks", "schema": SCHEMA}}
    return body | ({"response_format": shape} if schema else {"ignore_eos": True})


def time_streams(server: Server, options: argparse.Namespace, clients: int, schema: bool = False) -> Json:
    """The first round meets plans, graphs and grammars for the first time, and is reported apart."""
    size = server.characters_for(options.prompt, 1)

    def rounds(count: int) -> tuple[list[Stream], float]:
        bodies = [request(conversation(size), options.tokens, schema) for _ in range(count * clients)]
        streams = server.run(bodies, clients)
        seconds = max(each.arrivals[-1][1] for each in streams) - streams[0].sent
        return streams, sum(each.usage()["completion_tokens"] for each in streams) / seconds

    (_, first_rate), (streams, rate) = rounds(1), rounds(options.rounds)
    return {
        "clients": clients,
        "prompt_tokens": statistics.median(each.usage()["prompt_tokens"] for each in streams),
        "fewest_tokens": min(each.usage()["completion_tokens"] for each in streams),
        "tokens_per_second": rate,
        "first_round_tokens_per_second": first_rate,
        "decode_tokens_per_second_each": statistics.median(each.decode_rate() for each in streams),
        "first_token_ms": 1e3 * statistics.median(each.first_token() - each.sent for each in streams),
    }


def time_cached(server: Server, options: argparse.Namespace) -> Json:
    messages = conversation(server.characters_for(options.conversation, 9), 9)
    streams: list[Stream] = []
    for _ in range(7):
        streams += server.run([request(messages, 4)], 1)
        # Random weights write text that does not read back as the same tokens, so the answer is made up.
        messages = [*messages, *conversation(16, 3)[1:]]
    times = [1e3 * (each.first_token() - each.sent) for each in streams]
    usage = streams[-1].usage()
    return {
        "prompt_tokens": usage["prompt_tokens"],
        "cached_tokens": usage.get("prompt_tokens_details", {}).get("cached_tokens"),
        "uncached_first_token_ms": times[0],
        "first_token_ms": statistics.median(times[1:]),
        "slowest_first_token_ms": max(times[1:]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("url", help="such as http://127.0.0.1:8080")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS, help="schema repeats one and many")
    parser.add_argument("--clients", type=int, default=64, help="that stream at once")
    parser.add_argument("--prompt", type=int, default=512, help="tokens in")
    parser.add_argument("--tokens", type=int, default=128, help="tokens out")
    parser.add_argument("--rounds", type=int, default=2, help="timed requests from each client")
    parser.add_argument("--conversation", type=int, default=8000, help="tokens in the cached conversation")
    parser.add_argument("--wait", type=float, default=60, help="seconds for the server to become ready")
    parser.add_argument("--api-key", default="none", help="if the server wants one")
    options = parser.parse_args()
    server = Server(options.url, options.api_key)
    server.wait_until_ready(options.wait)

    def report(test: str, figures: Json) -> Json:
        rounded = {name: round(value, 2) if isinstance(value, float) else value for name, value in figures.items()}
        print(json.dumps({"test": test} | rounded), flush=True)
        return figures

    for test, clients in (("one", 1), ("many", options.clients)):
        if test not in options.tests:
            continue
        plain = report(test, time_streams(server, options, clients))
        if "schema" in options.tests:
            bound = time_streams(server, options, clients, schema=True)
            cost = 100 * (1 - bound["tokens_per_second"] / plain["tokens_per_second"])
            report(f"{test} with a schema", bound | {"cost_percent": cost})
    if "cached" in options.tests:
        report("cached", time_cached(server, options))


if __name__ == "__main__":
    main()
