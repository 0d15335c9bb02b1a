// Who may use the server.
#pragma once

#include "server/http.h"

namespace skerry::server {

struct Access {
  std::string host = "127.0.0.1";  // to listen on
  std::vector<std::string> keys;
  std::vector<std::string> hosts, origins;  // that are allowed besides this machine's; "*" for any
};

bool is_loopback(std::string_view host);

// A web page can make a browser send to any address, or point its own name at one. Such a request is an HttpError.
void check_source(const Access& access, const HttpRequest& request);

void check_key(const Access& access, const HttpRequest& request);

}  // namespace skerry::server
