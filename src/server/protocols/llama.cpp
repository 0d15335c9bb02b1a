// llama-server's own routes for text.
#include <algorithm>

#include "server/long_text.h"
#include "server/protocols/common.h"
#include "text/tokenizer/utf8.h"

namespace skerry::server {
namespace {

class CompletionWriter : public Writer {
 public:
  explicit CompletionWriter(bool returns_tokens) : returns_tokens_(returns_tokens) {}

  Json whole(const Reply& reply) override {
    Json all = Json::array();
    for (const Answer& answer : reply.answers) all.push(object(reply, answer, returns_tokens_));
    return all.size() == 1 ? all.items()[0] : all;
  }

  // Clients take no text from the event that says stop.
  std::string add(const Reply& reply, const Answer& delta) override {
    std::string out;
    if (!delta.tokens.empty() || !delta.parts.empty())
      out = event(object(reply, {delta.index, delta.parts, delta.tokens, delta.logprobs}, true));
    if (delta.stop)
      out += event(object(reply, {delta.index, {}, {}, {}, delta.stop, delta.stop_string, delta.usage}, true));
    return out;
  }

 private:
  static Json object(const Reply& reply, const Answer& answer, bool with_tokens) {
    Json json = {{"index", answer.index},
                 {"content", answer.text()},
                 {"tokens", with_tokens ? Json(answer.tokens) : Json::array()},
                 {"stop", answer.stop.has_value()}};
    if (!answer.logprobs.empty()) json.add("completion_probabilities", logprobs_json(answer.logprobs, true));
    if (!answer.stop) return json;
    json.add("model", reply.model)
        .add("stop_type", answer.was_cut_off()               ? "limit"
                          : answer.stop == Stop::stop_string ? "word"
                                                             : "eos");
    json.add("stopping_word", answer.stop_string).add("truncated", answer.stop == Stop::context_full);
    json.add("tokens_predicted", answer.usage.generated).add("tokens_evaluated", answer.usage.prompt);
    return std::move(json.add("tokens_cached", answer.usage.cached).add("timings", timings_json(answer.usage)));
  }

  bool returns_tokens_;
};

HttpResponse completion(Call& call) {
  Task task = call.task();
  task.prompts = read_prompts(call.body, "prompt");
  read_llama_options(call.body, task);
  const bool returns_tokens = call.body.boolean("return_tokens").value_or(false);
  return generate(call, std::move(task), std::make_shared<CompletionWriter>(returns_tokens));
}

HttpResponse tokenize(Call& call) {
  Fields& body = call.body;
  const std::string content = body.string("content").value_or("");
  const EncodeOptions options{body.boolean("add_special").value_or(false),
                              body.boolean("parse_special").value_or(true)};
  const bool with_pieces = body.boolean("with_pieces").value_or(false);
  const Models::Lease runner = call.acquire();
  body.finish();
  const Tokenizer& tokenizer = runner->engine().tokenizer();
  const int values_each = with_pieces ? 8 : 1;
  const int limit = Json::kMaxValues / values_each;
  const std::vector<Token> encoded = tokenizer.encode(at_most_enough(tokenizer, content, limit), options);
  require(std::ssize(encoded) <= limit, "the text is past the limit of {} tokens", limit);
  call.memory.add(encoded.size() * MemoryClaim::kValueBytes * values_each);
  Json tokens = Json::array();
  for (const Token token : encoded) {
    const std::string_view piece = tokenizer.bytes(token);
    tokens.push(with_pieces
                    ? Json{{"id", token}, {"piece", to_valid_utf8(piece) == piece ? Json(piece) : bytes_json(piece)}}
                    : Json(token));
  }
  return json_response(Json::object().add("tokens", std::move(tokens)));
}

HttpResponse detokenize(Call& call) {
  const Json& tokens = call.body.array("tokens");
  const Models::Lease runner = call.acquire();
  call.body.finish();
  const Tokenizer& tokenizer = runner->engine().tokenizer();
  if (!std::ranges::all_of(tokens.items(), &Json::is_number)) call.body.refuse("tokens", "expected numbers");
  return json_response({{"content", tokens.is_null() ? "" : tokenizer.decode(runner->encode(tokens), true)}});
}

HttpResponse apply_template(Call& call) {
  Task task = read_chat(call);
  call.body.finish();
  return json_response({{"prompt", text_of(call.acquire()->render(std::move(task.conversation)))}});
}

const Routes routes(Protocol::llama, {{"POST", "/completion", Route::work, completion},
                                      {"POST", "/completions", Route::work, completion},
                                      {"POST", "/tokenize", Route::work, tokenize},
                                      {"POST", "/detokenize", Route::work, detokenize},
                                      {"POST", "/apply-template", Route::work, apply_template}});

}  // namespace
}  // namespace skerry::server
