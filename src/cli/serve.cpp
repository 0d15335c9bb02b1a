#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include "base/log.h"
#include "cli/audio_options.h"
#include "cli/model_options.h"
#include "cli/text_file.h"
#include "engine/drafting_model.h"
#include "files/encoders.h"
#include "files/hub.h"
#include "server/server.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {
namespace {

constexpr const char* kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

// A file is known by its name without the folder, the extension or a shard's number.
std::string name_of(const std::string& source) {
  if (!source.ends_with(".gguf") && !std::filesystem::exists(source)) return source;
  std::filesystem::path path = std::filesystem::absolute(source).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  const std::string name = path.extension() == ".gguf" ? path.stem() : path.filename();
  return name.substr(0, name.rfind("-00001-of-"));
}

class Serve : public Command {
 public:
  void declare(Options& options) override {
    declare_access(options);
    declare_models(options);
    declare_answers(options);
    declare_inherited(options);
  }

  void run() override {
    settle_models();
    settle_access();
    settle_answers();
    server::serve(server_);
  }

 private:
  void declare_models(Options& options) {
    EngineOptions& engine = server_.models.runner.engine;
    options.add("MODEL", sources_,
                "GGUF files, folders of safetensors, or names on the hub or in Ollama. Several load on demand");
    options.add("-m,--model,-hf,--hf-repo", flagged_sources_, "The same as MODEL").value_name("MODEL");
    options.add("-a,--alias", aliases_, "What clients call each model, in order [its file's name]").value_name("NAME");
    projector_.declare(options);
    device_.declare(options);
    split_.declare(options);
    options
        .add("-c,--ctx-size", context_,
             "Tokens in the cache, which all requests share; 0 for the largest context that fits")
        .range(0, EngineOptions::kMaxContext);
    options.add("-np,--parallel", parallel_, "The most requests that run at once; -1 for 256")
        .range(-1, EngineOptions::kMaxSequences);
    options
        .add("-b,--batch-size", engine.batch_tokens,
             "The most tokens in one step; 0 for 512 on the CPU and 2048 on a GPU")
        .range(0, EngineOptions::kMaxBatchTokens);
    options.add("-ub,--ubatch-size", micro_batch_, "The same; the smaller of the two counts")
        .range(0, EngineOptions::kMaxBatchTokens);
    options.add("-mg,--main-gpu", main_gpu_, "The same as --device cuda:N").range(0, 1024);
    declare_cache_types(options, engine);
    declare_draft(options, engine, "auto");
    options.add("--pooling", pooling_, "How embeddings pool a text [the file's]")
        .choices({"mean", "cls", "last", "rank"});
    options.add("--models-max", server_.models.max_loaded, "The most models loaded at once; 0 for as many as fit")
        .range(0, 4096);
    options.add("--lazy", server_.models.lazy, "Load nothing until a request or POST /load asks for it");
    options.add("--offline", offline_, "Download nothing");
    options.add("--stall-timeout", server_.stall_seconds, "Seconds in one step after which /health reports a stall")
        .range(0.001, 1e6);
  }

  void declare_access(Options& all) {
    Options options = all.under("ACCESS");
    server::Access& access = server_.access;
    options.add("--host", access.host, "The address to listen on");
    options.add("--port", server_.port, "The port; 0 for any that is free").range(0, 65535);
    options.add("--api-key", keys_, "Keys that clients must send, separated by commas").value_name("KEY");
    options.add("--api-key-file", key_file_, "A file of such keys, one to a line").value_name("FILE");
    options.add("--no-api-key", keyless_, "Serve other machines even with no key");
    options.add("--allow-host", access.hosts, "A name by which clients reach this server, or *; may be repeated")
        .value_name("NAME");
    options.add("--allow-origin", access.origins, "A web origin that may call this server, or *; may be repeated")
        .value_name("URL");
    options.add("--max-queue", server_.max_queue, "Requests that may wait beyond -np; more get 429").range(0, 8192);
    options
        .add("--max-request-mib", request_mib_,
             "Memory for all requests under way; more get 503 [a quarter of the machine's]")
        .range(1, 1 << 30);
    options.add("--no-webui,--no-ui", no_page_, "Serve no chat page");
  }

  void declare_answers(Options& all) {
    Options options = all.under("ANSWERS");
    options.add("--chat-template", server_.models.runner.chat_template,
                "Jinja in place of the model's template, or chatml");
    options.add("--chat-template-file", template_file_, "The same, from a file").value_name("FILE");
    options.add("--chat-template-kwargs", variables_, R"(Template variables, as in {"enable_thinking": false})")
        .value_name("JSON");
    options.add("--reasoning", reasoning_, "Whether a model reasons unless a request says")
        .choices({"on", "off", "auto"});
    options.add("--reasoning-budget", budget_, "The most tokens of reasoning; -1 for no limit")
        .range(-1, server::Fields::kMaxInt);
    options
        .add("-n,--predict,--n-predict", max_tokens_,
             "The most tokens in an answer unless a request says; -1 for no limit")
        .range(-1, server::Fields::kMaxInt);
    declare_sampling(options, server_.defaults.request.sampling);
  }

