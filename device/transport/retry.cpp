// The requester's recovery from loss, silence and a receiver that is not ready.
#include "device/transport/qp.h"

namespace uroce::device {
namespace {

// A peer is a thread that may wait for a CPU, so shorter timeouts would fail healthy connections.
constexpr int kShortestTimeoutCode = 13;
constexpr int kLooksInTimeout = 4;
constexpr uint8_t kEndlessRnrRetries = 7;
constexpr uint8_t kMostProbeDoublings = 12;
// What a socket's buffer pays for a packet, on top of its payload.
constexpr uint32_t kPacketOverhead = 256;

// The specification's table: 10 us, 20 us, 30 us, 40 us, 60 us, 80 us... with 0 as the longest.
Nanos rnr_delay(uint8_t code) {
  if (code == 1) return 10 * kMicrosecond;
  const int step = code == 0 ? 32 : code;
  return (step % 2 == 0 ? 10 : 15) * kMicrosecond << step / 2;
}

}  // namespace

void Requester::go_back() {
  next_ = done_;
  next_first_ = done_first_;
  sent_ = acked_;
  unanswered_ = 0;
  release_window();
}

// Resends after a sign of loss. Later signs of the same loss are ignored.
void Requester::recover() {
  if ((recovering_ && !probing_) || hold_ != Hold::kNo) return;
  recovering_ = true;
  probing_ = false;
  timed_at_ = kNever;
  ++qp_.fabric.counters.retries;
  if (qp_.link->window != nullptr) qp_.link->window->on_loss();
  go_back();
}

void Requester::on_rnr(uint8_t timer_code) {
  ++qp_.fabric.counters.rnr_naks_received;
  if (hold_ != Hold::kNo) return;
  if (qp_.attr.rnr_retry != kEndlessRnrRetries && rnr_retries_++ >= qp_.attr.rnr_retry) {
    return fail(UROCEDV_CQE_RNR_RETRY_EXC_ERR, nullptr);
  }
  go_back();
  hold_ = Hold::kRnrHeard;
  rnr_code_ = timer_code;
  retries_ = 0;
  timed_at_ = kNever;
  qp_.fabric.timers.set(*this, qp_.fabric.timers.now);
}

void Requester::charge_window(uint32_t bytes, uint32_t packets, bool is_new) {
  const uint32_t cost = bytes + packets * kPacketOverhead;
  qp_.link->window->charge(cost);
  charged_ += cost;
  if (is_new && timed_at_ == kNever) {
    timed_at_ = qp_.fabric.timers.now;
    timed_end_ = sent_;
  }
}

void Requester::release_window() {
  if (charged_ != 0) qp_.link->window->give_up(charged_);
  charged_ = 0;
}

// `packets` have just been acknowledged.
void Requester::open_window(uint32_t packets) {
  Window& window = *qp_.link->window;
  // The probe alone is acknowledged, so what followed it was lost.
  if (probing_ && acked_ == sent_ && packets == 1 && acked_ != high_) window.on_loss();
  probing_ = false;
  const uint32_t left = sent_ - acked_;
  const auto share =
      left == 0 ? charged_ : static_cast<uint32_t>(uint64_t{charged_} * packets / (left + packets));
  charged_ -= share;
  window.on_delivered(share);
  if (timed_at_ != kNever && acked_ - timed_end_ <= kMask24) {
    window.on_round_trip(qp_.fabric.timers.now - timed_at_);
    timed_at_ = kNever;
  }
  // The timer may be set far ahead, from the silence that has just ended.
  if (probes_ != 0 && hold_ == Hold::kNo) watch();
}

Nanos Requester::ack_timeout() const {
  if (qp_.attr.timeout == 0) return kNever;
  return Nanos{4096} << std::max(qp_.attr.timeout & 31, kShortestTimeoutCode);
}

// On a lossy link, probes come well before the timeout, and use up no retry.
bool Requester::may_probe() const {
  return qp_.link->window != nullptr && heard_ && qp_.attr.retry_cnt != 0;
}

// How long until the next look at a silence.
Nanos Requester::patience() const {
  const Nanos longest = std::min(ack_timeout() / kLooksInTimeout, kSecond);
  return may_probe() ? std::min(longest, qp_.link->window->probe_interval << probes_) : longest;
}

// The fast path neither reads the clock nor moves the timer. So the timer first notes when it
// found things moving, and a silence is counted from there.
void Requester::watch() {
  moved_ = true;
  probes_ = 0;
  // Where nothing is lost, the first look is a late one: with thousands of QPs, each look costs.
  const Nanos delay = qp_.link->window != nullptr ? patience() : kLooksInTimeout * patience();
  qp_.fabric.timers.set(*this, qp_.fabric.timers.now + delay);
}

void Requester::expire() {
  Timers& timers = qp_.fabric.timers;
  if (hold_ == Hold::kRnrHeard) {
    hold_ = Hold::kRnrDelay;
    return timers.set(*this, timers.now + rnr_delay(rnr_code_));
  }
  if (hold_ == Hold::kRnrDelay) {
    hold_ = Hold::kNo;
    recovering_ = false;
    watch();
    return resume();
  }
  if (acked_ == high_) return;
  const bool awaits_turn = sent_ == acked_ && qp_.requester_place.is_queued();
  if (moved_ || awaits_turn) {
    moved_ = false;
    silent_since_ = timers.now;
  } else if (timers.now - silent_since_ >= ack_timeout()) {
    silent_since_ = timers.now;
    if (!qp_.link->peer_is_behind(qp_.number)) {
      ++qp_.fabric.counters.timeouts;
      if (retries_++ >= qp_.attr.retry_cnt) return fail(UROCEDV_CQE_RETRY_EXC_ERR, nullptr);
      probe();
    }
  } else if (may_probe()) {
    probe();
  }
  timers.set(*this, timers.now + patience());
}

// Resends the oldest packet alone: a peer that is only slow is not buried in copies.
void Requester::probe() {
  ++qp_.fabric.counters.retries;
  probes_ = std::min<uint8_t>(probes_ + 1, kMostProbeDoublings);
  probing_ = qp_.link->window != nullptr;
  recovering_ = true;
  go_back();
  resume();
}

}  // namespace uroce::device
