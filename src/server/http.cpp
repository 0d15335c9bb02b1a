#include "server/http.h"

#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_REQUEST_URI_MAX_LENGTH 1024
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 250000
#include <fmt/format.h>
#include <httplib.h>

namespace skerry::server {
namespace {

// Longer than clients keep an idle connection, so that they never send on one that is being closed.
constexpr int kIdleSeconds = 120, kSocketSeconds = 60;

// In the library's own pool, one of a burst of connections can be left to wait behind a long stream.
class ThreadEach : public httplib::TaskQueue {
 public:
  explicit ThreadEach(int most) : most_(most) {}

  bool enqueue(std::function<void()> serve) override {
    const std::lock_guard lock(mutex_);
    if (running_ >= most_) return false;
    try {
      std::thread([this, serve = std::move(serve)] {
        serve();
        const std::lock_guard ending(mutex_);
        if (--running_ == 0) idle_.notify_all();
      }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++running_;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [&] { return running_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable idle_;
  int most_, running_ = 0;
};

std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader,
                      const HttpRequest::Inspect& inspect) {
  require(!request.is_multipart_form_data(), "the body should be JSON, but is a form");
  std::string body;
  std::exception_ptr refusal;  // after which the rest is read and dropped, so that the sender gets to see it
  const auto keep = [&](std::string_view piece) {
    try {
      inspect(piece);
      body += piece;
    } catch (const std::exception&) {
      refusal = std::current_exception();
      std::string().swap(body);
    }
  };
  uint64_t size = request.get_header_value_u64("Content-Length"), received = 0;
  const bool whole = size <= HttpServer::kMaxBodyBytes && reader([&](const char* data, size_t count) {
                       size = std::max(size, received += count);
                       if (size <= HttpServer::kMaxBodyBytes && !refusal) keep({data, count});
                       return size <= HttpServer::kMaxBodyBytes;
                     });
  if (size > HttpServer::kMaxBodyBytes) {
    throw HttpError(413, fmt::format("the body is past the limit of {} MiB", HttpServer::kMaxBodyBytes >> 20));
  }
  if (refusal) std::rethrow_exception(refusal);
  require(whole, "the body could not be read to its end");
  return body;
}

void answer(const HttpServer::Handler& handler, const httplib::Request& request, const httplib::ContentReader* reader,
            httplib::Response& out) {
  const auto read = [&](const HttpRequest::Inspect& inspect) {
    return reader != nullptr ? read_body(request, *reader, inspect) : "";
  };
  HttpResponse response = handler({.method = request.method,
                                   .path = request.path,
                                   .header = [&](const char* name) { return request.get_header_value(name); },
                                   .read_body = read,
                                   .gone = request.is_connection_closed});
  out.status = response.status;
  out.user_data.set("held", std::move(response.held));
  for (const auto& [name, value] : response.headers) out.set_header(name, value);
  if (!response.stream) return out.set_content(std::move(response.body), response.type);
  out.set_chunked_content_provider(
      response.type, [stream = std::move(response.stream)](size_t, httplib::DataSink& sink) {
        // To the library, an empty write is the end.
        stream([&](std::string_view text) { return text.empty() || sink.write(text.data(), text.size()); });
        sink.done();
        return true;
      });
}

}  // namespace

struct HttpServer::State {
  Handler handler;
  httplib::Server server;
  int port = 0;
  std::thread listener;
};

HttpServer::HttpServer(const std::string& host, int port, int max_connections, Handler handler)
    : state_(std::make_unique<State>()) {
  using Routed = httplib::Server::HandlerResponse;
  state_->handler = std::move(handler);
  httplib::Server& server = state_->server;
  server.new_task_queue = [=] { return new ThreadEach(max_connections); };
  // The default, SO_REUSEPORT, would let a second server share the port unnoticed.
  server.set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  server.set_tcp_nodelay(true).set_keep_alive_timeout(kIdleSeconds).set_keep_alive_max_count(SIZE_MAX);
  server.set_read_timeout(kSocketSeconds).set_write_timeout(kSocketSeconds);
  // A body that is refused is read and dropped up to this size, so that its sender gets to see the refusal.
  server.set_payload_max_length(4 * kMaxBodyBytes);
  server.set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& out) {
    if (request.method == "POST") return Routed::Unhandled;
    answer(state_->handler, request, nullptr, out);
    return Routed::Handled;
  });
  server.Post(".*", [this](const httplib::Request& request, httplib::Response& out,
                           const httplib::ContentReader& reader) { answer(state_->handler, request, &reader, out); });
  state_->port = port == 0 ? server.bind_to_any_port(host) : server.bind_to_port(host, port) ? port : -1;
  require(state_->port > 0, "cannot listen on port {} of {}: the port is taken, or the address is not this machine's",
          port, host);
}

HttpServer::~HttpServer() { stop(); }

int HttpServer::port() const { return state_->port; }

void HttpServer::start() {
  state_->listener = std::thread([this] { state_->server.listen_after_bind(); });
  state_->server.wait_until_ready();
}

void HttpServer::stop() {
  if (!state_->listener.joinable()) return;
  state_->server.stop();
  state_->listener.join();
}

}  // namespace skerry::server
