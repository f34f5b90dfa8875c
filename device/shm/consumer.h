// The reading end of a ring. Another process writes the frames, so each field is checked after it
// is read.
#pragma once

#include "common/clock.h"
#include "device/core/counters.h"
#include "device/core/link.h"
#include "device/shm/frame.h"
#include "device/shm/loans.h"

namespace uroce::device {

class Consumer {
 public:
  // `sends_acks` answers with ACK packets even where consuming a frame would do.
  Consumer(Ring& ring, Counters& counters, bool sends_acks)
      : ring_(ring), counters_(counters), sends_acks_(sends_acks) {}

  // Until this is called, a loan is malformed.
  void take_loans(Peer& peer, CopyRecord& helper, int socket) {
    borrower_.emplace(ring_, peer, helper, socket);
  }

  bool has_frame() const { return is_published(next_); }

  // The same, for a poller. Looking at the frame that a busy producer is about to write takes the
  // line from it, and both then crawl. So in a stream this waits a little for a batch.
  bool has_batch() {
    if (in_stream_ && announced() == 0) {
      const Nanos now = monotonic_now();
      wait_until_ = std::min(wait_until_, now + kLongestWait);
      if (now < wait_until_) return false;
      in_stream_ = false;
    }
    return has_frame();
  }

  struct Taken {
    bool any = false;
    bool report = false;  // the producer wants to hear of it
  };
  // Delivers a batch of frames. There is at least one.
  [[gnu::noinline, gnu::flatten]] Taken take(Sink& sink);

 private:
  static constexpr Nanos kLongestWait = 4 * kMicrosecond;

  Frame& frame(uint32_t index) const { return ring_.frames[index % Ring::kFrames]; }
  bool is_published(uint32_t index) const { return frame(index).stamp.load() == index + 1; }
  uint32_t announced() const {
    const uint32_t count = ring_.announced.load() - next_;
    return count <= Ring::kFrames ? count : 0;
  }
  std::byte* data(Frame& from, uint32_t length) const;
  Verdict offer(Sink& sink, const Packet& packet, uint32_t notes, const std::byte* payload,
                uint32_t placed = 0);
  Verdict take_one(uint32_t notes, uint32_t length, Sink& sink);
  [[gnu::noinline]] Verdict take_loan(const Packet& packet, uint32_t notes, Sink& sink);
  uint32_t place_batch(const Packet& first, std::byte* place, Sink& sink);

  Ring& ring_;
  Counters& counters_;
  const bool sends_acks_;
  uint32_t next_ = 0;
  bool in_stream_ = false;
  Nanos wait_until_ = kNever;
  uint32_t refusals_ = 0;
  uint32_t placed_ = 0;  // how many loans, from `next_` on, have been copied to their places
  Route route_{.port = Route::kAnyPort};
  std::optional<Borrower> borrower_;
};

}  // namespace uroce::device
