"""What a request may ask of an answer."""

import json
import re
from typing import Literal

import jsonschema
import pydantic
import pytest
from serving import THINKING, USER, literal

CHAT = "/v1/chat/completions"
HARMONY = "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
HARMONY += "{# <|channel|> #}"


class Rock(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=6)
    code: str | None = pydantic.Field(None, pattern=r"^[A-Z]{2}-\d{1,3}$")
    kind: Literal["reef", "stack"]
    height: float = pydantic.Field(gt=-1.5, le=20.25)
    near: list["Rock"] = pydantic.Field([], max_length=1)
    tides: tuple[bool, int]


SHAPE = {"type": "json_schema", "json_schema": {"name": "rock", "schema": Rock.model_json_schema()}}


def joined(events, key="content"):
    return "".join(choice["delta"].get(key) or "" for event in events for choice in event["choices"])


def test_a_character_whose_bytes_span_tokens(small):
    request = {"messages": USER, "grammar": literal("é漢😀"), "logprobs": True}
    choices = [event["choices"][0] for event in small.events(CHAT, request)]
    assert [text for each in choices if (text := each["delta"].get("content"))] == ["é", "漢", "😀"]
    assert (
        bytes(byte for each in choices for token in each["logprobs"]["content"] for byte in token["bytes"]).decode()
        == "é漢😀"
    )
    assert small.chat(grammar=literal("a漢"), max_tokens=3)["choices"][0]["message"]["content"] == "a\ufffd"


@pytest.mark.parametrize(("stop", "expected"), [("b c", "a a"), (" ab d", "a ab c"), ("cd", "a ab c ab d ab c")])
def test_stop_strings(small, stop, expected):
    request = {"messages": USER, "grammar": literal("a ab c ab d ab c"), "stop": [stop], "max_tokens": 99}
    assert joined(small.events(CHAT, request)) == small.chat(**request)["choices"][0]["message"]["content"] == expected


def test_a_message_cannot_close_its_turn(small):
    plain, spelled = (small.chat([{"role": "user", "content": text}]) for text in ("x" * 10, "<|im_end|>"))
    assert plain["usage"]["prompt_tokens"] == spelled["usage"]["prompt_tokens"]


CONSTANTS = [None, 1, 2.5, "ab", [], [1], [1, 1.0], [1, "a"], ["a", 1, 2], [[1], [[]]], [[], [[]]], {}, {"a": 1}]
CONSTANTS += [{"a": "x"}, {"b": 2, "a": 1.0}, {"long": None}, {"a": {"a": [3]}}, [{"a": 1, "b": 2}, {"b": 2, "a": 1}]]
KEYWORDS = [
    {"required": ["a", "b"]},
    {"properties": {"a": {"type": "integer"}}},
    {"properties": {"a": {"pattern": "^y", "properties": {"a": {"items": {"maximum": 2}}}}}},
    {"properties": {"a": {"const": 1}}, "additionalProperties": False},
    {"additionalProperties": {"anyOf": [{"type": "null"}, {"enum": [1, "x"]}]}},
    {"propertyNames": {"maxLength": 1}},
    {"minItems": 1, "maxItems": 2},
    {"items": {"type": "integer"}},
    {"items": {"required": ["c"], "minLength": 2}},
    {"prefixItems": [{"type": "string"}], "items": {"minimum": 1}},
    {"prefixItems": [True], "items": False},
    {"uniqueItems": True},
    {"$ref": "#/$defs/nest", "$defs": {"nest": {"type": "array", "items": {"$ref": "#/$defs/nest"}}}},
    {"anyOf": [{"type": "object", "required": ["b"]}, {"type": "array", "minItems": 3}]},
    {"allOf": [{"enum": [{"a": 1, "b": 2}, [1.0], 2.5, []]}, {"minItems": 1}]},
]


