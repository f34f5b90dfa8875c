#include "device/shm/consumer.h"

namespace uroce::device {
namespace {

// A poll returns to the application after this much, so that it can post more receives.
constexpr uint32_t kFramesInBatch = 32;
constexpr uint32_t kBytesInBatch = 128 << 10;

}  // namespace

// Null if the payload would lie outside the ring.
const std::byte* Consumer::data(Frame& frame, uint32_t length) const {
  const uint64_t offset = frame.data_offset().load(__ATOMIC_RELAXED);
  return offset <= Ring::kDataSize && length <= Ring::kDataSize - offset ? ring_.data + offset
                                                                         : nullptr;
}

Verdict Consumer::take_one(Frame& frame, uint32_t notes, uint32_t length, Sink& sink) {
  if ((notes & Frame::kRoute) != 0) [[unlikely]] {
    RouteRecord record{};
    if (const std::byte* from = data(frame, sizeof record))
      std::memcpy(&record, from, sizeof record);
    route_ = record.to_route(Route::kAnyPort);
    return Verdict::kAccepted;
  }
  const uint32_t mtu_code = (notes & Frame::kMtuMask) >> 24;
  const uint32_t selector = frame.selector.get();
  Packet packet{.service = static_cast<Service>(frame.service),
                .operation = static_cast<Operation>(frame.operation),
                .flags = frame.flags,
                .syndrome = frame.syndrome,
                .destination = Qpn{frame.destination.get() & kMask24},
                .psn = Psn(frame.psn.get()),
                .length = length,
                .immediate = frame.immediate.get(),
                .source = Qpn{notes & kMask24},
                .key = selector,
                .srq = Qpn{selector & kMask24},
                .mtu = mtu_code != 0 ? 128U << mtu_code : 0};
  if (packet.operation != Operation::kSend) {
    packet.key = frame.remote.key.get();
    packet.dma_length = frame.remote.dma_length.get();
    packet.address = frame.remote.address.get();
    packet.swap_add = frame.remote.operands[0].get();
    packet.compare = frame.remote.operands[1].get();
  }
  const std::byte* payload = length <= Frame::inline_room(packet.operation)
                                 ? frame.inline_payload(packet.operation)
                                 : data(frame, length);
  if (payload == nullptr || packet.service > Service::kXrc ||
      packet.operation > Operation::kAtomicAcknowledge) [[unlikely]] {
    ++counters_.drop_malformed;
    return Verdict::kDone;
  }
  const bool from_wire = mtu_code == 0;
  const bool link_acknowledges = !from_wire && !sends_acks_ && (notes & Frame::kWantsAck) == 0;
  const Verdict verdict =
      sink.deliver({packet, route_, payload, from_wire, link_acknowledges, true});
  // The producer looks for no mark on a response, and an ACK packet must not be pre-empted.
  if (verdict == Verdict::kDone && is_response(packet.operation)) return Verdict::kAccepted;
  return verdict == Verdict::kAccepted && !link_acknowledges ? Verdict::kDone : verdict;
}

Consumer::Taken Consumer::take(Sink& sink) {
  const uint32_t first = next_;
  uint32_t all_notes = 0;
  uint64_t bytes = 0;
  do {
    Frame& frame = ring_.frames[next_ % Ring::kFrames];
    const uint32_t notes = frame.source.load(__ATOMIC_RELAXED);
    const uint32_t length = frame.length.load(__ATOMIC_RELAXED);
    const Verdict verdict = take_one(frame, notes, length, sink);
    if (verdict != Verdict::kAccepted) [[unlikely]] {
      if (verdict == Verdict::kWait) break;
      frame.stamp.store((next_ + 1) ^ Frame::kRefused);
      ++refusals_;
    }
    ++next_;
    all_notes |= notes;
    bytes += length;
  } while (next_ - first < kFramesInBatch && bytes < kBytesInBatch && has_frame());
  if (next_ == first) return {};
  ring_.consumed.store(uint64_t{refusals_} << 32 | next_);
  counters_.shm_frames_received += next_ - first;
  counters_.shm_bytes_received += bytes;
  return {true, (all_notes & Frame::kReport) != 0};
}

}  // namespace uroce::device
