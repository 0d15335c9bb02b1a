"""Renders a chat template with Skerry and with transformers."""

import json
import subprocess
from dataclasses import dataclass

from transformers.utils.chat_template_utils import render_jinja_template

HELLO = [{"role": "user", "content": "Hello"}]


@dataclass
class Rendering:
    pieces: list[tuple[str, bool]] | None = None
    error: str | None = None

    @property
    def text(self):
        return None if self.pieces is None else "".join(text for text, _ in self.pieces)

    @property
    def marked(self):
        """The text with its untrusted pieces between « and »."""
        assert self.pieces is not None, self.error
        return "".join(text if trusted else f"«{text}»" for text, trusted in self.pieces)


class Renderer:
    """Talks to the program built from driver/render_template.cpp."""

    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, template, messages=HELLO, tools=None, add_generation_prompt=True, go=None, **variables):
        request = {
            "go": go,
            "template": template,
            "messages": messages if isinstance(messages, str) else json.dumps(messages),
            "tools": "" if tools is None else json.dumps(tools),
            "variables": json.dumps(variables),
            "add_generation_prompt": add_generation_prompt,
        }
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        assert reply, f"the renderer ended with status {self.process.wait()}"
        return Rendering(**json.loads(reply))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


def reference(template, messages=HELLO, tools=None, add_generation_prompt=True, **variables):
    """What transformers renders, or the exception that it raises."""
    variables = {"bos_token": "<s>", "eos_token": "</s>"} | variables
    try:
        texts, _ = render_jinja_template(
            [messages], tools, chat_template=template, add_generation_prompt=add_generation_prompt, **variables
        )
    except Exception as error:
        return error
    return texts[0]


def assert_same(render, template, **inputs):
    """Returns whether the template rendered, as opposed to both sides raising."""
    expected, actual = reference(template, **inputs), render(template, **inputs)
    if isinstance(expected, str):
        assert actual.text == expected, actual.error
        return True
    assert actual.error is not None, f"transformers raised {expected!r}"
    if type(expected).__name__ == "TemplateError":  # from raise_exception
        assert str(expected)[:1000] in actual.error
    return False
