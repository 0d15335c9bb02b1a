// The routes that watch and drive the server, and its page.
#include <fmt/format.h>

#include <algorithm>

#include "server/protocols/catalogue.h"
#include "server/protocols/common.h"

namespace skerry::server {
namespace {

constexpr std::string_view kPage =
#include "page.inc"
    ;

constexpr const char* kStateNames[] = {"closed", "loading", "fitted", "allocated", "ready", "failed"};

HttpResponse unavailable(const char* status, const std::string& message, double progress) {
  return json_response(error_json(Protocol::llama, {503, message}).add("status", status).add("progress", progress),
                       503);
}

// With several models, the server is well while it can load them, and one that fails is only its own clients' concern.
HttpResponse health(Call& call) {
  const std::vector<ModelStatus> models = call.models.statuses();
  const bool any_ready = std::ranges::count(models, ModelStatus::ready, &ModelStatus::state) > 0;
  for (const ModelStatus& model : models) {
    const double seconds = std::chrono::duration<double>(model.step_time).count();
    if (seconds > call.options.stall_seconds) {
      return unavailable("stalled", fmt::format("a step of {} has not ended in {:.0f} s", model.name, seconds), 1);
    }
    const bool decides = models.size() == 1 || model.state == ModelStatus::ready;
    if (decides && !model.error.empty()) return unavailable("error", model.error, model.progress);
    if (!any_ready && model.state == ModelStatus::loading)
      return unavailable("loading model", "Loading model", model.progress);
  }
  if (!any_ready && models.size() == 1) return unavailable("not loaded", "the model is not loaded", 0);
  return json_response({{"status", "ok"}, {"progress", 1}});
}

Json memory_json(const ModelStatus& model) {
  Json json = {{"model", model.name},
               {"state", kStateNames[model.state]},
               {"progress", model.progress},
               {"devices", Json::array()}};
  if (!model.error.empty()) json.add("error", model.error);
  if (!model.plan) return json.add("bytes", 0);
  const MemoryPlan& plan = *model.plan;
  Json devices = Json::array();
  for (const DeviceBytes& device : plan.devices) {
    devices.push({{"name", device.name},
                  {"bytes", device.total()},
                  {"weight_bytes", device.weights},
                  {"cache_bytes", device.cache},
                  {"working_bytes", device.working}});
  }
  json.set("devices", devices);
  json.add("bytes", plan.bytes()).add("context", plan.sizes.context).add("cache_tokens", plan.sizes.cache_tokens);
  return json.add("layers", plan.layers).add("gpu_layers", plan.gpu_layers);
}

HttpResponse load(Call& call) {
  const std::string& model = call.models.find(call.body.string("model").value_or(""), true);
  call.body.only("operation", {"fit", "alloc", "commit", "close"});
  const std::string operation = call.body.required_string("operation");
  call.body.finish();
  const LoadStep step = operation == "fit" ? LoadStep::fit : operation == "alloc" ? LoadStep::alloc : LoadStep::commit;
  return json_response(
      memory_json(call.models.drive(model, operation == "close" ? std::nullopt : std::optional(step), call.http.gone)));
}

HttpResponse info(Call& call) {
  Json devices = Json::array(), models = Json::array();
  for (const DeviceInfo& device : call.models.devices()) {
    devices.push({{"name", device.name},
                  {"description", device.description},
                  {"total_bytes", device.total_bytes},
                  {"free_bytes", device.free_bytes}});
  }
  for (const ModelStatus& model : call.models.statuses())
    models.push(memory_json(model).add("capabilities", capabilities(call, model)));
  return json_response({{"version", SKERRY_VERSION},
                        {"devices", devices},
                        {"models", models},
                        {"limits",
                         {{"requests", call.options.max_requests()},
                          {"request_bytes", call.options.max_request_bytes},
                          {"body_bytes", HttpServer::kMaxBodyBytes},
                          {"json_depth", Json::kMaxDepth}}}});
}

// Of the first model.
HttpResponse props(Call& call) {
  const ModelStatus model = call.models.statuses().front();
  const bool hears = std::ranges::count(capabilities(call, model), "audio") > 0;
  const Json settings = {{"n_ctx", model.plan ? model.plan->sizes.context : 0}};
  return json_response(
      {{"default_generation_settings", settings},
       {"total_slots", (model.plan ? model.plan->sizes : call.options.models.runner.engine).max_sequences},
       {"model_alias", model.name},
       {"model_path", model.file ? model.file->path.string() : model.source},
       {"chat_template", chat_template(call, model)},
       {"modalities", {{"vision", false}, {"audio", hears}}},
       {"is_sleeping", model.state == ModelStatus::closed},
       {"build_info", "skerry " SKERRY_VERSION}});
}

// Under llama-server's names where it has them, so that dashboards carry over.
HttpResponse metrics(Call& call) {
  const Metrics& counts = call.metrics;
  std::string text;
  const auto add = [&](std::string_view name, const char* help, double value) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n{0} {3}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge", value);
  };
  add("llamacpp:prompt_tokens_total", "Tokens of prompts that were computed.", counts.prompt_tokens);
  add("llamacpp:prompt_seconds_total", "Time until first tokens, summed over requests.", counts.prompt_seconds);
  add("llamacpp:prompt_tokens_seconds", "Their quotient.", rate(counts.prompt_tokens, counts.prompt_seconds));
  add("llamacpp:tokens_predicted_total", "Tokens that were drawn.", counts.generated_tokens);
  add("llamacpp:tokens_predicted_seconds_total", "Time after first tokens, summed over requests.",
      counts.generation_seconds);
  add("llamacpp:predicted_tokens_seconds", "Their quotient.", rate(counts.generated_tokens, counts.generation_seconds));
  add("llamacpp:n_decode_total", "Steps of the engines.", counts.steps);
  add("llamacpp:spec_decode_num_draft_tokens_total", "Tokens that were drafted.", counts.drafted_tokens);
  add("llamacpp:spec_decode_num_accepted_tokens_total", "Those that were accepted.", counts.accepted_tokens);
  add("llamacpp:requests_processing", "Answers that have begun.", counts.drawing);
  add("llamacpp:requests_deferred", "Answers that wait for a first token.",
      std::max<int64_t>(counts.sequences - counts.drawing, 0));
  add("skerry:cached_tokens_total", "Tokens of prompts that were found in the cache.", counts.cached_tokens);
  add("skerry:cancelled_total", "Answers that were given up.", counts.cancelled);
  return {.type = "text/plain; version=0.0.4", .body = text};
}

HttpResponse page(Call& call) {
  if (!call.options.page) throw HttpError(404, "the page is turned off");
  return {.type = "text/html; charset=utf-8",
          .body = std::string(kPage),
          .headers = {{"Content-Security-Policy",
                       "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
                       "connect-src 'self'; frame-ancestors 'none'"}}};
}

const Routes routes(Protocol::llama, {{"GET", "/", Route::open, page},
                                      {"GET", "/health", Route::open, health},
                                      {"GET", "/v1/health", Route::open, health},
                                      {"POST", "/load", Route::status, load},
                                      {"GET", "/info", Route::status, info},
                                      {"GET", "/props", Route::status, props},
                                      {"GET", "/metrics", Route::status, metrics}});

}  // namespace
}  // namespace skerry::server
