#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace skerry::hub {

struct Request {
  std::string url;
  std::string token;       // sent to the url's own host, and to no other that it redirects to
  int64_t first_byte = 0;  // asks for the rest of the body from here
};

struct Response {
  long status = 0;
  std::string fault;      // why the transfer broke off, or empty if it did not
  std::string next_page;  // from a Link header
};

// Gets a URL, following redirects. The body of a successful response goes to `receive` piece by piece, along with the
// status, which is 206 if first_byte was honoured. An exception from `receive` ends the transfer and is rethrown.
Response http_get(const Request& request, const std::function<void(long status, std::string_view bytes)>& receive);

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace skerry::hub
