// Tells when unreliable requests for the wire should wait in their queue, to leave together.
//
// They complete when they are sent, so they cannot wait in the outbox as reliable ones do. What
// waits leaves at the next poll, so only a long burst waits, unless a poll ended the one before it.
#pragma once

#include <utility>

#include "common/clock.h"

namespace uroce::device {

class Burst {
 public:
  static constexpr uint32_t kBatch = 64;  // requests that are worth sending at once

  bool is_waiting() const { return length_ >= kLong; }
  bool goes_on(Nanos now) const { return now - last_ < kGap; }

  void on_post(Nanos now) { length_ = goes_on(now) ? length_ + 1 : std::exchange(head_start_, 0); }
  void on_return(Nanos now) { last_ = now; }
  void on_poll() {
    if (is_waiting()) head_start_ = kLong - 2;
    length_ = 0;
    last_ = 0;
  }

 private:
  static constexpr Nanos kGap = kMicrosecond;
  static constexpr uint32_t kLong = 16;

  uint32_t length_ = 0;
  uint32_t head_start_ = 0;
  Nanos last_ = 0;
};

}  // namespace uroce::device
