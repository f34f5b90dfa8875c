#include "providers/uroce/event_wait.h"

#include <fcntl.h>

#include <cerrno>

#include "common/signals_blocked.h"

namespace uroce::provider {
namespace {

// Long enough for a peer that was asleep to wake and reply.
constexpr Nanos kSpin = 60 * kMicrosecond;
constexpr int32_t kTrust = 4;

}  // namespace

void EventWait::arm(device::Cq& cq, bool solicited_only) {
  const int32_t trust = trust_.load(std::memory_order_relaxed);
  if (trust > 0) trust_.store(trust - 1, std::memory_order_relaxed);
  const device::Lanes lanes = device::arm(cq, solicited_only, trust > 0);
  if ((lanes.mask & ~lanes_.load(std::memory_order_relaxed)) == 0) return;
  engine_ = lanes.engine;
  lanes_ |= lanes.mask;
}

void EventWait::before_read(int fd) noexcept {
  const uint32_t mask = lanes_;
  if (unread_ > 0 || mask == 0) return;
  const std::unique_lock lock(spinner_, std::try_to_lock);
  if (!lock) return;
  const int saved = errno;
  const device::Lanes lanes{engine_, mask};
  const bool spins = backoff_.should_spin() && (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
  if (spins || trust_ > 0) {
    // A handler may expect to interrupt a sleep, and call verbs or never return.
    const SignalsBlocked blocked;
    const bool has_come = device::await(lanes, unread_, spins ? kSpin : 0);
    trust_.store(has_come ? kTrust : 0, std::memory_order_relaxed);
    if (spins) has_come ? backoff_.on_success() : backoff_.on_failure();
  }
  errno = saved;
}

}  // namespace uroce::provider
