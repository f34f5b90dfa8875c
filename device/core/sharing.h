// Which lanes use a CQ or an SRQ. One lane's lock is enough to guard it until a second joins.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace uroce::device {

class Sharing {
 public:
  // Only while no lane runs.
  void add(uint32_t lane) {
    const uint32_t all = lanes() | 1U << lane;
    lanes_.store(all, std::memory_order_release);
    is_shared_ = (all & (all - 1)) != 0;
  }
  // A bit for each.
  uint32_t lanes() const { return lanes_.load(std::memory_order_acquire); }

  bool is_shared() const { return is_shared_; }

  void lock() {
    if (is_shared_) [[unlikely]]
      mutex_.lock();
  }
  void unlock() {
    if (is_shared_) [[unlikely]]
      mutex_.unlock();
  }

 private:
  std::atomic<uint32_t> lanes_{0};
  bool is_shared_ = false;
  std::mutex mutex_;
};

}  // namespace uroce::device
