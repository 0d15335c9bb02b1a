#include "server/server.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "base/log.h"

namespace skerry::server {
namespace {

constexpr std::chrono::seconds kStopDeadline(3);
constexpr int kSpareConnections = 1024;  // idle ones, and those that ask for the status

bool matches(std::string_view pattern, std::string_view path) {
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1)) : path == pattern;
}

class Server {
 public:
  explicit Server(const ServerOptions& options)
      : options_(options),
        memory_(options.max_request_bytes),
        http_(options.access.host, options.port, options.max_requests() + kSpareConnections,
              [this](const HttpRequest& request) { return handle(request); }),
        models_(options.models, metrics_) {
    http_.start();
    const std::string& host = options.access.host;
    announce("listening on http://{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]", http_.port());
  }

  ~Server() {
    models_.interrupt();
    http_.stop();
  }

 private:
  HttpResponse handle(const HttpRequest& request) {
    const Clock::time_point began = Clock::now();
    const std::string_view method = request.method == "HEAD" ? "GET" : std::string_view(request.method);
    Protocol protocol = request.path.starts_with("/api/") ? Protocol::ollama : Protocol::openai;
    const Route* route = nullptr;
    for (const auto& [own_protocol, each] : Routes::all()) {
      if (!matches(each.path, request.path) || (route != nullptr && each.method != method)) continue;
      route = &each;
      protocol = own_protocol;
    }
    if (!request.header("Anthropic-Version").empty()) protocol = Protocol::anthropic;

    HttpResponse response;
    bool source_allowed = false;
    try {
      check_source(options_.access, request);
      source_allowed = true;
      response = method == "OPTIONS" ? preflight(request) : dispatch(request, method, route, protocol);
    } catch (const std::exception& error) {
      const HttpError failure = as_http_error(error);
      response = json_response(error_json(protocol, failure), failure.status);
      if (failure.status == 429 || failure.status == 503) response.headers.emplace_back("Retry-After", "1");
    }
    response.headers.emplace_back("X-Content-Type-Options", "nosniff");
    if (const std::string origin = request.header("Origin"); source_allowed && !origin.empty()) {
      response.headers.emplace_back("Access-Control-Allow-Origin", origin);
      response.headers.emplace_back("Vary", "Origin");
    }
    // Nothing that a client wrote is logged, and an error's message may quote it.
    log(LogLevel::info, "{} {} in {:.1f} ms", route != nullptr ? route->path : "an unknown route", response.status,
        std::chrono::duration<double, std::milli>(Clock::now() - began).count());
    return response;
  }

  static HttpResponse preflight(const HttpRequest& request) {
    return {.status = 204,
            .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                        {"Access-Control-Allow-Headers", request.header("Access-Control-Request-Headers")},
                        {"Access-Control-Max-Age", "600"}}};
  }

  HttpResponse dispatch(const HttpRequest& request, std::string_view method, const Route* route, Protocol protocol) {
    if (route == nullptr || route->kind != Route::open) check_key(options_.access, request);
    if (route == nullptr) throw HttpError(404, fmt::format("there is no route {:.200}", request.path));
    if (route->method != method) throw HttpError(405, fmt::format("{} takes {}", route->path, route->method));
    const std::shared_ptr<void> admission = route->kind == Route::work ? admit() : nullptr;
    const auto memory = std::make_shared<MemoryClaim>(memory_);
    const auto claim = [&](std::string_view piece) { memory->add_body(piece); };
    const Json body = method == "POST" ? Json::parse(request.read_body(claim)) : Json();
    Call call{options_, models_, metrics_, request, protocol, Fields(body), admission, *memory};
    HttpResponse response = route->handle(call);
    memory->set_tokenizing(false);
    response.held = memory;
    return response;
  }

  std::shared_ptr<void> admit() {
    const int ahead = admitted_++;
    std::shared_ptr<void> admission(nullptr, [this](void*) { --admitted_; });
    if (ahead < options_.max_requests()) return admission;
    throw HttpError(
        429, fmt::format("the server is at its limit of {} requests; try again shortly", options_.max_requests()));
  }

  const ServerOptions& options_;
  Metrics metrics_;
  std::atomic<int> admitted_ = 0;
  MemoryBudget memory_;
  HttpServer http_;
  Models models_;
};

}  // namespace

void serve(const ServerOptions& options) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur =
      std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, options.max_requests() + 2 * kSpareConnections));
  setrlimit(RLIMIT_NOFILE, &files);

  sigset_t stops;
  sigemptyset(&stops);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&stops, signal);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  const Server server(options);
  int signal = 0;
  sigwait(&stops, &signal);
  std::thread([] {
    std::this_thread::sleep_for(kStopDeadline);
    log(LogLevel::warn, "stopping without waiting any longer for the device or for clients");
    std::_Exit(0);
  }).detach();
}

}  // namespace skerry::server