  // Scripts and Ollama pass these to llama-server. They are taken at the values that describe what is done anyway.
  void declare_inherited(Options& all) {
    Options options = all.under("FOR SCRIPTS THAT START LLAMA-SERVER");
    options.add(
        "--jinja,--metrics,--embedding,--embeddings,--rerank,--reranking,-cb,--cont-batching,--no-context-shift,"
        "--no-log-prefix,--no-log-timestamps,--cache-prompt",
        always_, "Always so");
    options.add("--no-jinja", no_jinja_, "Taken beside --chat-template chatml");
    options.add("-fa,--flash-attn", unused_[0], "Always on").choices({"on", "auto"});
    options.add("--reasoning-format", unused_[1], "Reasoning always comes apart from the answer")
        .choices({"auto", "deepseek"});
    options.add("--log-verbosity", unused_[2], "SKERRY_LOG sets the level").value_name("N");
    options.add("--keep", unused_[3], "Nothing is ever dropped from a context").value_name("N");
    options.add("--context-shift", context_shift_, "Declined with a warning: an answer ends where the context does");
  }

  // A server outlives a load that fails, so a mistyped name is caught here.
  void require_at_hand(const std::string& source) const {
    if (!server_.models.lazy && !is_hub_name(source)) resolve_model(source);
    require(!offline_ || std::filesystem::exists(source) ||
                std::ranges::count(cached_models(), source, &CachedModel::name) > 0,
            "--offline: {} is not on this machine", source);
  }

  void settle_models() {
    sources_.insert(sources_.end(), flagged_sources_.begin(), flagged_sources_.end());
    require_usage(!sources_.empty(), "MODEL is required");
    require_usage(aliases_.size() <= sources_.size(), "--alias is given more often than there are models");
    require_usage(!projector_.name || sources_.size() == 1, "--mmproj goes with a single model");
    server_.models.add_encoders = [this](ModelFile& file) {
      if (!has_audio_encoder(file)) add_audio_encoder(projector_.open(file), file);
    };
    if (projector_.name) require_at_hand(*projector_.name);
    if (request_mib_) server_.max_request_bytes = static_cast<size_t>(*request_mib_) << 20;
    server_.models.watch_download = [] { return progress_bar(); };
    std::set<std::string> names;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const std::string &source = sources_[i], name = i < aliases_.size() ? aliases_[i] : name_of(source);
      require_usage(names.insert(name).second, "two models are named " + name + "; --alias tells them apart");
      require_at_hand(source);
      server_.models.sources.push_back({name, source});
    }

    server::RunnerOptions& runner = server_.models.runner;
    runner.device = main_gpu_ ? "cuda:" + std::to_string(*main_gpu_) : device_.name;
    runner.threads = device_.threads;
    EngineOptions& engine = runner.engine;
    engine.split = split_.options();
    if (names_draft_model(engine.draft)) {
      require_usage(sources_.size() == 1, "a draft model goes with a single model");
      require_at_hand(engine.draft);
    }
    if (parallel_ > 0) engine.max_sequences = parallel_;
    // For llama-server, -c is the sum over -np requests, and so may be far past the model's own context.
    (parallel_ > 1 ? engine.cache_tokens : engine.context) = context_;
    if (micro_batch_ > 0 && (engine.batch_tokens == 0 || micro_batch_ < engine.batch_tokens))
      engine.batch_tokens = micro_batch_;
    if (pooling_ && pooling_ != "rank") server_.pooling = pooling_named(*pooling_);
    if (context_shift_)
      log(LogLevel::warn, "--context-shift is not supported: an answer that fills the context ends there");
  }

  void settle_access() {
    server::Access& access = server_.access;
    if (key_file_) keys_.push_back(read_saved_text(*key_file_));
    for (std::string& list : keys_) {
      const size_t before = access.keys.size();
      std::ranges::replace(list, ',', '\n');
      std::istringstream lines(list);
      for (std::string line; std::getline(lines, line);) {
        if (!trimmed(line).empty()) access.keys.emplace_back(trimmed(line));
      }
      require_usage(access.keys.size() > before, "an API key is empty");
    }
    require_usage(
        server::is_loopback(access.host) || !access.keys.empty() || keyless_,
        "anyone who can reach " + access.host + " could use the server: give --api-key, or --no-api-key to allow that");
    server_.page = !no_page_;
  }

  void settle_answers() {
    std::optional<std::string>& source = server_.models.runner.chat_template;
    require_usage(!no_jinja_ || source == "chatml", "--no-jinja is supported only beside --chat-template chatml");
    if (source == "chatml") source = kChatMl;
    require_usage(!source || source->find('{') != std::string::npos, "--chat-template: expected Jinja or chatml");
    read_option_file("--chat-template", template_file_, source);
    server::Task& defaults = server_.defaults;
    Json& variables = defaults.conversation.variables = template_variables(variables_);
    if (reasoning_ != "auto" || budget_ == 0) variables.set("enable_thinking", reasoning_ == "on" && budget_ != 0);
    if (budget_ >= 0) defaults.reasoning_budget = budget_;
    if (max_tokens_ >= 0) defaults.request.max_tokens = max_tokens_;
  }

  server::ServerOptions server_;
  std::optional<int> request_mib_;
  DeviceChoice device_;
  SplitChoice split_;
  ProjectorChoice projector_;
  std::vector<std::string> sources_, flagged_sources_, aliases_, keys_;
  std::optional<std::string> key_file_, template_file_, pooling_, unused_[4];
  std::string variables_ = "{}", reasoning_ = "auto";
  std::optional<int> main_gpu_;
  int context_ = 0, parallel_ = -1, micro_batch_ = 0, budget_ = -1, max_tokens_ = -1;
  bool offline_ = false, keyless_ = false, no_page_ = false, always_ = false, no_jinja_ = false, context_shift_ = false;
};

const Registration<Serve> registration({
    .name = "serve",
    .summary = "Serve models to clients of OpenAI, Anthropic, Ollama and llama-server",
    .example = "skerry serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
               "skerry serve chat.gguf embed.gguf --host 0.0.0.0 --api-key-file keys.txt",
});

}  // namespace
}  // namespace skerry::cli
