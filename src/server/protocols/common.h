// What several protocols spell alike.
#pragma once

#include "server/generation.h"

namespace skerry::server {

// The sampling options and `stop`, under llama-server's names, which the others share.
void read_sampling(Fields& fields, Task& task);
// All else that llama-server takes beside a prompt or messages, on its own routes and on OpenAI's.
void read_llama_options(Fields& fields, Task& task);

// -1 means no limit.
void read_max_tokens(Fields& fields, Fields::Keys keys, Task& task);
void read_stop(Fields& fields, std::string_view key, Task& task);
void read_alternatives(Fields& fields, std::string_view key, Task& task);
// One prompt or several, each a text or an array of tokens.
std::vector<Json> read_prompts(Fields& fields, std::string_view key);

void set_thinking(Task& task, bool thinks);
void read_effort(Fields& fields, std::string_view key, Task& task);

// Is also told how much text has come before the part.
using PartReader = std::function<bool(Fields& part, const std::string& type, size_t place)>;
// A string, or an array of parts that have a text. `other` may read a part of another type, or else it is refused.
std::string read_text(Fields& fields, std::string_view key, const PartReader& other = {});
Tool read_tool(Fields& fields, std::string_view schema_key = "parameters");
// An object, or a string that holds one.
Json read_arguments(Fields& fields, std::string_view key);

// OpenAI's chat has these, and so do Ollama's and the responses.
void read_messages(Fields& fields, Task& task);
std::vector<Tool> read_tools(Fields& fields);
void read_tool_choice(Fields& fields, Task& task);
void read_format(Fields format, Task& task);
// The whole of a request to /v1/chat/completions.
Task read_chat(Call& call);

inline double rate(double tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; }

Json bytes_json(std::string_view bytes);
Json logprobs_json(const std::vector<ScoredToken>& tokens, bool with_ids = false);
Json timings_json(const Usage& usage);

std::string iso_time(std::chrono::system_clock::time_point time);

}  // namespace skerry::server
