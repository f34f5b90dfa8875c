// The reading end of a ring. Another process writes the frames, so each field is checked after it
// is read.
#pragma once

#include "common/clock.h"
#include "device/core/counters.h"
#include "device/core/link.h"
#include "device/limits.h"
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
  // Delivers a batch of frames. There is at least one. `sink` is a Sink that also has
  // `deliver_short`, `has_many_qps` and `find`, as Lane does.
  template <typename ShortSink>
  Taken take(ShortSink& sink) {
    const uint32_t first = next_;
    const uint32_t ready = in_stream_ ? claim_announced() : 0;
    if (ready > 1 && sink.has_many_qps()) [[unlikely]]
      look_ahead(sink, ready);
    uint32_t notes = take_shorts(sink, ready);
    if (next_ == first) notes = take_any(sink, ready);
    wait_until_ = kNever;
    if (next_ == first) return {};
    ring_.consumed.store(uint64_t{refusals_} << 32 | next_);
    counters_.shm_frames_received += next_ - first;
    return {true, (notes & Frame::kReport) != 0};
  }

 private:
  static constexpr Nanos kLongestWait = 4 * kMicrosecond;
  // A poll returns to the application after this much, so that it can post more receives.
  static constexpr uint32_t kFramesInBatch = 32;
  static constexpr uint32_t kBytesInBatch = 128 << 10;

  Frame& frame(uint32_t index) const { return ring_.frame(index); }
  bool is_published(uint32_t index) const { return frame(index).stamp.load() == index + 1; }
  uint32_t announced() const {
    const uint32_t count = ring_.announced.load() - next_;
    return count <= Ring::kFrames ? count : 0;
  }
  // Each is null if the payload would lie outside the ring.
  std::byte* data(Frame& from, uint32_t length) const;
  std::byte* payload_of(Frame& from, Operation operation, uint32_t length) const {
    return length <= Frame::inline_room(operation) ? from.inline_payload(operation)
                                                   : claim_data(from, length);
  }
  [[gnu::noinline]] std::byte* claim_data(Frame& from, uint32_t length) const;
  [[gnu::noinline]] static void release_data(const Frame& from, std::byte* payload,
                                             uint32_t length);
  [[gnu::noinline]] uint32_t claim_announced() const;

  // Overlaps the cache misses on each frame's QP, and then those on its receive.
  template <typename ShortSink>
  [[gnu::noinline]] void look_ahead(ShortSink& sink, uint32_t ready) const {
    for (const bool is_deep : {false, true}) {
      for (uint32_t i = 0; i < ready; ++i) {
        if (const auto* qp = sink.find(Qpn{frame(next_ + i).destination.get()}))
          qp->prefetch(is_deep);
      }
    }
  }
  // `ready` frames have been announced and claimed. Each returns all the notes that it met.
  template <typename ShortSink>
  [[gnu::noinline, gnu::flatten]] uint32_t take_shorts(ShortSink& sink, uint32_t ready);
  [[gnu::noinline, gnu::flatten]] uint32_t take_any(Sink& sink, uint32_t ready);
  template <Operation kOperation, typename ShortSink>
  bool take_short(Frame& from, uint32_t notes, ShortSink& sink);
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

template <Operation kOperation, typename ShortSink>
bool Consumer::take_short(Frame& from, uint32_t notes, ShortSink& sink) {
  const uint32_t length = from.length.load(__ATOMIC_RELAXED);
  const bool is_outside = length > Frame::inline_room(kOperation);
  if (is_outside && length > kMaxMtu) return false;
  std::byte* payload = payload_of(from, kOperation, length);
  Packet packet = from.header(notes, length);
  packet.operation = kOperation;
  if (Frame::has_remote(kOperation)) from.read_remote(packet);
  if ((is_outside && payload == nullptr) || !sink.deliver_short(packet, payload)) [[unlikely]]
    return false;
  counters_.shm_bytes_received += length;
  if (is_outside) release_data(from, payload, length);
  return true;
}

template <typename ShortSink>
uint32_t Consumer::take_shorts(ShortSink& sink, uint32_t ready) {
  const uint32_t end = next_ + (ready != 0 ? ready : kFramesInBatch);
  Frame* from = &frame(next_);
  uint32_t all_notes = 0;
  do {
    const uint32_t notes = from->source.load(__ATOMIC_RELAXED);
    all_notes |= notes;
    if ((notes & (Frame::kRoute | Frame::kLoan | Frame::kWantsAck)) != 0 ||
        (notes & Frame::kMtuMask) == 0 || from->service > static_cast<uint8_t>(Service::kUc))
        [[unlikely]] {
      break;
    }
    in_stream_ = (notes & Frame::kStreaming) != 0;
    const auto operation = static_cast<Operation>(from->operation);
    if (operation == Operation::kSend
            ? !take_short<Operation::kSend>(*from, notes, sink)
            : operation != Operation::kWrite || !take_short<Operation::kWrite>(*from, notes, sink))
        [[unlikely]] {
      break;
    }
    const uint32_t index = ++next_;
    if (ready != 0) from->stamp.store(index);  // see claim_line()
    if (index == end) break;
    from = &frame(index);
  } while (from->stamp.load() == next_ + 1);
  return all_notes;
}

}  // namespace uroce::device
