// The reading end of a ring. Another process writes the frames, so each field is checked after it
// is read.
#pragma once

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

  struct Taken {
    bool any = false;
    bool report = false;     // the producer wants to hear of it
    bool streaming = false;  // the producer is well ahead of what it has heard back
  };
  // Delivers a batch of frames. There is at least one.
  [[gnu::noinline, gnu::flatten]] Taken take(Sink& sink);

 private:
  Frame& frame(uint32_t index) const { return ring_.frames[index % Ring::kFrames]; }
  bool is_published(uint32_t index) const { return frame(index).stamp.load() == index + 1; }
  void fetch_ahead() const;
  const std::byte* data(Frame& from, uint32_t length) const;
  Verdict offer(Sink& sink, const Packet& packet, uint32_t notes, const std::byte* payload,
                uint32_t placed = 0);
  Verdict take_one(uint32_t notes, uint32_t length, Sink& sink);
  [[gnu::noinline]] Verdict take_loan(const Packet& packet, uint32_t notes, Sink& sink);
  uint32_t place_batch(const Packet& first, std::byte* place, Sink& sink);

  Ring& ring_;
  Counters& counters_;
  const bool sends_acks_;
  uint32_t next_ = 0;
  uint32_t refusals_ = 0;
  uint32_t placed_ = 0;  // how many loans, from `next_` on, have been copied to their places
  Route route_{.port = Route::kAnyPort};
  std::optional<Borrower> borrower_;
};

}  // namespace uroce::device
