#include "device/shm/consumer.h"

namespace uroce::device {
namespace {

Packet decode(const Frame& frame, uint32_t notes, uint32_t length) {
  Packet packet = frame.header(notes, length);
  if (Frame::has_remote(packet.operation)) frame.read_remote(packet);
  return packet;
}

bool can_be_loan(const Packet& packet) {
  return packet.service == Service::kRc && packet.mtu != 0 && packet.length >= kShortestLoan &&
         packet.length <= kLongestLoan &&
         (packet.operation <= Operation::kWrite || packet.operation == Operation::kReadResponse);
}

// Whether `next` is a whole message that can be placed before `last` has been delivered.
bool follows(const Packet& last, const Packet& next) {
  // A write with immediate data may yet find no receive, and then nothing after it may land.
  const bool may_fail = last.has(Packet::kInvalidate) ||
                        (last.operation == Operation::kWrite && last.has(Packet::kImmediate));
  return can_be_loan(next) && last.has(Packet::kOnly) && next.has(Packet::kOnly) && !may_fail &&
         next.operation == last.operation && next.destination == last.destination &&
         next.source == last.source && next.mtu == last.mtu &&
         next.psn == last.psn + packet_count(last.length, last.mtu);
}

// Two cores fill a batch, so its pieces keep their order only if they are split alike.
bool clashes(const Borrower::Piece& a, const Borrower::Piece& b) {
  const bool is_same = a.destination == b.destination && a.length == b.length;
  return !is_same && a.destination < b.destination + b.length &&
         b.destination < a.destination + a.length;
}

}  // namespace

std::byte* Consumer::data(Frame& from, uint32_t length) const {
  const uint64_t offset = from.data_offset().load(__ATOMIC_RELAXED);
  return offset <= Ring::kDataSize && length <= Ring::kDataSize - offset ? ring_.data + offset
                                                                         : nullptr;
}

std::byte* Consumer::claim_data(Frame& from, uint32_t length) const {
  std::byte* payload = data(from, length);
  if (payload == nullptr) return payload;
  for (uint32_t at = 0; at < length; at += kLine) claim_line(payload + at);
  return payload;
}

void Consumer::release_data(const Frame& from, std::byte* payload, uint32_t length) {
  if ((from.flags & Frame::kLeaveClean) == 0) dirty_lines(payload, length);
}

// Frames lie too many instructions apart for the processor to overlap their cache misses.
uint32_t Consumer::claim_announced() const {
  const uint32_t ready = std::min(announced(), kFramesInBatch);
  for (uint32_t i = 1; i < ready; ++i) claim_line(&frame(next_ + i));
  return ready;
}

Verdict Consumer::offer(Sink& sink, const Packet& packet, uint32_t notes, const std::byte* payload,
                        uint32_t placed) {
  const bool from_wire = packet.mtu == 0;
  const bool link_acknowledges = !from_wire && !sends_acks_ && (notes & Frame::kWantsAck) == 0;
  const Verdict verdict =
      sink.deliver({packet, route_, payload, from_wire, link_acknowledges, true, placed});
  // The producer looks for no mark on a response, and an ACK packet must not be pre-empted.
  if (verdict == Verdict::kDone && is_response(packet.operation)) return Verdict::kAccepted;
  return verdict == Verdict::kAccepted && !link_acknowledges ? Verdict::kDone : verdict;
}

// Copies this loan and those that can go with it. Returns how many, or 0 if this one failed.
uint32_t Consumer::place_batch(const Packet& first, std::byte* place, Sink& sink) {
  std::array<Borrower::Piece, kMostCopyRanges> pieces;
  pieces[0] = {frame(next_).data_offset().get(), place, first.length};
  uint32_t count = 1;
  uint32_t total = first.length;
  for (Packet last = first; count < pieces.size() && is_published(next_ + count); ++count) {
    Frame& from = frame(next_ + count);
    const uint32_t notes = from.source.get();
    const Packet packet = decode(from, notes, from.length.get());
    if ((notes & Frame::kLoan) == 0 || !follows(last, packet)) break;
    total += packet.length;
    const Borrower::Piece piece{from.data_offset().get(), sink.foresee(packet, count).place,
                                packet.length};
    if (total > kLongestLoan || piece.destination == nullptr ||
        std::any_of(&pieces[0], &pieces[count],
                    [&](const auto& other) { return clashes(other, piece); })) {
      break;
    }
    pieces[count] = piece;
    last = packet;
  }
  if (!borrower_->fetch(next_, {pieces.data(), count})) {
    count = count > 1 && borrower_->fetch(next_, {pieces.data(), 1}) ? 1 : 0;
  }
  counters_.direct_copies += count;
  for (uint32_t i = 0; i < count; ++i) counters_.direct_bytes += pieces[i].length;
  return count;
}

Verdict Consumer::take_loan(const Packet& packet, uint32_t notes, Sink& sink) {
  if (!borrower_ || !can_be_loan(packet)) {
    ++counters_.drop_malformed;
    placed_ = 0;
    return Verdict::kDone;
  }
  const std::byte* tail = frame(next_).loan_tail();
  const uint32_t body = packet.length - Frame::kLoanTail;
  if (placed_ == 0) {
    const Foresight sight = sink.foresee(packet, 0);
    if (sight.is_out_of_turn) return offer(sink, packet, notes, nullptr);
    if (sight.place != nullptr) placed_ = place_batch(packet, sight.place, sink);
  }
  if (placed_ != 0) {
    const Verdict verdict = offer(sink, packet, notes, tail, body);
    placed_ = verdict == Verdict::kAccepted ? placed_ - 1 : 0;
    return verdict;
  }
  // The transport sorts out a scatter list, or what is wrong with the destination.
  const Borrower::Piece piece{frame(next_).data_offset().get(), borrower_->scratch(),
                              packet.length};
  if (!borrower_->fetch(next_, {&piece, 1})) {
    // As if its first packet were lost, so that the gap brings a retry at once. That comes through
    // the ring, where a bad source gets its error.
    ++counters_.drop_unreachable;
    Packet second = packet;
    second.psn = packet.psn + 1;
    second.length = 0;
    offer(sink, second, notes, tail);
    return Verdict::kDone;
  }
  std::memcpy(piece.destination + body, tail, Frame::kLoanTail);
  return offer(sink, packet, notes, piece.destination);
}

Verdict Consumer::take_one(uint32_t notes, uint32_t length, Sink& sink) {
  Frame& from = frame(next_);
  const Packet packet = decode(from, notes, length);
  if ((notes & (Frame::kRoute | Frame::kLoan)) != 0) [[unlikely]] {
    if ((notes & Frame::kLoan) != 0) return take_loan(packet, notes, sink);
    RouteRecord record{};
    if (const std::byte* bytes = data(from, sizeof record))
      std::memcpy(&record, bytes, sizeof record);
    route_ = record.to_route(Route::kAnyPort);
    return Verdict::kAccepted;
  }
  std::byte* payload = payload_of(from, packet.operation, length);
  if (payload == nullptr || packet.service > Service::kXrc ||
      packet.operation > Operation::kAtomicAcknowledge) [[unlikely]] {
    ++counters_.drop_malformed;
    return Verdict::kDone;
  }
  const Verdict verdict = offer(sink, packet, notes, payload);
  if (verdict != Verdict::kWait && length > Frame::inline_room(packet.operation))
    release_data(from, payload, length);
  return verdict;
}

uint32_t Consumer::take_any(Sink& sink, uint32_t ready) {
  const uint32_t end = next_ + (ready != 0 ? ready : kFramesInBatch);
  uint32_t all_notes = 0;
  uint32_t notes = 0;
  uint64_t bytes = 0;
  placed_ = 0;
  for (bool is_past = false; (placed_ != 0 || !is_past) && has_frame();) {
    Frame& from = frame(next_);
    notes = from.source.load(__ATOMIC_RELAXED);
    const uint32_t length = from.length.load(__ATOMIC_RELAXED);
    const Verdict verdict = take_one(notes, length, sink);
    if (verdict != Verdict::kAccepted) [[unlikely]] {
      if (verdict == Verdict::kWait) break;
      from.stamp.store((next_ + 1) ^ Frame::kRefused);
      ++refusals_;
    } else if (ready != 0) {
      from.stamp.store(next_ + 1);  // see claim_line()
    }
    all_notes |= notes;
    bytes += length;
    is_past |= ++next_ == end || bytes >= kBytesInBatch;
  }
  in_stream_ = (notes & Frame::kStreaming) != 0 && bytes < kBytesInBatch;
  counters_.shm_bytes_received += bytes;
  return all_notes;
}

}  // namespace uroce::device
