#include "providers/uroce/event_wait.h"

#include <fcntl.h>

#include <cerrno>

#include "common/signals_blocked.h"
#include "common/uncancellable.h"

namespace uroce::provider {
namespace {

// Long enough for a peer that was asleep to wake and reply.
constexpr Nanos kSpin = 60 * kMicrosecond;
constexpr uint32_t kTrust = 4;

// How many more CQs this thread may arm on the guess that it will come here to wait.
[[gnu::tls_model("initial-exec")]] constinit thread_local uint32_t trust = 0;

}  // namespace

void EventWait::arm(device::Cq& cq, bool solicited_only) {
  const device::Lanes lanes = device::arm(cq, solicited_only, trust > 0);
  if (trust > 0) --trust;
  if ((lanes.mask & ~lanes_.load(std::memory_order_relaxed)) == 0) return;
  engine_ = lanes.engine;
  lanes_ |= lanes.mask;
}

bool EventWait::before_wait(int fd, uroce_wait* among_others) noexcept {
  const uint32_t mask = lanes_;
  if ((among_others == nullptr && unread_ > 0) || mask == 0) return true;
  const std::unique_lock lock(spinner_, std::try_to_lock);
  if (!lock) return true;
  const int saved = errno;
  const device::Lanes lanes{engine_, mask};
  const bool spins =
      backoff_.should_spin() && (among_others != nullptr || (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0);
  bool is_interrupted = false;
  if (spins || trust > 0) {
    // A handler may expect to interrupt a sleep, and call verbs or never return.
    const SignalsBlocked blocked;
    const Uncancellable uncancellable;
    const bool has_come = device::await(lanes, spins ? kSpin : 0, [&] {
      return among_others != nullptr ? among_others->is_over(among_others) : unread_ > 0;
    });
    trust = has_come ? kTrust : 0;
    if (spins) has_come ? backoff_.on_success() : backoff_.on_failure();
    is_interrupted = !has_come && blocked.would_interrupt(among_others == nullptr);
  }
  errno = saved;
  return !is_interrupted;
}

}  // namespace uroce::provider
