"""Starts the server on a free port of this machine, and talks to it."""

import http.client
import json
import re
import subprocess
import time
from pathlib import Path

USER = [{"role": "user", "content": "Hello"}]

# ChatML that opens the reasoning itself, unless thinking is off.
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n<think>\n{% if enable_thinking is false %}\n</think>\n\n{% endif %}"
)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def literal(text):
    """A grammar that makes any model say this."""
    return "root ::= " + json.dumps(text, ensure_ascii=False)


class Server:
    def __init__(self, command, log, **options):
        self.log_file = Path(log)
        with open(log, "w") as out:
            self.process = subprocess.Popen(list(map(str, command)), stderr=out, **options)
        found = until(lambda: re.search(r"listening on \S+:(\d+)\n", self.log) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_file.read_text()

    def ready(self):
        until(lambda: (state := self.ask("/health")[1]["status"]) != "loading model" and state)
        return self

    def stop(self):
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log
        finally:
            self.process.kill()

    def send(self, path, body=None, headers=None, method=None):
        """Gives the connection, with the answer still to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def fetch(self, *arguments, **options):
        connection = self.send(*arguments, **options)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def ask(self, *arguments, **options):
        response = self.fetch(*arguments, **options)
        return response.status, json.loads(response.text)

    def ok(self, path, body=None, **options):
        status, answer = self.ask(path, body, **options)
        assert status == 200, answer
        return answer

    def events(self, path, body):
        response = self.fetch(path, body | {"stream": True})
        assert response.status == 200, response.text
        return [json.loads(line) for line in re.findall(r"^(?:data: )?(\{.*)$", response.text, re.M)]

    def chat(self, messages=USER, **options):
        return self.ok("/v1/chat/completions", {"messages": messages, "max_tokens": 8} | options)

    def metric(self, name):
        return float(re.search(rf"^\w+:{name} (\S+)$", self.fetch("/metrics").text, re.M)[1])

    def states(self):
        return [model["state"] for model in self.ok("/info")["models"]]
