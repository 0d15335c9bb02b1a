// What each protocol says of the served models. None of it loads one.
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "files/encoders.h"
#include "files/tokenizer_keys.h"
#include "server/protocols/catalogue.h"
#include "server/protocols/common.h"

namespace skerry::server {
namespace {

using Calendar = std::chrono::system_clock;

// Clients choose what to send by this number. It is that of the release whose API the routes follow.
constexpr const char* kOllamaVersion = "0.13.0";

struct Facts {
  explicit Facts(const ModelStatus& model) {
    if (!model.file) return;
    const ModelFile& file = *model.file;
    std::map<Type, size_t> bytes_by_type;
    for (const FileTensor& tensor : file.tensors) {
      parameters += tensor.shape.elements();
      bytes += byte_size(tensor.type, tensor.shape.elements());
      bytes_by_type[tensor.type] += byte_size(tensor.type, tensor.shape.elements());
    }
    const auto most = std::ranges::max_element(bytes_by_type, {}, [](const auto& entry) { return entry.second; });
    if (most != bytes_by_type.end()) type = fmt::format("{}", most->first);
    for (char& letter : type) letter = static_cast<char>(std::toupper(letter));
    family = file.metadata.find<std::string>("general.architecture").value_or("");
    context = file.metadata.find<int64_t>(family + ".context_length").value_or(0);
    struct stat entry{};
    if (stat(file.path.c_str(), &entry) == 0) modified = entry.st_mtime;
  }

  std::string family, type;
  int64_t parameters = 0, context = 0;
  size_t bytes = 0;
  std::time_t modified = 0;
};

// With the members of OpenAI's model, Anthropic's and llama-server's.
Json model_json(const ModelStatus& model) {
  const Facts facts(model);
  return {{"id", model.name},
          {"object", "model"},
          {"created", facts.modified},
          {"owned_by", "skerry"},
          {"type", "model"},
          {"display_name", model.name},
          {"lifecycle", "active"},
          {"created_at", iso_time(Calendar::from_time_t(facts.modified))},
          {"meta", {{"n_ctx_train", facts.context}, {"n_params", facts.parameters}, {"size", facts.bytes}}}};
}

HttpResponse list_models(Call& call) {
  Json data = Json::array();
  for (const ModelStatus& model : call.models.statuses()) data.push(model_json(model));
  return json_response({{"object", "list"},
                        {"data", data},
                        {"has_more", false},
                        {"first_id", data.items().front()["id"]},
                        {"last_id", data.items().back()["id"]}});
}

HttpResponse one_model(Call& call) {
  const std::string name = call.http.path.substr(std::string_view("/v1/models/").size());
  return json_response(model_json(call.models.describe(call.models.find(name))));
}

Json details_json(const Facts& facts) {
  const double millions = static_cast<double>(facts.parameters) / 1e6;
  return {
      {"parent_model", ""},
      {"format", "gguf"},
      {"family", facts.family},
      {"families", Json::array_of(facts.family)},
      {"parameter_size", millions < 1000 ? fmt::format("{:.0f}M", millions) : fmt::format("{:.1f}B", millions / 1000)},
      {"quantization_level", facts.type}};
}

Json listing(const ModelStatus& model) {
  const Facts facts(model);
  // Only an identifier: a hash of the weights would have to read them.
  const size_t hash = std::hash<std::string>()(fmt::format("{} {} {}", model.source, facts.bytes, facts.modified));
  return {{"name", model.name},
          {"model", model.name},
          {"modified_at", iso_time(Calendar::from_time_t(facts.modified))},
          {"size", facts.bytes},
          {"digest", fmt::format("{0:016x}{0:016x}{0:016x}{0:016x}", hash)},
          {"details", details_json(facts)}};
}

HttpResponse tags(Call& call) {
  Json models = Json::array();
  for (const ModelStatus& model : call.models.statuses()) models.push(listing(model));
  return json_response({{"models", models}});
}

HttpResponse running(Call& call) {
  constexpr std::chrono::years kForGood(100);
  Json models = Json::array();
  for (const ModelStatus& model : call.models.statuses()) {
    if (model.state != ModelStatus::ready) continue;
    const MemoryPlan& plan = *model.plan;
    Json json = listing(model);
    json.set("size", plan.bytes()).add("size_vram", plan.gpu_bytes()).add("context_length", plan.sizes.context);
    models.push(json.add("expires_at", iso_time(model.expiry.value_or(Calendar::now() + kForGood))));
  }
  return json_response({{"models", models}});
}

HttpResponse show(Call& call) {
  const std::optional<std::string> name = call.body.string("name");
  const ModelStatus model =
      call.models.describe(name && call.body.take("model").is_null() ? call.models.find(*name) : call.model());
  const bool verbose = call.body.boolean("verbose").value_or(false);
  const Facts facts(model);
  Json info = Json::object();
  for (const auto& [key, value] : model.file->metadata.entries()) {
    if (key.starts_with(tokenizer_keys::kChatTemplate)) continue;
    info.add(key, std::visit(
                      [&]<class T>(const T& each) {
                        if constexpr (requires { each.data(); } && !std::is_same_v<T, std::string>) {
                          return verbose || !key.starts_with("tokenizer.") ? Json(each) : Json();
                        } else {
                          return Json(each);
                        }
                      },
                      value));
  }
  return json_response({{"modelfile", "FROM " + model.source + "\n"},
                        {"parameters", ""},
                        {"template", chat_template(call, model)},
                        {"details", details_json(facts)},
                        {"model_info", info.set("general.parameter_count", facts.parameters)},
                        {"capabilities", capabilities(call, model)},
                        {"modified_at", iso_time(Calendar::from_time_t(facts.modified))}});
}

HttpResponse version(Call&) { return json_response({{"version", kOllamaVersion}}); }

const Routes openai(Protocol::openai, {{"GET", "/v1/models", Route::status, list_models},
                                       {"GET", "/models", Route::status, list_models},
                                       {"GET", "/v1/models/*", Route::status, one_model}});
const Routes ollama(Protocol::ollama, {{"GET", "/api/tags", Route::status, tags},
                                       {"GET", "/api/ps", Route::status, running},
                                       {"POST", "/api/show", Route::status, show},
                                       {"GET", "/api/version", Route::status, version}});

}  // namespace

std::string chat_template(const Call& call, const ModelStatus& model) {
  return call.options.models.runner.chat_template.value_or(model.file ? ChatTemplate::source_of(model.file->metadata)
                                                                      : "");
}

std::vector<std::string> capabilities(const Call& call, const ModelStatus& model) {
  if (!model.file) return {};
  const Metadata& metadata = model.file->metadata;
  if (model.file->find("cls.output.weight") != nullptr) return {"reranking"};
  const bool causal = metadata.find<bool>(Facts(model).family + ".attention.causal").value_or(true);
  if (!causal || find_pooling(metadata)) return {"embedding"};
  std::vector<std::string> names{"completion"};
  const std::string source = chat_template(call, model);
  if (!source.empty()) names.emplace_back("tools");
  if (!AnswerFormat::of_template(source).reasoning_open.empty()) names.emplace_back("thinking");
  if (has_audio_encoder(*model.file)) names.emplace_back("audio");
  return names;
}

}  // namespace skerry::server
