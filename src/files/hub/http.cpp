#include "files/hub/http.h"

#include <curl/curl.h>

#include <exception>
#include <memory>
#include <new>

#include "base/error.h"

namespace skerry::hub {
namespace {

struct Transfer {
  CURL* handle;
  const std::function<void(long, std::string_view)>& receive;
  std::exception_ptr exception;

  long status() const {
    long code = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }
};

size_t on_body(char* bytes, size_t, size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    transfer.receive(transfer.status(), {bytes, count});
    return count;
  } catch (...) {
    transfer.exception = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

// The header reads like: <https://host/page2>; rel="next"
std::string next_page(CURL* handle) {
  curl_header* header = nullptr;
  if (curl_easy_header(handle, "Link", 0, CURLH_HEADER, -1, &header) != CURLHE_OK) return "";
  const std::string_view links = header->value;
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string_view::npos) return "";
  const size_t start = links.rfind('<', relation) + 1;
  return std::string(links.substr(start, links.find('>', start) - start));
}

}  // namespace

Response http_get(const Request& request, const std::function<void(long, std::string_view)>& receive) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* handle = owner.get();
  require(handle != nullptr, "cannot start libcurl");
  Transfer transfer{handle, receive};
  char message[CURL_ERROR_SIZE] = "";
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, request.url.starts_with("http://") ? "http,https" : "https");
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(handle, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "skerry");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 20L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, 120L);  // a mirror may fetch a whole file before it answers
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, message);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  if (!request.token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  if (request.first_byte > 0) {
    curl_easy_setopt(handle, CURLOPT_RANGE, (std::to_string(request.first_byte) + "-").c_str());
  }
  const CURLcode result = curl_easy_perform(handle);
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  const char* fault = result == CURLE_OK ? "" : message[0] != '\0' ? message : curl_easy_strerror(result);
  return {transfer.status(), fault, next_page(handle)};
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char& c : path) {
    const std::unique_ptr<char, decltype(&curl_free)> text(curl_easy_escape(nullptr, &c, 1), curl_free);
    if (!text) throw std::bad_alloc();
    escaped += c == '/' ? "/" : text.get();
  }
  return escaped;
}

}  // namespace skerry::hub
