#include "providers/uroce/verb.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <new>
#include <system_error>

namespace uroce::provider {
namespace {

constinit std::recursive_mutex control;
constinit std::atomic<bool> explain{false};

int explain_failure(std::string_view verb, int code, const char* cause) noexcept {
  return explain_refusal(verb, code, "{}", fmt::make_format_args(cause));
}

}  // namespace

void ControlLock::lock() { control.lock(); }
bool ControlLock::try_lock() { return control.try_lock(); }
void ControlLock::unlock() { control.unlock(); }
void ControlLock::reset() { new (&control) std::recursive_mutex; }

void set_explaining(bool on) { explain.store(on, std::memory_order_relaxed); }
bool explaining() { return explain.load(std::memory_order_relaxed); }

int report_failure(std::string_view verb) noexcept {
  try {
    throw;
  } catch (const SetupError& error) {
    say_once(error.what());
    return errno = error.code();
  } catch (const Error& error) {
    return explain_failure(verb, error.code(), error.what());
  } catch (const std::system_error& error) {
    return explain_failure(verb, error.code().value(), error.what());
  } catch (const std::bad_alloc&) {
    return explain_failure(verb, ENOMEM, "the process is out of memory");
  } catch (const std::exception& error) {
    return explain_failure(verb, EIO, error.what());
  }
}

int explain_refusal(std::string_view verb, int code, fmt::string_view cause,
                    fmt::format_args args) noexcept {
  if (!explaining()) return errno = code;
  const Uncancellable uncancellable;
  try {
    const char* name = strerrorname_np(code);
    const std::string message =
        fmt::format("{} failed with {}: {}", verb, name != nullptr ? name : "an error",
                    fmt::vformat(cause, args));
    // Programs spin on a full queue.
    code == ENOMEM ? say_once(message) : say(message);
  } catch (const std::exception&) {
    say(verb);
  }
  return errno = code;
}

void check_range(std::string_view name, uint64_t value, uint64_t least, uint64_t most) {
  if (value < least || value > most) {
    fail(EINVAL, "{} is {}, but must be from {} to {}", name, static_cast<int64_t>(value), least,
         most);
  }
}

void check_flags(std::string_view name, uint64_t flags, uint64_t known, int code) {
  if ((flags & ~known) != 0) fail(code, "{} has unsupported bits {:#x}", name, flags & ~known);
}

}  // namespace uroce::provider
