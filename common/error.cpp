#include "common/error.h"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <functional>
#include <span>
#include <system_error>

#include "common/uncancellable.h"

namespace uroce {
namespace {

// Standard error may be a pipe whose reader has gone, and our message must not end the program.
void write_without_sigpipe(std::span<const iovec> parts) {
  sigset_t broken_pipe;
  sigset_t before;
  sigset_t pending;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  sigpending(&pending);
  if (writev(STDERR_FILENO, parts.data(), static_cast<int>(parts.size())) < 0 && errno == EPIPE &&
      sigismember(&pending, SIGPIPE) == 0) {
    const timespec at_once{};
    sigtimedwait(&broken_pipe, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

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
  write_without_sigpipe(std::array{part("uroce: "), part(message), part("\n")});
  errno = saved;
}

void say_once(std::string_view message) noexcept {
  // No lock, so a fork cannot leave one held. A collision only repeats a message.
  static std::array<std::atomic<size_t>, 61> said;
  const size_t hash = std::hash<std::string_view>{}(message);
  if (said[hash % said.size()].exchange(hash) != hash) say(message);
}

}  // namespace uroce
