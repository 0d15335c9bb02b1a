#include "server/call.h"

namespace skerry::server {
namespace {

const char* error_type(Protocol protocol, int status) {
  const bool is_anthropic = protocol == Protocol::anthropic;
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 413 && is_anthropic) return "request_too_large";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return is_anthropic ? "overloaded_error" : "unavailable_error";
  if (status >= 500) return is_anthropic ? "api_error" : "server_error";
  return "invalid_request_error";
}

}  // namespace

Json error_json(Protocol protocol, const HttpError& error) {
  if (protocol == Protocol::ollama) return {{"error", error.what()}};
  Json inner = {{"message", error.what()}, {"type", error_type(protocol, error.status)}};
  if (protocol == Protocol::anthropic) return {{"type", "error"}, {"error", inner}};
  if (protocol == Protocol::openai) inner.add("param", nullptr).add("code", nullptr);
  for (const std::string& key : error.details.keys()) inner.set(key, error.details[key]);
  if (protocol == Protocol::llama) {
    if (error.details.find("n_ctx") != nullptr) inner.set("type", "exceed_context_size_error");
    inner.set("code", error.status);
  }
  return {{"error", inner}};
}

HttpError as_http_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const HttpError*>(&error)) return *known;
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    return {503, "the server is out of memory; try again later"};
  return {dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500, error.what()};
}

const std::string& Call::model() { return models.find(body.string("model").value_or("")); }

Models::Lease Call::acquire(std::optional<double> keep_alive) {
  Models::Lease runner = models.acquire(model(), http.gone, keep_alive);
  memory.set_tokenizing(true);
  return runner;
}

Task Call::task() {
  Task task = options.defaults;
  task.model = model();
  return task;
}

HttpResponse json_response(const Json& json, int status) { return {.status = status, .body = json.dump()}; }

Routes::Routes(Protocol protocol, std::initializer_list<Route> routes) {
  for (const Route& route : routes) all().emplace_back(protocol, route);
}

std::vector<std::pair<Protocol, Route>>& Routes::all() {
  static std::vector<std::pair<Protocol, Route>> routes;
  return routes;
}

}  // namespace skerry::server
