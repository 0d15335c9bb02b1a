// What a route's handler is given, and the routes.
#pragma once

#include "base/system.h"
#include "files/pooling.h"
#include "server/fields.h"
#include "server/guard.h"
#include "server/memory_budget.h"
#include "server/models.h"
#include "server/task.h"

namespace skerry::server {

struct ServerOptions {
  Access access;
  int port = 8080;
  Models::Options models;
  Task defaults;
  std::optional<TextPooling> pooling;
  int max_queue = 512;                                 // requests beyond those that can run at once
  size_t max_request_bytes = host_memory().total / 4;  // for all requests together
  float stall_seconds = 120;
  bool page = true;

  // An engine that chooses for itself runs at most 256 at once.
  int max_requests() const {
    const int parallel = models.runner.engine.max_sequences;
    return (parallel > 0 ? parallel : 256) + max_queue;
  }
};

// Decides the shape of errors.
enum class Protocol { openai, anthropic, ollama, llama };

Json error_json(Protocol protocol, const HttpError& error);
HttpError as_http_error(const std::exception& error);

struct Call {
  const ServerOptions& options;
  Models& models;
  const Metrics& metrics;
  const HttpRequest& http;
  Protocol protocol;
  Fields body;
  std::shared_ptr<void> admission;  // a place in the queue, for as long as it is held
  MemoryClaim& memory;              // covers the body. A handler adds what may be far larger than that

  // The served model that the body names.
  const std::string& model();
  // Waits for the model. From then on the request counts as tokenizing, until it is submitted or answered.
  Models::Lease acquire(std::optional<double> keep_alive = std::nullopt);
  // With the server's defaults.
  Task task();
};

HttpResponse json_response(const Json& json, int status = 200);

struct Route {
  enum Kind {
    open,    // needs no key
    status,  // always answers
    work,    // takes a place in the queue
  };

  std::string_view method, path;  // a path that ends in * stands for all that begin with the rest
  Kind kind;
  HttpResponse (*handle)(Call& call);
};

// A protocol's file registers its routes with one of these, at namespace scope.
struct Routes {
  Routes(Protocol protocol, std::initializer_list<Route> routes);

  static std::vector<std::pair<Protocol, Route>>& all();
};

}  // namespace skerry::server
