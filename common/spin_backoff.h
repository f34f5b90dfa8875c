// Whether to spin before sleeping. A spin that finds nothing may only be keeping another thread off
// this CPU, so each such spin doubles the number of chances that are then passed up.
#pragma once

#include <algorithm>
#include <cstdint>

namespace uroce {

class SpinBackoff {
 public:
  bool should_spin() {
    if (to_skip_ == 0) return true;
    --to_skip_;
    return false;
  }
  void on_success() { penalty_ = 0; }
  void on_failure() {
    to_skip_ = penalty_;
    penalty_ = std::min(2 * penalty_ + 1, kLargestPenalty);
  }

 private:
  static constexpr uint32_t kLargestPenalty = 256;

  uint32_t to_skip_ = 0;
  uint32_t penalty_ = 0;
};

}  // namespace uroce
