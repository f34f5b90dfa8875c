#include "device/shm/producer.h"

#include <sys/mman.h>

#include <cerrno>

#include "common/clock.h"
#include "device/limits.h"

namespace uroce::device {
namespace {

constexpr uint32_t kLongRun = 8 << 10;  // worth reading the clock for
constexpr uint32_t kLongestRun = 64 << 10;
constexpr uint32_t kPopulateStep = 128 << 10;
// Only a stream gains from a long ring. Messages that go one at a time keep to its first pages.
constexpr uint32_t kShortSpan = 96 << 10;

// A long message goes in several runs, so that the consumer copies one while the next is written.
uint32_t run_length(const Packet& run) {
  const uint32_t whole = run.operation == Operation::kReadResponse ? run.length : run.dma_length;
  return std::clamp((whole / 4) & -kMaxMtu, kLongRun, kLongestRun);
}

uint32_t lines(uint32_t length) { return (length + kLine - 1) & -kLine; }

}  // namespace

uint32_t Producer::data_start(uint32_t length, bool is_empty) const {
  const uint32_t offset = data_head_ % Ring::kDataSize;
  const bool wraps = offset + length > span_ || (is_empty && offset >= kShortSpan);
  return wraps ? data_head_ - offset + Ring::kDataSize : data_head_;
}

bool Producer::has_room() const {
  constexpr uint32_t kMost = kMaxMtu + kLine;
  return head_ - reaped_ + 2 <= Ring::kFrames &&
         data_start(kMost, data_head_ == data_tail_) + kMost - data_tail_ <= Ring::kDataSize;
}

// Null if the data area is full.
std::byte* Producer::find_data(uint32_t length) {
  const uint32_t start = data_start(length, data_head_ == data_tail_);
  if (data_head_ == data_tail_) data_head_ = data_tail_ = start;
  const uint32_t end = start + lines(length);
  if (end - data_tail_ > Ring::kDataSize) return nullptr;
  found_end_ = end;
  const uint32_t offset = start % Ring::kDataSize;
  if (offset + length > populated_) [[unlikely]] {
    // One call costs far less than a fault on each page. If it fails, the faults do the work.
    const int saved = errno;
    madvise(ring_.data + populated_, kPopulateStep, MADV_POPULATE_WRITE);
    errno = saved;
    populated_ += kPopulateStep;
  }
  next_frame().data_offset().set(offset);
  return ring_.data + offset;
}

// Takes the lines that the next payload will need, if it is like the last. The producer does this
// while it waits for a lone message's reply, which the consumer would delay by doing it.
void Producer::warm() {
  const uint32_t length = std::exchange(to_warm_, 0);
  const uint32_t start = data_start(length, true);
  const uint32_t offset = start % Ring::kDataSize;
  if (start + lines(length) - data_tail_ <= Ring::kDataSize && offset + length <= populated_) {
    dirty_lines(ring_.data + offset, length);
  }
}

// Far along a stream's ring, lines have left the cores' own caches before they come round again. If
// the cores share the next one, having them dirtied only slows the stream by a quarter. If not, it
// is four times as fast. A virtual machine's cores move between the two, so this goes by the clock.
bool Producer::fill_long(std::byte* to, Buffers payload, uint32_t length, uint8_t& flags) {
  constexpr ptrdiff_t kFarAlong = 512 << 10;
  constexpr Nanos kSlowBytesPerNano = 6;
  constexpr uint32_t kSlowFills = 4;
  constexpr uint32_t kDirtyFills = 16384;
  if (to - ring_.data < kFarAlong) return payload.gather(to, length);
  if (dirty_fills_ != 0) {
    --dirty_fills_;
    return payload.gather(to, length);
  }
  flags = Frame::kLeaveClean;
  const Nanos start = monotonic_now();
  const bool is_done = payload.gather(to, length);
  slow_fills_ = (monotonic_now() - start) * kSlowBytesPerNano > length ? slow_fills_ + 1 : 0;
  if (slow_fills_ == kSlowFills) {
    slow_fills_ = 0;
    dirty_fills_ = kDirtyFills;
  }
  return is_done;
}

bool Producer::put_route(const Route& route) {
  if (!has_room()) return false;
  const RouteRecord record = RouteRecord::of(route);
  std::byte* to = find_data(sizeof record);
  if (to == nullptr) return false;
  std::memcpy(to, &record, sizeof record);
  route_ = route;
  data_head_ = found_end_;
  publish(next_frame(), Frame::kRoute, Pending{}, false);
  return true;
}

Sent Producer::put(const Route& route, Packet& run, Buffers payload) {
  if ((run.service == Service::kUd || run.mtu == 0) && !has_route(route) && !put_route(route)) {
    return Sent::kBlocked;
  }
  if (is_full()) [[unlikely]]
    return Sent::kBlocked;
  uint32_t notes = wants_acks_ ? uint32_t{Frame::kWantsAck} : 0;
  // It lends, or copies, as much of the run as suits one frame.
  Buffer lent{};
  const bool joins_stream = run.has(Packet::kFirst) && head_ != reaped_;
  if (run.length >= (joins_stream ? kShortestLoan : kShortestLoneLoan) &&
      run.has(Packet::kLendable) && lender.is_wanted()) {
    lent = Buffers(payload).take(std::min(run.length, kLongestLoan));
    if (lent.length != run.length) lent.length &= -run.mtu;
  }
  uint32_t length = lent.length;
  uint8_t flags = 0;
  if (lent.data != nullptr && length >= kShortestLoan) {
    const Loan loan{lent.data, length, run.source, is_response(run.operation)};
    if (!lender.lend(head_, loan)) return Sent::kFault;
    notes |= Frame::kLoan;
  } else {
    length = std::min(run.length, run_length(run));
    std::byte* to = reserve(run.operation, length);
    if (to == nullptr) [[unlikely]]
      return Sent::kBlocked;
    if (length >= kLongRun ? !fill_long(to, payload, length, flags) : !payload.gather(to, length))
        [[unlikely]]
      return Sent::kFault;
  }
  if (length != run.length) run.flags &= ~Packet::kLast;
  run.length = length;
  publish(run, run.flags | flags, notes, run.mtu != 0 ? packet_count(length, run.mtu) : 0);
  return Sent::kYes;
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
