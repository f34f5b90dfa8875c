#include "device/shm/producer.h"

#include <sys/mman.h>

#include <cerrno>

#include "device/limits.h"

namespace uroce::device {
namespace {

constexpr uint32_t kLongestRun = 64 << 10;
constexpr uint32_t kPopulateStep = 128 << 10;
// Payloads this small gain nothing from a long ring, so they keep to its first pages.
constexpr uint32_t kSmall = 256;
constexpr uint32_t kAnnounceEvery = 32;
constexpr uint32_t kStream = 12;  // frames

// A message goes in several runs, so that the consumer copies one while the next is written.
uint32_t run_length(const Packet& run) {
  const uint32_t whole = run.operation == Operation::kReadResponse ? run.length : run.dma_length;
  return std::clamp((whole / 4) & -kMaxMtu, kMaxMtu, kLongestRun);
}

uint32_t lines(uint32_t length) { return (length + kLine - 1) & -kLine; }

}  // namespace

uint32_t Producer::data_start(uint32_t length) const {
  const uint32_t offset = data_head_ % Ring::kDataSize;
  const bool wraps = offset + length > span_ ||
                     (length <= kSmall && offset >= kPopulateStep && data_head_ == data_tail_);
  return wraps ? data_head_ - offset + Ring::kDataSize : data_head_;
}

bool Producer::has_room() const {
  constexpr uint32_t kMost = kMaxMtu + kLine;
  return head_ - reaped_ + 2 <= Ring::kFrames &&
         data_start(kMost) + kMost - data_tail_ <= Ring::kDataSize;
}

// Null if the data area is full.
std::byte* Producer::reserve(Frame& frame, uint32_t length) {
  const uint32_t start = data_start(length);
  const uint32_t end = start + lines(length);
  if (end - data_tail_ > Ring::kDataSize) return nullptr;
  data_head_ = end;
  const uint32_t offset = start % Ring::kDataSize;
  if (offset + length > populated_) [[unlikely]] {
    // One call costs far less than a fault on each page. If it fails, the faults do the work.
    const int saved = errno;
    madvise(ring_.data + populated_, kPopulateStep, MADV_POPULATE_WRITE);
    errno = saved;
    populated_ += kPopulateStep;
  }
  frame.data_offset().set(offset);
  return ring_.data + offset;
}

void Producer::publish(Frame& frame, uint32_t source, Pending pending) {
  const bool is_filling =
      head_ - reaped_ >= Ring::kFrames / 2 || data_head_ - data_tail_ >= span_ / 2;
  const bool is_streaming = head_ - reaped_ >= kStream;
  if (is_streaming) source |= Frame::kStreaming;
  frame.source.set(source | (pending.stands_for_ack || is_filling ? uint32_t{Frame::kReport} : 0));
  pending.data_end = data_head_;
  pending_[head_ % Ring::kFrames] = pending;
  frame.stamp.store(++head_);
  is_unannounced_ = is_streaming;
  if (is_streaming && head_ % kAnnounceEvery == 0) announce();
  claim_line(&ring_.frames[(head_ + 10) % Ring::kFrames]);
}

bool Producer::put_route(const Route& route) {
  if (!has_room()) return false;
  Frame& frame = ring_.frames[head_ % Ring::kFrames];
  const RouteRecord record = RouteRecord::of(route);
  std::byte* to = reserve(frame, sizeof record);
  if (to == nullptr) return false;
  std::memcpy(to, &record, sizeof record);
  route_ = route;
  publish(frame, Frame::kRoute, {});
  return true;
}

// Lends, or copies to the data area, as much of the run as suits one frame.
Sent Producer::put_payload(Frame& frame, Packet& run, Buffers payload, bool& is_loan) {
  Buffer lent{};
  if (run.length >= kShortestLoan && run.has(Packet::kLendable) && lender.is_wanted()) {
    lent = Buffers(payload).take(std::min(run.length, kLongestLoan));
    if (lent.length != run.length) lent.length &= -run.mtu;
  }
  uint32_t length = lent.length;
  if (lent.data != nullptr && length >= kShortestLoan) {
    const Loan loan{lent.data, length, run.source, is_response(run.operation)};
    if (!lender.lend(head_, loan)) return Sent::kFault;
    is_loan = true;
  } else {
    length = std::min(run.length, run_length(run));
    const uint32_t before = data_head_;
    std::byte* to = reserve(frame, length);
    if (to == nullptr) return Sent::kBlocked;
    if (!payload.gather(to, length)) [[unlikely]] {
      data_head_ = before;
      return Sent::kFault;
    }
  }
  if (length != run.length) run.flags &= ~Packet::kLast;
  run.length = length;
  return Sent::kYes;
}

// A short RC send gets its own copy of the code, in which most tests fold away.
Sent Producer::put(const Route& route, Packet& run, Buffers payload) {
  const uint32_t length = run.length;
  if (run.service == Service::kRc && run.operation == Operation::kSend && run.mtu != 0 &&
      length <= Frame::inline_room(Operation::kSend)) {
    return put(run, payload, Service::kRc, Operation::kSend, length);
  }
  return put_any(route, run, payload);
}

Sent Producer::put_any(const Route& route, Packet& run, Buffers payload) {
  if ((run.service == Service::kUd || run.mtu == 0) && route != route_ && !put_route(route)) {
    return Sent::kBlocked;
  }
  return put(run, payload, run.service, run.operation, run.length);
}

Sent Producer::put(Packet& run, Buffers payload, Service service, Operation operation,
                   uint32_t length) {
  if (head_ - reaped_ == Ring::kFrames) [[unlikely]]
    return Sent::kBlocked;
  Frame& frame = ring_.frames[head_ % Ring::kFrames];
  uint32_t notes = wants_acks_ ? uint32_t{Frame::kWantsAck} : 0;
  if (length <= Frame::inline_room(operation)) [[likely]] {
    if (!payload.gather(frame.inline_payload(operation), length)) return Sent::kFault;
  } else {
    bool is_loan = false;
    if (const Sent sent = put_payload(frame, run, payload, is_loan); sent != Sent::kYes)
      return sent;
    if (is_loan) notes |= Frame::kLoan;
    length = run.length;
  }
  frame.service = static_cast<uint8_t>(service);
  frame.operation = static_cast<uint8_t>(operation);
  frame.flags = run.flags;
  frame.syndrome = run.syndrome;
  frame.destination.set(raw(run.destination));
  frame.psn.set(run.psn.value());
  frame.length.set(length);
  frame.immediate.set(run.immediate);
  frame.selector.set(service == Service::kUd ? run.key : raw(run.srq));
  if (operation != Operation::kSend) {
    frame.remote.key.set(run.key);
    frame.remote.dma_length.set(run.dma_length);
    frame.remote.address.set(run.address);
    if (length == 0) {
      frame.remote.operands[0].set(run.swap_add);
      frame.remote.operands[1].set(run.compare);
    }
  }
  Pending pending;
  if (run.mtu != 0) [[likely]] {
    notes |= (__builtin_ctz(run.mtu) - 7) << 24;
    if (!is_response(operation) && run.has(Packet::kAckRequest)) {
      pending = {.requester = run.source,
                 .end = run.psn + packet_count(length, run.mtu),
                 .stands_for_ack = operation <= Operation::kWrite && !wants_acks_};
    }
  }
  publish(frame, raw(run.source) | notes, pending);
  return Sent::kYes;
}

bool Producer::reap_to(uint64_t consumed, Acceptor& acceptor) {
  const auto end = static_cast<uint32_t>(consumed);
  if (end - reaped_ > head_ - reaped_) [[unlikely]]
    return false;
  // The frames are read back only if the consumer has refused one.
  const bool any_refused = consumed >> 32 != refusals_;
  refusals_ = static_cast<uint32_t>(consumed >> 32);
  lender.settle(reaped_, end);
  // One report covers a QP's consecutive frames.
  Qpn requester{};
  Psn accepted;
  for (; reaped_ != end; ++reaped_) {
    const Pending& pending = pending_[reaped_ % Ring::kFrames];
    data_tail_ = pending.data_end;
    if (!pending.stands_for_ack) continue;
    if (any_refused && ring_.frames[reaped_ % Ring::kFrames].stamp.load() != reaped_ + 1) continue;
    if (requester != pending.requester && requester != Qpn{})
      acceptor.on_accepted(requester, accepted);
    requester = pending.requester;
    accepted = pending.end;
  }
  if (requester != Qpn{}) acceptor.on_accepted(requester, accepted);
  return true;
}

uint32_t Producer::consumed() const {
  const auto end = static_cast<uint32_t>(ring_.consumed.load());
  return end - reaped_ <= head_ - reaped_ ? end : reaped_;
}

bool Producer::holds_frame_of(Qpn requester) const {
  for (uint32_t index = consumed(); index != head_; ++index) {
    if (pending_[index % Ring::kFrames].requester == requester) return true;
  }
  return false;
}

void Producer::recall(Qpn requester) {
  for (uint32_t index = reaped_; index != head_; ++index) {
    Pending& pending = pending_[index % Ring::kFrames];
    if (pending.requester == requester) pending = {.data_end = pending.data_end};
  }
}

}  // namespace uroce::device
