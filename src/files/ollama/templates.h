// Ollama formats conversations with Go templates or its own code, so some of its files hold no Jinja template. These
// stand in where there is no Go template either. They cover text and audio, and refuse tools.
#pragma once

#include <string_view>

namespace skerry::ollama {

inline constexpr std::string_view kTemplateStart = R"jinja(
{%- if tools %}{{ raise_exception("this file has no template for tools; give it the publisher's") }}{% endif %}
{%- macro body(message) %}
  {%- if message.content is string %}{{ message.content | trim }}
  {%- else %}
    {%- for part in message.content %}{{ '<|audio|>' if part.type == 'audio' else part.text | trim }}{% endfor %}
  {%- endif %}
{%- endmacro %}
{%- set system = messages[0] if messages[0].role in ['system', 'developer'] else none %}
{%- set turns = messages[1:] if system else messages %}
)jinja";

inline constexpr std::string_view kGemma3Template = R"jinja(
{{- bos_token }}
{%- for turn in turns %}
  {{- '<start_of_turn>' + ('model' if turn.role == 'assistant' else 'user') + '\n' }}
  {%- if loop.first and system %}{{ body(system) + '\n\n' }}{% endif %}
  {{- body(turn) + '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %})jinja";

inline constexpr std::string_view kGemma4Template = R"jinja(
{{- bos_token }}
{%- if system or enable_thinking %}
  {{- '<|turn>system\n' + ('<|think|>\n' if enable_thinking else '') + (body(system) if system else '') + '<turn|>\n' }}
{%- endif %}
{%- for turn in turns %}
  {{- '<|turn>' + ('model' if turn.role == 'assistant' else 'user') + '\n' }}
  {{- body(turn).split('<channel|>')[-1] | trim if turn.role == 'assistant' else body(turn) }}{{ '<turn|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn>model\n' }}{% endif %})jinja";

// The larger Gemma 4 models start with an empty thought when they are not to think.
inline constexpr std::string_view kGemma4EmptyThought = R"jinja(
{%- if add_generation_prompt and not enable_thinking %}{{ '<|channel>thought\n<channel|>' }}{% endif %})jinja";

// Ollama lets a model think unless it is told not to, where Gemma 4's template must be told to.
inline constexpr std::string_view kThinksByDefault = "{%- set enable_thinking = enable_thinking | default(true) %}";

inline constexpr std::string_view kHarmonyTemplate = R"jinja(
{{- '<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\n' }}
{{- 'Current date: ' + strftime_now('%Y-%m-%d') + '\n\nReasoning: ' + (reasoning_effort or 'medium') + '\n\n' }}
{{- '# Valid channels: analysis, commentary, final. Channel must be included for every message.<|end|>' }}
{%- if system %}{{ '<|start|>developer<|message|># Instructions\n\n' + body(system) + '\n\n<|end|>' }}{% endif %}
{%- for turn in turns %}
  {{- '<|start|>' + ('assistant<|channel|>final' if turn.role == 'assistant' else 'user') + '<|message|>' }}
  {{- body(turn) + '<|end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant' }}{% endif %})jinja";

}  // namespace skerry::ollama
