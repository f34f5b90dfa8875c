#include "common/error.h"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <functional>
#include <system_error>

#include "common/uncancellable.h"

namespace uroce {

void fail_errno(std::string_view action) {
  const int code = errno;
  fail(code, "cannot {}: {}", action, std::generic_category().message(code));
}

void say(std::string_view message) noexcept {
  const Uncancellable uncancellable;
  const int saved = errno;
  const auto part = [](std::string_view text) {
    return iovec{const_cast<char*>(text.data()), text.size()};
  };
  const std::array parts{part("uroce: "), part(message), part("\n")};
  [[maybe_unused]] const auto written = writev(STDERR_FILENO, parts.data(), parts.size());
  errno = saved;
}

void say_once(std::string_view message) noexcept {
  // No lock, so a fork cannot leave one held. A collision only repeats a message.
  static std::array<std::atomic<size_t>, 61> said;
  const size_t hash = std::hash<std::string_view>{}(message);
  if (said[hash % said.size()].exchange(hash) != hash) say(message);
}

}  // namespace uroce
