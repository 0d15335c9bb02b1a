"""The publishers' own Python clients against a real model. Two of them check each reply against their types."""

import json

import anthropic
import jsonschema
import ollama
import openai
import pydantic
import pytest
from serving import THINKING

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
WEATHER = [{"role": "user", "content": "What is the weather in Paris?"}]
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 12},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
    },
    "required": ["city", "days"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "description": "The forecast.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    large: bool


def openai_client(server, key="secret"):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=key, max_retries=0, _strict_response_validation=True)


def anthropic_client(server, key="secret"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, _strict_response_validation=True)


def ollama_client(server, key="secret"):
    return ollama.Client(server.url, headers={"Authorization": f"Bearer {key}"})


def test_openai_chat(real):
    chat = openai_client(real).chat.completions
    request = {"model": "gpt-4o", "messages": QUESTION, "max_tokens": 30}
    whole = chat.create(**request)
    assert "Paris" in whole.choices[0].message.content and whole.choices[0].finish_reason == "stop"
    *chunks, last = chat.create(**request, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    assert len(chunks) > 5 and chunks[-1].choices[0].finish_reason == "stop"
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    assert last.usage.completion_tokens == whole.usage.completion_tokens
    assert "Paris" in chat.parse(**request, response_format=Capital).choices[0].message.parsed.city
    assert [model.id for model in openai_client(real).models.list()] == ["smol"]
    assert openai_client(real).models.retrieve("smol").id == "smol"


def test_openai_tools(real):
    chat = openai_client(real).chat.completions
    request = {"model": "smol", "tools": TOOLS, "max_tokens": 80, "parallel_tool_calls": False}
    whole = chat.create(**request, messages=WEATHER, tool_choice="required").choices[0]
    with chat.stream(
        **request, messages=WEATHER, tool_choice={"type": "function", "function": {"name": "weather"}}
    ) as s:
        streamed = s.get_final_completion().choices[0]
    for choice in whole, streamed:
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
        jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)
    result = {"role": "tool", "tool_call_id": whole.message.tool_calls[0].id, "content": "Sunny"}
    after = chat.create(**request | {"max_tokens": 5}, messages=[*WEATHER, whole.message, result], tool_choice="none")
    assert after.choices[0].message.content and not after.choices[0].message.tool_calls


def test_openai_log_probabilities_are_those_of_transformers(real, smollm):
    import torch
    import transformers

    request = {"model": "smol", "max_tokens": 3, "logprobs": True, "top_logprobs": 3}
    scored = openai_client(real).chat.completions.create(**request, messages=QUESTION).choices[0].logprobs.content
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    text = tokenizer.apply_chat_template(QUESTION, tokenize=False, add_generation_prompt=True)
    ids = tokenizer(text + "".join(each.token for each in scored), return_tensors="pt").input_ids
    for each, row in zip(scored, model(ids[:, :-1]).logits[0, -3:].detach().log_softmax(-1), strict=True):
        values, tokens = row.topk(3)
        assert [top.token for top in each.top_logprobs] == [tokenizer.decode(token) for token in tokens]
        assert [top.logprob for top in each.top_logprobs] == pytest.approx(values.tolist(), abs=0.05)
        assert each.logprob == each.top_logprobs[0].logprob


def test_openai_completions(real):
    completions = openai_client(real).completions
    request = {"model": "smol", "prompt": ["One, two, three,", "Monday, Tuesday,"], "max_tokens": 1}
    whole = completions.create(**request, n=2, logprobs=2)
    assert [choice.text for choice in whole.choices] == [" four", " four", " Wednesday", " Wednesday"]
    assert whole.choices[0].finish_reason == "length" and list(whole.choices[0].logprobs.top_logprobs[0])[0] == " four"
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (10, 4)
    # The client's own type has no room for the null that the service sends until a stream ends.
    lenient = openai.OpenAI(base_url=real.url + "/v1", api_key="secret").completions
    chunks = lenient.create(model="smol", prompt="One, two,", max_tokens=3, echo=True, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "One, two, three, four"


def test_openai_responses(real):
    responses = openai_client(real).responses
    request = {"model": "smol", "input": QUESTION[0]["content"], "max_output_tokens": 30}
    whole = responses.create(**request)
    assert "Paris" in whole.output_text and whole.status == "completed"
    with responses.stream(**request) as stream:
        assert "".join(each.delta for each in stream if each.type == "response.output_text.delta") == whole.output_text
        assert stream.get_final_response().usage.input_tokens_details.cached_tokens > 0
    assert "Paris" in responses.parse(**request, text_format=Capital).output_parsed.city
    assert responses.create(**request | {"max_output_tokens": 2}).incomplete_details.reason == "max_output_tokens"

    request = {"model": "smol", "tools": [{"type": "function", **FUNCTION}], "max_output_tokens": 80}
    with responses.stream(**request, input=WEATHER, tool_choice={"type": "function", "name": "weather"}) as stream:
        (call,) = stream.get_final_response().output
    jsonschema.validate(json.loads(call.arguments), PARAMETERS)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
    assert responses.create(**request | {"max_output_tokens": 3}, input=[*WEATHER, call, result]).output_text


def test_anthropic_messages(real):
    messages = anthropic_client(real).messages
    request = {"model": "claude", "messages": QUESTION, "system": [{"type": "text", "text": "Be brief."}]}
    whole = messages.create(**request, max_tokens=30)
    assert "Paris" in whole.content[0].text and whole.stop_reason == "end_turn"
    with messages.stream(**request, max_tokens=30) as stream:
        assert "".join(stream.text_stream) == whole.content[0].text
        usage = stream.get_final_message().usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, messages.count_tokens(**request).input_tokens - 1)
    stopped = messages.create(**request, max_tokens=30, stop_sequences=["ris"])
    assert (stopped.stop_reason, stopped.stop_sequence, stopped.content[0].text[-2:]) == ("stop_sequence", "ris", "Pa")
    shape = {"format": {"type": "json_schema", "schema": Capital.model_json_schema()}}
    Capital.model_validate_json(messages.create(**request, max_tokens=40, output_config=shape).content[0].text)
    begun = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    assert messages.create(model="claude", messages=begun, max_tokens=1).content[0].text == " Paris"
    assert [model.id for model in anthropic_client(real).models.list()] == ["smol"]


