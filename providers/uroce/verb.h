// The C boundary of a control verb.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "common/error.h"
#include "common/uncancellable.h"

namespace uroce::provider {

// Control verbs run one at a time. The lock is recursive, because a parent domain's allocator may
// call verbs.
class ControlLock {
 public:
  ControlLock() { lock(); }
  ControlLock(const ControlLock&) = delete;
  ControlLock& operator=(const ControlLock&) = delete;
  ~ControlLock() { unlock(); }

  static void lock();
  static bool try_lock();
  static void unlock();
  // In the child of a fork.
  static void reset();
};

void set_explaining(bool on);
bool explaining();

// Turns the exception being handled into errno, which it returns, and says its cause if need be.
int report_failure(std::string_view verb) noexcept;

// Runs the body of a verb that returns 0 or an errno.
template <typename Body>
int verb(std::string_view name, Body body) noexcept {
  const Uncancellable uncancellable;
  try {
    const ControlLock lock;
    body();
    return 0;
  } catch (...) {
    return report_failure(name);
  }
}

// Runs the body of a verb that returns an object, or null with errno set.
template <typename Body>
auto make_verb(std::string_view name, Body body) noexcept {
  decltype(body()) made = nullptr;
  verb(name, [&] { made = body(); });
  return made;
}

// Fills a caller's struct of `size` bytes, which may be older or newer than ours.
template <typename T>
void copy_out(void* to, size_t size, const T& value) {
  std::memset(to, 0, size);
  std::memcpy(to, &value, std::min(size, sizeof value));
}

// Throws EINVAL unless `value` lies within a limit.
void check_range(std::string_view name, uint64_t value, uint64_t least, uint64_t most);
// Throws `code` if `flags` has a bit that is not among `known`.
void check_flags(std::string_view name, uint64_t flags, uint64_t known, int code = EINVAL);

int explain_refusal(std::string_view verb, int code, fmt::string_view cause,
                    fmt::format_args args) noexcept;

// Fails a data-path verb, without the cost of an exception. Returns `code`, and sets errno to it.
template <typename... Args>
[[gnu::cold, gnu::noinline]] int refuse(const char* verb, int code,
                                        fmt::format_string<Args...> cause, Args... args) noexcept {
  return explain_refusal(verb, code, cause, fmt::make_format_args(args...));
}

}  // namespace uroce::provider