@pytest.mark.parametrize("keywords", KEYWORDS, ids=json.dumps)
def test_a_constant_is_held_to_the_keywords_beside_it(small, keywords):
    valid = [value for value in CONSTANTS if jsonschema.Draft202012Validator(keywords).is_valid(value)]
    assert 0 < len(valid) < len(CONSTANTS)
    for value in CONSTANTS:
        for listing in {"const": value}, {"enum": [value]}:
            request = {"prompt": "x", "json_schema": keywords | listing, "n_predict": 900}
            status, answer = small.ask("/completion", request)
            if value in valid:
                assert status == 200 and json.loads(answer["content"]) == value, (value, answer)
            else:
                assert status == 400 and "no text can satisfy" in answer["error"]["message"], (value, answer)


@pytest.mark.parametrize("thinks", [True, False])
def test_a_schema_holds_with_thinking_on_and_off(serve, tiny, thinks):
    server = serve(tiny, "--chat-template", THINKING)
    options = {"chat_template_kwargs": {"enable_thinking": thinks}, "thinking_budget_tokens": 20, "seed": 1}
    choices = server.chat(**options, response_format=SHAPE, n=40, max_tokens=3000, top_k=0, min_p=0)["choices"]
    for choice in choices:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), SHAPE["json_schema"]["schema"])
    assert any("reasoning_content" in choice["message"] for choice in choices) == thinks
    assert len({choice["message"]["content"] for choice in choices}) == 40


def test_control_tokens_reach_the_parser(serve, tiny):
    server = serve(tiny, "--chat-template", HARMONY)
    controls = server.ok("/tokenize", {"content": "<|channel|><|message|><|start|><|end|>"})["tokens"]
    favoured = dict.fromkeys([*controls, ord("a")], 5000)
    answer = server.chat(
        grammar=literal("Yes."), logit_bias=favoured, max_tokens=200, seed=1, n=8, top_p=1, min_p=1e-30, temperature=100
    )
    assert {choice["message"]["content"] for choice in answer["choices"]} == {"Yes."}
    assert any("reasoning_content" in choice["message"] for choice in answer["choices"])


def test_a_seed_repeats_an_answer_and_n_varies_it(small):
    def texts(**options):
        return [choice["message"]["content"] for choice in small.chat(seed=7, ignore_eos=True, **options)["choices"]]

    assert texts(n=3) == texts(n=3) and texts(n=3)[0] == texts()[0] and len(set(texts(n=3))) == 3


