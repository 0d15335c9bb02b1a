"""Templates as model publishers ship them, against transformers."""

import os
import re
from pathlib import Path

import pytest
from template_oracle import assert_same

DATA = os.environ.get("SKERRY_TEST_DATA")
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="SKERRY_TEST_DATA names no folder with templates/*.jinja"))
PATHS = sorted(Path(DATA, "templates").glob("*.jinja")) if DATA else []
every_template = pytest.mark.parametrize("path", PATHS or [ABSENT], ids=lambda path: path and path.stem)

PROPERTIES = {
    "city": {"type": "string", "description": 'A city, such as "Zürich" or <Tōkyō>'},
    "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "The unit"},
    "days": {"type": "array", "items": {"type": "integer", "minimum": 0}, "description": "Days ahead"},
    "near": {
        "type": "object",
        "description": "A place",
        "properties": {"km": {"type": "number", "description": "Radius", "maximum": 2.5, "nullable": True}},
        "required": ["km"],
    },
}
ARGUMENTS = {"city": 'Zürich\n"old town"', "days": [1, 2], "near": {"km": 1.5}, "exact": True, "unit": None}


def tool(name, description, properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def message(role, content, **more):
    return {"role": role, "content": content} | more


def call(identifier, name, arguments):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}


TOOLS = [tool("weather", "Gives the weather.\nIt's quick.", PROPERTIES), tool("now", "The time", {})]
SYSTEM, USER, ANSWER = message("system", "Be brief."), message("user", "Hi!"), message("assistant", "Hello.")
WEATHER, NOW = call("call00001", "weather", ARGUMENTS), call("call00002", "now", {})
WEATHER_RESULT = message("tool", '{"°C": 21}', name="weather", tool_call_id="call00001")
NOW_RESULT = message("tool", "noon", name="now", tool_call_id="call00002")
THOUGHT = {"reasoning_content": "Let me see.\n", "thinking": "Let me see.\n"}
PARTS = [{"type": "text", "text": "Look: "}, {"type": "image"}, {"type": "text", "text": " what is it?"}]

CONVERSATIONS = [
    [USER],
    [SYSTEM, USER],
    [SYSTEM, USER, ANSWER, USER],
    [USER, ANSWER],
    [USER, USER],
    [USER, ANSWER, SYSTEM, USER],
    [message("developer", "Be kind."), USER],
    [
        message("system", "/no_think Sé breve."),
        message("user", "\u3000 日本語 🙂 e\u0301 \\ {{ x }}\r\n\t"),
        ANSWER,
        USER,
    ],
    [message("user", ""), message("assistant", ""), USER],
    [USER, message("assistant", "<think>\nHmm.\n</think>\n\nYes."), USER],
    [USER, ANSWER | THOUGHT, USER, ANSWER | THOUGHT],
    [message("user", PARTS)],
    [message("system", PARTS[:1]), message("user", PARTS[::2]), message("assistant", PARTS[:1]), USER],
    [USER, message("assistant", "", tool_calls=[WEATHER]), WEATHER_RESULT],
    [USER, message("assistant", None, tool_calls=[WEATHER]), WEATHER_RESULT, ANSWER, USER],
    [SYSTEM, USER, {"role": "assistant", "tool_calls": [WEATHER]} | THOUGHT, WEATHER_RESULT],
    [USER, message("assistant", "Checking.", tool_calls=[WEATHER, NOW]), WEATHER_RESULT, NOW_RESULT, ANSWER],
    [
        USER,
        message("assistant", "", tool_calls=[call("call00002", "now", '{"a": 1}')]),
        NOW_RESULT | {"content": {"h": 12}},
    ],
    [USER, message("narrator", "Later.")],
]
VARIABLES = [
    {},
    {"add_generation_prompt": False},
    {"enable_thinking": False},
    {"enable_thinking": True, "reasoning_effort": "high"},
]


@every_template
def test_renders_as_transformers_does(render, path):
    template = path.read_text(encoding="utf-8")
    rendered = 0
    for messages in CONVERSATIONS:
        for tools in (None, TOOLS):
            for variables in VARIABLES:
                rendered += assert_same(render, template, messages=messages, tools=tools, **variables)
    assert rendered > 0


def with_control_token(value, key=None):
    """The same data, with a control token spelled at the end of each text."""
    if isinstance(value, dict):
        return {name: with_control_token(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_control_token(item, key) for item in value]
    return value + "<|§|>" if isinstance(value, str) and key not in ("role", "type", "id", "tool_call_id") else value


@every_template
def test_nothing_from_the_caller_is_trusted(render, path):
    template = path.read_text(encoding="utf-8")
    seen = 0
    for messages in CONVERSATIONS:
        for text, trusted in render(template, with_control_token(messages), with_control_token(TOOLS)).pieces or []:
            seen += text.count("§")
            assert not (trusted and re.search(r"§|\\u00a7", text))
    assert seen > 0


@pytest.mark.slow
@every_template
def test_two_thousand_turns(render, path):
    messages = [message(role, f"Turn {turn}, é. " * 10) for turn in range(2000) for role in ("user", "assistant")]
    assert assert_same(render, path.read_text(encoding="utf-8"), messages=[*messages, USER])
