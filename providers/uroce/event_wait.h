// A thread that is about to block on a completion channel first runs the device for a moment. An
// event that comes meanwhile wakes nobody, where it would otherwise wake two threads in turn.
#pragma once

#include <atomic>
#include <mutex>

#include "common/spin_backoff.h"
#include "device/nic.h"
#include "host/preload/hooks.h"

namespace uroce::provider {

class EventWait {
 public:
  void on_posted() { ++unread_; }
  void on_removed(uint32_t count) { unread_ -= static_cast<int32_t>(count); }
  // Arms a CQ of this channel.
  void arm(device::Cq& cq, bool solicited_only);
  // As uroce_fd_ops::before_wait. Returns once the wait is over, or it is time to block.
  bool before_wait(int fd, uroce_wait* among_others) noexcept;

 private:
  std::atomic<int32_t> unread_{0};
  std::atomic<device::Engine*> engine_{nullptr};
  std::atomic<uint32_t> lanes_{0};
  std::mutex spinner_;  // one at a time
  SpinBackoff backoff_;
};

}  // namespace uroce::provider
