// The reading end of a ring. Another process writes the frames, so each field is read once, and
// checked.
#pragma once

#include "device/core/counters.h"
#include "device/core/link.h"
#include "device/shm/frame.h"

namespace uroce::device {

class Consumer {
 public:
  // `sends_acks` answers with ACK packets even where consuming a frame would do.
  Consumer(Ring& ring, Counters& counters, bool sends_acks)
      : ring_(ring), counters_(counters), sends_acks_(sends_acks) {}

  bool has_frame() const { return ring_.frames[next_ % Ring::kFrames].stamp.load() == next_ + 1; }

  struct Taken {
    bool any = false;
    bool report = false;  // the producer wants to hear of it
  };
  // Delivers a batch of frames. There is at least one.
  [[gnu::noinline, gnu::flatten]] Taken take(Sink& sink);

 private:
  Verdict take_one(Frame& frame, uint32_t notes, uint32_t length, Sink& sink);
  const std::byte* data(Frame& frame, uint32_t length) const;

  Ring& ring_;
  Counters& counters_;
  const bool sends_acks_;
  uint32_t next_ = 0;
  uint32_t refusals_ = 0;
  Route route_{.port = Route::kAnyPort};
};

}  // namespace uroce::device
