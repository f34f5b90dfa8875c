#include "common/biased_lock.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

namespace uroce {
namespace {

// Revoking costs microseconds, so a bias is earned by about as much uncontended locking.
constexpr uint32_t kStreakForBias = 512;
// Most locks only ever see one thread, and a program may have thousands.
constexpr uint32_t kStreakForFirstBias = 16;
constexpr int kSpins = 100;
enum : uint32_t { kFree, kHeld, kContended };

template <typename... Args>
long keep_errno(long number, Args... args) {
  const int saved = errno;
  const long result = syscall(number, args...);
  errno = saved;
  return result;
}

// Registering takes milliseconds once a process has threads, and next to nothing before, so it is
// done at load. A forked child inherits it.
const bool can_revoke =
    keep_errno(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;

}  // namespace

void BiasedLock::lock() {
  bool taken = false;
  for (int spin = 0; spin < kSpins && !taken; ++spin) {
    uint32_t expected = kFree;
    taken = state_.load(std::memory_order_relaxed) == kFree &&
            state_.compare_exchange_weak(expected, kHeld, std::memory_order_acquire);
    if (!taken) cpu_relax();
  }
  while (!taken && state_.exchange(kContended, std::memory_order_acquire) != kFree) {
    keep_errno(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kContended, nullptr);
  }
  Seat* seat = favoured_.load(std::memory_order_relaxed);
  if (seat != nullptr && seat->thread != self()) revoke(*seat);
  streak_ = last_ == self() ? streak_ + 1 : 0;
  last_ = self();
}

void BiasedLock::unlock() {
  if (streak_ == (was_revoked_ ? kStreakForBias : kStreakForFirstBias) && can_revoke)
    favour_caller();
  if (state_.exchange(kFree, std::memory_order_release) == kContended) {
    keep_errno(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  }
}

void BiasedLock::revoke(Seat& seat) {
  was_revoked_ = true;
  favoured_.store(nullptr);
  keep_errno(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
  for (int spin = 0; seat.inside.load(std::memory_order_acquire); ++spin) {
    // The holder may be the thread that this one just preempted.
    const timespec pause{0, 1000};
    if (spin >= kSpins) keep_errno(SYS_nanosleep, &pause, nullptr);
    cpu_relax();
  }
}

void BiasedLock::favour_caller() {
  for (Seat& seat : seats_) {
    if (seat.thread == nullptr) seat.thread = self();
    if (seat.thread == self()) return favoured_.store(&seat, std::memory_order_release);
  }
}

}  // namespace uroce
