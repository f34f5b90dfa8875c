// Control-path failures, and messages to the user.
#pragma once

#include <fmt/core.h>
#include <sys/uio.h>

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace uroce {

// An errno with its cause in words. Caught before any C boundary.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& cause) : std::runtime_error(cause), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

// A fault in how uroce was set up. Its message says what to do, and is always shown.
class SetupError : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn, gnu::cold]] void fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

// Throws errno, as "cannot ACTION: reason".
[[noreturn, gnu::cold]] void fail_errno(std::string_view action);

// Passes a system call's result through, or throws if it is negative.
template <typename T>
T checked(T result, std::string_view action) {
  if (result < 0) fail_errno(action);
  return result;
}

// Writes "uroce: MESSAGE" to standard error as one line. Keeps errno, and raises no SIGPIPE.
void say(std::string_view message) noexcept;

// The same, unless this process has already said these words.
void say_once(std::string_view message) noexcept;

// writev, but with no SIGPIPE or SIGXFSZ, which would end the program, and no cancellation.
ssize_t write_quietly(int fd, std::span<const iovec> parts) noexcept;

// For work that a later call, or a timer, will try again if memory runs out.
template <typename Call>
void contained(Call call) noexcept {
  try {
    call();
  } catch (const std::exception& error) {
    say_once(error.what());
  }
}

}  // namespace uroce
