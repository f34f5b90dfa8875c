// Requests to the broker, each waited for.
#pragma once

#include <cerrno>
#include <optional>

#include "common/error.h"
#include "host/client/settings.h"
#include "host/protocol/message.h"

namespace uroce::host {

class Connection {
 public:
  // Starts the broker if there is none. A client that is `returning` after a broker's death is
  // taken back whatever has become of its interfaces.
  static Connection open(Role role, const Settings& settings, bool returning = false);
  // Empty if no broker is running.
  static std::optional<Connection> find(const Settings& settings);

  // Throws the reply's error, or HangUp.
  Message call(Kind kind, const Writer& body = {}, std::initializer_list<int> fds = {});

  Fd& socket() { return socket_; }

 private:
  explicit Connection(Fd socket) : socket_(std::move(socket)) {}
  // False if the broker was just leaving.
  bool greet(Role role, const Settings& settings, bool returning);
  Message exchange(Message& request);

  Fd socket_;
  uint32_t sequence_ = 0;
};

// Runs `action` again, a few times, if the broker dies under it.
template <typename Action>
auto outlasting_broker(Action action) {
  for (int tries = 1;; ++tries) {
    try {
      return action();
    } catch (const HangUp&) {
      if (tries == 5) fail(ECONNRESET, "the broker keeps exiting");
    }
  }
}

}  // namespace uroce::host
