#include "server/generation.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "server/submission.h"

namespace skerry::server {
namespace {

constexpr std::chrono::seconds kLongestSilence(10);  // after which a proxy might give up on a stream
constexpr float kLeastLogprob = -9999;
constexpr size_t kPromptCopies = 2;  // for each answer: in its request, and in its sequence

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

ReasoningLimit reasoning_limit(const Tokenizer& tokenizer, const AnswerFormat& format, Reasoning start, int budget) {
  const auto tokens_of = [&](std::string_view marker) { return tokenizer.encode({{{std::string(marker), true}}}); };
  const std::optional<Token> closer = tokenizer.find(format.reasoning_close);
  require(closer.has_value(), "a budget for reasoning needs {} to be a token of the model", format.reasoning_close);
  return {budget, start == Reasoning::open ? std::nullopt : std::optional(tokens_of(format.reasoning_open).back()),
          *closer};
}

Stop stop_of(FinishReason reason) {
  if (reason == FinishReason::max_tokens) return Stop::max_tokens;
  if (reason == FinishReason::context_full) return Stop::context_full;
  return reason == FinishReason::stop_string ? Stop::stop_string : Stop::end;
}

class Generation {
 public:
  Generation(Call& call, Task task)
      : task_(std::move(task)),
        submission_(call, call.acquire(task_.keep_alive)),
        tokenizer_(submission_.runner().engine().tokenizer()),
        reply_{.model = task_.model,
               .id = random_id(),
               .created = std::time(nullptr),
               .load_seconds = seconds_since(began_)} {
    const int context = submission_.runner().plan().sizes.context;
    require(task_.least_context <= context, "num_ctx: the context holds only {} tokens, not {}", context,
            task_.least_context);
    const size_t answers = std::max<size_t>(task_.prompts.size(), 1) * task_.choices;
    require(answers <= Task::kMaxAnswers, "{} answers are past the limit of {} for one request", answers,
            Task::kMaxAnswers);
    prepare();
    for (const std::vector<Token>& prompt : reply_.prompts) {
      task_.request.prompt = prompt;
      submission_.check(task_.request);
      reply_.prompt_tokens += static_cast<int>(prompt.size());
    }
    call.memory.add(sizeof(Token) * reply_.prompt_tokens * task_.choices * kPromptCopies);
    const bool parses_calls = task_.demands.calls != AnswerDemands::Calls::none;
    for (int index = 0; index < static_cast<int>(answers); ++index) {
      reply_.answers.push_back({index});
      choices_.push_back({{format_, reasoning_, parses_calls ? tools_ : std::span<const Tool>()}});
    }
    for (size_t prompt = 0; prompt < reply_.prompts.size(); ++prompt) submit(static_cast<int>(prompt) * task_.choices);
  }

  const Reply& reply() const { return reply_; }
  bool pending() const { return submission_.pending(); }

  // What has come within a moment.
  std::vector<Answer> next() {
    std::vector<Answer> deltas;
    for (const Update& update : submission_.updates()) deltas.push_back(digest(update));
    reply_.seconds = seconds_since(began_);
    return deltas;
  }

  void record(Answer delta) {
    Answer& answer = reply_.answers[delta.index];
    for (AnswerPart& part : delta.parts) append_part(answer.parts, std::move(part));
    answer.tokens.insert(answer.tokens.end(), delta.tokens.begin(), delta.tokens.end());
    std::ranges::move(delta.logprobs, std::back_inserter(answer.logprobs));
    answer.stop = delta.stop, answer.stop_string = delta.stop_string, answer.usage = delta.usage;
  }

 private:
  struct Choice {
    AnswerParser parser;
    bool started = false;
    int calls = 0, reasoning_tokens = 0;
  };

  void prepare() {
    Request& request = task_.request;
    for (const Json& prompt : task_.prompts) {
      submission_.check_length(reply_.prompts.emplace_back(submission_.runner().encode(prompt)));
    }
    if (task_.prompts.empty()) prepare_chat();
    for (const std::string& spelling : task_.shown) {
      if (const std::optional<Token> token = tokenizer_.find(spelling)) request.shown.push_back(*token);
    }
    request.grammar =
        answer_grammar(submission_.runner().engine().grammars(), format_, reasoning_, tools_, task_.demands);
  }

  void prepare_chat() {
    const Runner& runner = submission_.runner();
    tools_ = task_.conversation.tools;
    const ChatPrompt prompt = runner.render(std::move(task_.conversation));
    const std::vector<Token> tokens = runner.encode(prompt);
    std::vector<Token>& all = reply_.prompts.emplace_back(runner.encode(task_.context));
    const bool repeats_bos = !all.empty() && tokenizer_.adds_bos();
    all.insert(all.end(), tokens.begin() + (repeats_bos ? 1 : 0), tokens.end());
    format_ = runner.prompter().format();
    reasoning_ = prompt.reasoning;

    Request& request = task_.request;
    if (!task_.sounds.empty()) {
      request.prompt = std::move(all);
      runner.ears().insert(submission_.hear(task_.sounds), request);
      all = request.prompt;
    }
    request.starts_text = !prompt.continues;
    request.shown = format_.shown_tokens(tokenizer_);
    if (format_.syntax == CallSyntax::gemma) request.stop.emplace_back(markers::kGemmaResponse);
    if (task_.reasoning_budget && !format_.reasoning_open.empty() && reasoning_ != Reasoning::closed) {
      request.reasoning_limit = reasoning_limit(tokenizer_, format_, reasoning_, *task_.reasoning_budget);
    }
  }