@pytest.mark.parametrize("model", ["tiny", "recurrent"])
def test_a_conversation_is_reused_without_its_reasoning(serve, request, model):
    server = serve(request.getfixturevalue(model), "-np", 2, "--chat-template", THINKING, "--reasoning-budget", 4)
    history = [{"role": "user", "content": "x" * 300}]
    first = server.chat(history)["usage"]
    history += [{"role": "assistant", "content": "y"}, *USER]
    assert server.chat(history)["usage"]["prompt_tokens_details"]["cached_tokens"] > first["prompt_tokens"] - 80
    assert server.chat(history, cache_prompt=False)["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_an_answer_ends_where_the_context_does(small):
    answer = small.ok("/completion", {"prompt": "x" * 1020, "ignore_eos": True})
    assert (answer["tokens_predicted"], answer["stop_type"], answer["truncated"]) == (5, "limit", True)
    status, answer = small.ask("/completion", {"prompt": "x" * 1025})
    assert (status, answer["error"]["type"]) == (400, "exceed_context_size_error")
    assert (answer["error"]["n_prompt_tokens"], answer["error"]["n_ctx"]) == (1025, 1024)


def test_the_routes_of_llama_server(small):
    prompt = small.ok("/apply-template", {"messages": USER})["prompt"]
    assert prompt == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    tokens = small.ok("/tokenize", {"content": prompt})["tokens"]
    assert tokens[:2] == [257, ord("u")] and small.ok("/detokenize", {"tokens": tokens})["content"] == prompt
    pieces = small.ok("/tokenize", {"content": "aé", "with_pieces": True})["tokens"]
    assert [each["piece"] for each in pieces] == ["a", [0xC3], [0xA9]]

    request = {
        "prompt": [258, "x" * 40, 10],
        "n_predict": 6,
        "seed": 3,
        "n_probs": 2,
        "return_tokens": True,
        "ignore_eos": True,
    }
    whole, (*events, last) = small.ok("/completion", request), small.events("/completion", request)
    assert "".join(each["content"] for each in events) == whole["content"] and last["content"] == ""
    assert [token for each in events for token in each["tokens"]] == whole["tokens"]
    assert [each["id"] for each in whole["completion_probabilities"]] == whole["tokens"]
    assert (last["stop"], last["timings"]["cache_n"], last["timings"]["predicted_n"]) == (True, 41, 6)
    assert small.ok("/props")["default_generation_settings"]["n_ctx"] == 1024


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
UNIQUE = {"name": "f", "strict": True, "parameters": {"properties": {"x": {"type": "array", "uniqueItems": True}}}}


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        (CHAT, {"mirostat": 2}, "mirostat: 2 is not supported"),
        (CHAT, {"best_guess": 1}, "best_guess: this option is not supported"),
        (CHAT, {"messages": IMAGE}, r'messages\[0\].content\[0\].type: "image_url"'),
        (CHAT, {"messages": []}, "messages: expected at least one"),
        (CHAT, {"messages": [{"role": "User", "content": "x"}]}, "a role should be .* but is 'User'"),
        (CHAT, {"temperature": "hot"}, "temperature: expected a number"),
        (CHAT, {"top_p": 2}, "top_p should be from 0 to 1"),
        (CHAT, {"n": 1000}, "n: expected a whole number from 1 to 256"),
        (CHAT, {"logit_bias": {"9999": 1}}, "logit_bias"),
        (CHAT, {"tool_choice": "required"}, "tool_choice needs tools"),
        (CHAT, {"tools": [{"type": "function", "function": UNIQUE}]}, "the tool f: .*uniqueItems"),
        (CHAT, {"grammar": "root ::= ("}, "the grammar, line 1"),
        ("/v1/messages", {"tools": [{"type": "web_search_20250305", "name": "w"}]}, "web_search_20250305"),
        ("/api/chat", {"options": {"num_ctx": 4096}}, "num_ctx: the context holds only 1024"),
        ("/api/chat", {"options": {"main_gpu": 1}}, "options.main_gpu"),
        ("/v1/responses", {"messages": None, "input": "x", "previous_response_id": "r"}, "previous_response_id"),
        ("/v1/completions", {"messages": None, "prompt": [1, 9999]}, "a token should be from 0 to 511"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(small, path, body, message):
    status, answer = small.ask(path, {"messages": USER, "stream": True} | body)
    error = answer["error"]
    assert status == 400
    assert re.search(message, error if path.startswith("/api") else error["message"]), error


def test_run_takes_a_schema_and_a_grammar(skerry, tiny, tmp_path):
    (tmp_path / "saved.gbnf").write_bytes(b'\xef\xbb\xbfroot ::= "yes" |\r\n "no"\r\n')
    assert skerry("run", tiny, "x", "--grammar-file", tmp_path / "saved.gbnf").stdout in ("yes\n", "no\n")
    (tmp_path / "empty.json").touch()
    assert "is empty" in skerry("run", tiny, "x", "--json-schema-file", tmp_path / "empty.json", status=1).stderr
    schema = SHAPE["json_schema"]["schema"]
    jsonschema.validate(json.loads(skerry("run", tiny, "x", "-j", json.dumps(schema), "--seed", 1).stdout), schema)


def test_drafts_are_reported_and_change_no_answer(serve, recurrent):
    grammar = 'root ::= ("skerry " [0-9]){9}'
    body = {"prompt": "Hi", "n_predict": 60, "temperature": 5, "min_p": 0, "seed": 1, "grammar": grammar}
    plain, drafting = (
        serve(recurrent, "-c", 256, "--draft", "none").ready(),
        serve(recurrent, "-c", 256, "--draft-tokens", 3).ready(),
    )
    expected, answer = plain.ok("/completion", body), drafting.ok("/completion", body)
    assert answer["content"] == expected["content"] and "draft_n" not in expected["timings"]
    drafted, accepted = answer["timings"]["draft_n"], answer["timings"]["draft_n_accepted"]
    assert drafted > accepted > 20
    assert drafting.metric("spec_decode_num_draft_tokens_total") == drafted
    assert drafting.metric("spec_decode_num_accepted_tokens_total") == accepted