def test_anthropic_tools(real):
    messages = anthropic_client(real).messages
    tool = {"name": "weather", "description": "The forecast.", "input_schema": PARAMETERS}
    request = {"model": "claude", "tools": [tool], "max_tokens": 80}
    whole = messages.create(**request, messages=WEATHER, tool_choice={"type": "any", "disable_parallel_tool_use": True})
    with messages.stream(**request, messages=WEATHER, tool_choice={"type": "tool", "name": "weather"}) as stream:
        streamed = stream.get_final_message()
    for message in whole, streamed:
        assert (message.stop_reason, message.content[0].name) == ("tool_use", "weather")
        jsonschema.validate(message.content[0].input, PARAMETERS)
    result = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": whole.content[0].id, "content": "Sun"}],
    }
    history = [*WEATHER, {"role": "assistant", "content": whole.content}, result]
    assert messages.create(**request | {"max_tokens": 3}, messages=history).stop_reason == "max_tokens"


def test_ollama(real):
    client, options = ollama_client(real), {"num_predict": 30, "num_ctx": 2048}
    whole = client.chat("smol", QUESTION, options=options)
    assert "Paris" in whole.message.content and whole.done_reason == "stop" and whole.eval_count > 5
    chunks = list(client.chat("smol:latest", QUESTION, options=options, stream=True))
    assert "".join(chunk.message.content for chunk in chunks) == whole.message.content
    assert [chunk.done for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    shaped = client.chat("smol", QUESTION, options=options, format=Capital.model_json_schema())
    assert "Paris" in Capital.model_validate_json(shaped.message.content).city

    first = client.generate("smol", QUESTION[0]["content"], options=options, logprobs=True)
    assert first.response == whole.message.content == "".join(each.token for each in first.logprobs)
    second = client.generate("smol", "Again?", context=first.context, options={"num_predict": 1})
    assert second.context[: len(first.context)] == first.context and second.done_reason == "length"
    raw = client.generate("smol", "One, two,", raw=True, options={"num_predict": 1}, stream=True)
    assert "".join(chunk.response for chunk in raw) == " three"

    (listed,), (running,), shown = client.list().models, client.ps().models, client.show("smol")
    assert (listed.model, listed.details.family, listed.details.parameter_size) == ("smol", "llama", "135M")
    assert running.context_length == 2048 and shown.modelinfo["llama.block_count"] == 30
    assert shown.capabilities == ["completion", "tools"]


def test_ollama_tools(real):
    """Ollama has no tool_choice, and so small a model calls a tool only by example."""
    call = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "weather", "arguments": {"city": "Rome", "days": 1}}}],
    }
    example = [{"role": "user", "content": "What is the weather in Rome?"}, call]
    request = {"model": "smol", "messages": example * 2 + WEATHER, "tools": TOOLS, "options": {"num_predict": 50}}
    whole = ollama_client(real).chat(**request).message.tool_calls
    streamed = [
        each for chunk in ollama_client(real).chat(**request, stream=True) for each in chunk.message.tool_calls or []
    ]
    assert whole == streamed and (whole[0].function.name, whole[0].function.arguments["city"]) == ("weather", "Paris")


def test_each_client_reads_reasoning(serve, tiny):
    server = serve(tiny, "--chat-template", THINKING, "--reasoning-budget", 6, "--temp", 0, "--ignore-eos", "-n", 12)
    message = server.chat(QUESTION, max_tokens=12)["choices"][0]["message"]
    expected = [message["reasoning_content"], message["content"]]
    assert all(expected)
    with anthropic_client(server).messages.stream(
        model="m", messages=QUESTION, max_tokens=12, thinking={"type": "adaptive"}
    ) as s:
        thinking, text = s.get_final_message().content
    assert [thinking.thinking, text.text] == expected
    *_, last = openai_client(server).responses.create(model="m", input=QUESTION, stream=True)
    assert [item.content[0].text for item in last.response.output] == expected
    assert last.response.usage.output_tokens_details.reasoning_tokens == 7
    chunks = [chunk.message for chunk in ollama_client(server).chat("m", QUESTION, think=True, stream=True)]
    assert ["".join(each.thinking or "" for each in chunks), "".join(each.content for each in chunks)] == expected
    assert ollama_client(server).chat("m", QUESTION, think=False).message.thinking is None


def test_errors_have_each_protocol_s_shape(real):
    long = [{"role": "user", "content": "a b " * 2000}]
    with pytest.raises(openai.BadRequestError, match=r"40\d\d tokens > 2048") as caught:
        openai_client(real).chat.completions.create(model="smol", messages=long, stream=True)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: 40\d\d tokens > 2048") as caught:
        anthropic_client(real).messages.create(model="smol", messages=long, max_tokens=1)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")
    with pytest.raises(ollama.ResponseError, match=r"^prompt is too long: 40\d\d tokens > 2048"):
        ollama_client(real).chat("smol", long)
    with pytest.raises(openai.AuthenticationError):
        openai_client(real, "wrong").models.list()
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        anthropic_client(real, "secre").messages.count_tokens(model="smol", messages=QUESTION)
    with pytest.raises(ollama.ResponseError, match="^the API key"):
        ollama_client(real, "secrets").list()
