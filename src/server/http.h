// HTTP, with a thread for each connection. It keeps cpp-httplib, which is slow to compile, in one file.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "text/json.h"

namespace skerry::server {

// Any other Error is the client's fault, and has the status 400.
class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message, Json details = Json::object())
      : Error(message), status(status), details(std::move(details)) {}

  int status;
  Json details;  // more members for the error's object
};

using Gone = std::function<bool()>;  // whether the client has disconnected

struct HttpRequest {
  using Inspect = std::function<void(std::string_view piece)>;  // may throw, to refuse a body as it arrives

  std::string method, path;
  std::function<std::string(const char* name)> header;   // empty if it is absent
  std::function<std::string(const Inspect&)> read_body;  // at most once
  Gone gone;
};

struct HttpResponse {
  using Send = std::function<bool(std::string_view text)>;  // false once the client has gone

  int status = 200;
  std::string type = "application/json; charset=utf-8";
  std::string body;
  std::function<void(const Send& send)> stream;  // in place of the body. It must not throw
  std::vector<std::pair<std::string, std::string>> headers;
  std::shared_ptr<void> held;  // until all has been sent
};

class HttpServer {
 public:
  static constexpr size_t kMaxBodyBytes = size_t{64} << 20;
  using Handler = std::function<HttpResponse(const HttpRequest& request)>;

  // Takes the port at once; 0 for any. Connections past `max_connections` are closed.
  HttpServer(const std::string& host, int port, int max_connections, Handler handler);
  ~HttpServer();

  int port() const;
  void start();
  // Returns once every connection has ended.
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace skerry::server
