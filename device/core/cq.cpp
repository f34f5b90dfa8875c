#include "device/core/cq.h"

#include <cerrno>

#include "common/error.h"

namespace uroce::device {

bool Cq::push(const Completion& completion, Qpn qp, Timers& timers) {
  const std::lock_guard guard(sharing);
  if (unconsumed() >= init_.capacity || overrun_) {
    if (!overrun_) init_.observer->on_async_event(IBV_EVENT_CQ_ERR);
    needs_care_ = overrun_ = true;
    return false;
  }
  if (init_.timestamps) entry(produced_).timestamp = urocedv_to_le64(monotonic_now());
  write(completion, qp);
  if (armed_ != Armed::kNo) notify(completion, timers);
  return true;
}

void Cq::arm(bool solicited_only) {
  const std::lock_guard guard(sharing);
  set_armed(std::max(armed_, solicited_only ? Armed::kSolicited : Armed::kAny));
}

void Cq::moderate(uint16_t count, uint16_t microseconds) {
  enough_ = count;
  period_ = microseconds * kMicrosecond;
}

void Cq::notify(const Completion& completion, Timers& timers) {
  const bool failed = urocedv_cqe_status_of(completion.control) != UROCEDV_CQE_SUCCESS;
  if (armed_ == Armed::kSolicited && !completion.solicited && !failed) return;
  if (++held_ >= enough_ || period_ == 0 || failed) return fire();
  if (!period_running_) timers.set(*this, monotonic_now() + period_);
  period_running_ = true;
}

void Cq::fire() {
  set_armed(Armed::kNo);
  held_ = 0;
  init_.observer->on_completion();
}

void Cq::expire() {
  const std::lock_guard guard(sharing);
  period_running_ = false;
  if (held_ > 0) fire();
}

void Cq::resize(const urocedv_ring& ring, uint32_t capacity) {
  const uint32_t waiting = unconsumed();
  if (waiting > capacity) fail(EINVAL, "{} completions are waiting in the CQ", waiting);
  for (uint32_t step = 0; step < ring.count; ++step) {
    const uint32_t index = produced_ - waiting + step;
    auto& cqe = *static_cast<urocedv_cqe*>(urocedv_ring_entry(&ring, index));
    if (step < waiting) cqe = entry(index);
    // An entry that is still to be written must look as if it were from the lap before.
    const uint32_t owner = owner_bit(ring, step < waiting ? index : index - ring.count);
    const uint32_t rest = urocedv_from_le32(cqe.control) & ~urocedv_cqe_owner_bits(1);
    cqe.control = urocedv_to_le32(rest | owner);
  }
  init_.ring = ring;
  init_.capacity = capacity;
}

}  // namespace uroce::device