  void submit(int index) {
    Request request = task_.request;
    request.prompt = reply_.prompts[index / task_.choices];
    std::optional<int64_t>& seed = request.sampling.seed;
    if (seed && *seed != -1) *seed ^= int64_t{index % task_.choices} << 40;
    submission_.submit(index, std::move(request), task_.logprobs);
  }

  ScoredToken scored(const TokenLogprob& drawn) const {
    return {drawn.token, std::string(drawn.token < tokenizer_.size() ? tokenizer_.bytes(drawn.token) : ""),
            drawn.logprob >= kLeastLogprob ? drawn.logprob : kLeastLogprob};
  }

  Answer digest(const Update& update) {
    Choice& choice = choices_[update.index];
    // A prompt's other answers start once it is in the cache.
    if (!std::exchange(choice.started, true) && update.index % task_.choices == 0) {
      for (int other = 1; other < task_.choices; ++other) submit(update.index + other);
    }
    Answer delta{update.index};
    if (update.token) {
      delta.tokens = {*update.token};
      choice.reasoning_tokens += choice.parser.is_reasoning() ? 1 : 0;
    }
    if (!update.logprobs.empty() && std::ranges::count(tokenizer_.end_of_generation_tokens(), *update.token) == 0) {
      ScoredToken& drawn = delta.logprobs.emplace_back(scored(update.logprobs[0]));
      for (const TokenLogprob& other : std::span(update.logprobs).subspan(1))
        drawn.alternatives.push_back(scored(other));
    }
    add_parts(choice, choice.parser.push(update.text), delta);
    if (!update.completion) return delta;

    const Completion& done = *update.completion;
    add_parts(choice, choice.parser.finish(), delta);
    delta.stop = stop_of(done.reason);
    if (choice.calls > 0 && (!delta.was_cut_off() || !task_.demands.parallel_calls)) delta.stop = Stop::tool_calls;
    if (delta.stop == Stop::stop_string) delta.stop_string = done.stop_string;
    delta.usage = {done.prompt_tokens,      done.reused_tokens,  static_cast<int>(done.tokens.size()),
                   choice.reasoning_tokens, done.prompt_seconds, done.generation_seconds,
                   done.drafted_tokens,     done.accepted_tokens};
    return delta;
  }

  void add_parts(Choice& choice, std::vector<AnswerPart> parts, Answer& delta) {
    for (AnswerPart& part : parts) {
      if (choice.calls > 0 && !task_.demands.parallel_calls) return;
      if (part.kind == AnswerPart::call) {
        ++choice.calls;
        part.tool_call.id = "call_" + random_id();
        if (!task_.demands.parallel_calls && !task_.request.grammar) submission_.cancel(delta.index);
      }
      append_part(delta.parts, std::move(part));
    }
  }

  Clock::time_point began_ = Clock::now();
  Task task_;
  Submission submission_;
  const Tokenizer& tokenizer_;
  Reply reply_;
  AnswerFormat format_;
  Reasoning reasoning_ = Reasoning::closed;
  std::vector<Tool> tools_;
  std::vector<Choice> choices_;
};

void stream(Generation& generation, Writer& writer, Protocol protocol, const HttpResponse::Send& send) {
  const Reply& reply = generation.reply();
  try {
    Clock::time_point last_sent = Clock::now();
    for (std::string text = writer.begin(reply); send(text) && generation.pending();) {
      text.clear();
      for (const Answer& delta : generation.next()) {
        generation.record(delta);
        text += writer.add(reply, delta);
      }
      if (!generation.pending()) text += writer.end(reply);
      if (text.empty() && protocol != Protocol::ollama && Clock::now() > last_sent + kLongestSilence) text = ":\n\n";
      if (!text.empty()) last_sent = Clock::now();
    }
  } catch (const std::exception& error) {
    send(writer.fail(reply, error_json(protocol, as_http_error(error))));
  }
}

}  // namespace

std::string Writer::fail(const Reply&, const Json& error) { return event(error); }

std::string event(const Json& data) { return "data: " + data.dump() + "\n\n"; }
std::string named_event(const Json& data) { return "event: " + data["type"].text() + "\n" + event(data); }

HttpResponse generate(Call& call, Task task, std::shared_ptr<Writer> writer) {
  call.body.finish();
  const bool streams = task.stream;
  const auto generation = std::make_shared<Generation>(call, std::move(task));
  if (streams) {
    return {.type = call.protocol == Protocol::ollama ? "application/x-ndjson" : "text/event-stream",
            .stream = [generation, writer = std::move(writer), protocol = call.protocol](
                          const HttpResponse::Send& send) { stream(*generation, *writer, protocol, send); },
            .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}};
  }
  while (generation->pending()) {
    for (Answer& delta : generation->next()) generation->record(std::move(delta));
  }
  return json_response(writer->whole(generation->reply()));
}

}  // namespace skerry::server
