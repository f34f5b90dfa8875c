#include "common/error.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <functional>
#include <system_error>

#include "common/uncancellable.h"

namespace uroce {
ssize_t write_quietly(int fd, std::span<const iovec> parts) noexcept {
  const Uncancellable uncancellable;
  sigset_t signals;
  sigset_t before;
  sigset_t pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  sigpending(&pending);
  const ssize_t written = writev(fd, parts.data(), static_cast<int>(parts.size()));
  const int error = errno;
  const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
  if (written < 0 && (error == EPIPE || error == EFBIG) && sigismember(&pending, raised) == 0) {
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    const timespec at_once{};
    sigtimedwait(&signals, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return written;
}

void fail_errno(std::string_view action) {
  const int code = errno;
  fail(code, "cannot {}: {}", action, std::generic_category().message(code));
}

void say(std::string_view message) noexcept {
  const int saved = errno;
  const auto part = [](std::string_view text) {
    return iovec{const_cast<char*>(text.data()), text.size()};
  };
  write_quietly(STDERR_FILENO, std::array{part("uroce: "), part(message), part("\n")});
  errno = saved;
}

void say_once(std::string_view message) noexcept {
  // No lock, so a fork cannot leave one held. A collision only repeats a message.
  static std::array<std::atomic<size_t>, 61> said;
  const size_t hash = std::hash<std::string_view>{}(message);
  if (said[hash % said.size()].exchange(hash) != hash) say(message);
}

}  // namespace uroce
