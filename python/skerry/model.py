"""Load a language model, and generate or stream text."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, cast

from . import _core

JsonObject = Mapping[str, Any]
Prompt = str | Sequence[int] | Sequence[JsonObject]


class Options(TypedDict, total=False):
    """A sampling option that is left out, or None, takes the value in the model's file, or else the default."""

    max_tokens: int | None
    stop: str | Sequence[str] | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    repeat_last_n: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    logit_bias: Mapping[int, float] | None
    ignore_eos: bool
    json_schema: JsonObject | None
    grammar: str | None
    tools: Sequence[JsonObject] | None
    template_variables: JsonObject | None


def _json(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _convert(options: Mapping[str, object]) -> _core.GenerateOptions:
    converted = _core.GenerateOptions()
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"there is no option named {name!r}; these are: {', '.join(Options.__annotations__)}")
        if value is None:
            continue
        if name == "json_schema":
            value = _json(value)
        target = converted if hasattr(converted, name) else converted.sampling
        try:
            setattr(target, name, [value] if name == "stop" and isinstance(value, str) else value)
        except TypeError:
            raise TypeError(f"{name} cannot be {value!r}") from None
    return converted


class Model:
    """A GGUF file, a folder of safetensors, or a hub name, which is downloaded if need be.

    Threads may share it, and requests that are under way together share batches. A size of 0 is chosen to fit.
    `draft` is "auto", "ngram", "mtp", "none", or a smaller model with the same tokens. The options from `split_mode`
    on divide the model among the devices and the CPU: `gpu_layers` is -ngl, and `cpu_expert_layers` is --n-cpu-moe.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        device: str = "auto",
        threads: int = 0,
        context: int = 0,
        cache_tokens: int = 0,
        batch_tokens: int = 0,
        max_sequences: int = 0,
        cache_type_k: str = "f16",
        cache_type_v: str = "f16",
        snapshot_bytes: int | None = None,
        draft: str | os.PathLike[str] = "auto",
        draft_tokens: int = 0,
        chat_template: str | None = None,
        split_mode: Literal["layer", "tensor", "none"] = "layer",
        tensor_split: Sequence[float] = (),
        gpu_layers: int | None = None,
        cpu_expert_layers: int | None = None,
        gpu_bytes: int = 0,
        bus_speed: float | None = None,
    ) -> None:
        self._model = _core.LanguageModel(
            model,
            device,
            threads,
            context,
            cache_tokens,
            batch_tokens,
            max_sequences,
            cache_type_k,
            cache_type_v,
            snapshot_bytes,
            draft,
            draft_tokens,
            chat_template,
            _core.SplitOptions(split_mode, tensor_split, gpu_layers, cpu_expert_layers, gpu_bytes, bus_speed),
        )

    @property
    def tokenizer(self) -> _core.Tokenizer:
        return self._model.tokenizer()

    @property
    def context(self) -> int:
        return self._model.context()

    @property
    def device(self) -> str:
        return self._model.device()

    def render_chat(
        self,
        messages: Sequence[JsonObject],
        *,
        tools: Sequence[JsonObject] | None = None,
        template_variables: JsonObject | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        """The text that the chat template makes of a conversation."""
        return self._model.chat_text(_json(messages), _json(tools), _json(template_variables), add_generation_prompt)

    def embed(
        self,
        texts: Sequence[str],
        *,
        pooling: Literal["mean", "cls", "last"] | None = None,
        normalize: bool = True,
        truncate: bool = False,
    ) -> list[list[float]]:
        """A vector for each text. One that is longer than the context is an error, unless `truncate` is set."""
        return self._model.embed(texts, pooling, normalize, truncate)

    def rerank(self, query: str, documents: Sequence[str], *, truncate: bool = False) -> list[float]:
        """A reranker's logit for each document: the higher, the better it answers the query."""
        return self._model.rerank(query, documents, truncate)

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> _core.Stream:
        """Continues a text or some tokens, or answers a list of messages. What spells a control token stays text."""
        tools, variables = options.pop("tools", None), options.pop("template_variables", None)
        if isinstance(prompt, bytes | bytearray | Mapping):
            raise TypeError(f"a prompt is a str, a list of tokens or a list of messages, not {type(prompt).__name__}")
        if len(prompt) > 0 and isinstance(prompt[0], Mapping):
            tokens = self._model.chat_prompt(_json(prompt), _json(tools), _json(variables), True)
        elif tools is not None or variables is not None:
            raise TypeError("tools and template_variables need a list of messages")
        elif isinstance(prompt, str):
            tokens = self._model.text_prompt(prompt)
        else:
            tokens = _core.Prompt(cast(Sequence[int], prompt))
        return self._model.stream(tokens, _convert(options))

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> _core.Generation:
        """The whole of what stream() would give."""
        stream = self.stream(prompt, **options)
        try:
            return stream.finish()
        finally:
            stream.cancel()  # a traceback would keep the stream, and so its request, alive
