#include "server/guard.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/crypto.h>

#include <algorithm>

namespace skerry::server {
namespace {

// Desktop programs' own pages. No web page can have one of these origins.
constexpr std::string_view kProgramSchemes[] = {"app://", "tauri://", "vscode-file://", "vscode-webview://"};

std::string lowered(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return text;
}

std::string name_in(std::string_view authority) {
  if (authority.starts_with('[')) return std::string(authority.substr(1, authority.find(']') - 1));
  return std::string(authority.substr(0, authority.find(':')));
}

bool is_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 || inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

bool is_listed(const std::vector<std::string>& allowed, const std::string& value) {
  return std::ranges::any_of(allowed, [&](const std::string& each) { return each == "*" || lowered(each) == value; });
}

}  // namespace

bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && is_address(std::string(host)));
}

void check_source(const Access& access, const HttpRequest& request) {
  const std::string authority = lowered(request.header("Host")), host = name_in(authority);
  // Behind a mapped port, the address that a client knows is not one of ours.
  const bool own_host =
      is_loopback(host) || host == lowered(access.host) || (!is_loopback(access.host) && is_address(host));
  if (!authority.empty() && !own_host && !is_listed(access.hosts, host)) {
    throw HttpError(403, fmt::format("the Host '{:.100}' is not this server's; --allow-host admits it", host));
  }

  const std::string origin = lowered(request.header("Origin"));
  const size_t scheme = origin.find("://");
  const std::string page = scheme == std::string::npos ? "" : origin.substr(scheme + 3);
  const bool own_origin =
      (!page.empty() && page == authority) || is_loopback(name_in(page)) || page == "tauri.localhost" ||
      std::ranges::any_of(kProgramSchemes, [&](std::string_view each) { return origin.starts_with(each); });
  if (!origin.empty() && !own_origin && !is_listed(access.origins, origin)) {
    throw HttpError(403, fmt::format("the Origin '{:.100}' is foreign; --allow-origin admits it", origin));
  }
}

void check_key(const Access& access, const HttpRequest& request) {
  constexpr std::string_view kBearer = "bearer ";
  const std::string authorization = request.header("Authorization");
  const std::string bearer = lowered(authorization).starts_with(kBearer) ? authorization.substr(kBearer.size()) : "";
  bool known = access.keys.empty();
  for (const std::string& given : {bearer, request.header("X-Api-Key")}) {
    for (const std::string& key : access.keys) {
      known |= given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
    }
  }
  if (!known) throw HttpError(401, "the API key is missing or wrong; send it as Authorization: Bearer KEY");
}

}  // namespace skerry::server
