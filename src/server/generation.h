// Carries out a task on the client's own thread: everything but the engine's steps.
#pragma once

#include "server/call.h"

namespace skerry::server {

// Writes a reply in one protocol.
class Writer {
 public:
  virtual ~Writer() = default;

  virtual Json whole(const Reply& reply) = 0;

  // A stream is the texts that these give. The reply already holds what `delta` adds.
  virtual std::string begin(const Reply&) { return ""; }
  virtual std::string add(const Reply& reply, const Answer& delta) = 0;
  virtual std::string end(const Reply&) { return ""; }
  virtual std::string fail(const Reply& reply, const Json& error);
};

// A server-sent event. The second kind is named for its data's type.
std::string event(const Json& data);
std::string named_event(const Json& data);

// It first refuses any option in the call's body that has not been read.
HttpResponse generate(Call& call, Task task, std::shared_ptr<Writer> writer);

}  // namespace skerry::server
