// The device's end of a receive queue, shared or not.
#pragma once

#include <algorithm>
#include <array>

#include "common/prefetch.h"
#include "device/commands.h"
#include "device/core/sharing.h"
#include "device/limits.h"

namespace uroce::device {

// A receive WQE that has left its ring, which software may now overwrite.
struct Receive {
  uint32_t tag = 0;
  uint32_t count = 0;  // above kMaxSge if the WQE is malformed
  std::array<urocedv_data_seg, kMaxSge> segments;
};

class ReceiveQueue {
 public:
  ReceiveQueue(const urocedv_ring& ring, Pd domain, uint32_t number)
      : pd(domain), queue(number), ring_(ring) {}

  uint32_t capacity() const { return ring_.count; }
  // None, if the doorbell record is impossible.
  uint32_t waiting() const {
    const uint32_t count =
        ring_.count != 0 ? urocedv_load_acquire(&ring_.doorbell->index) - taken_ : 0;
    return count <= ring_.count ? count : 0;
  }

  bool take(Receive& receive) {
    if (!peek(0, receive)) [[unlikely]]
      return false;
    ++taken_;
    return true;
  }

  // The next WQE, if it has exactly one segment. drop() takes it.
  const urocedv_recv_wqe* peek_single() const {
    if (urocedv_load_acquire(&ring_.doorbell->index) - taken_ - 1 >= ring_.count) return nullptr;
    const auto* wqe = static_cast<const urocedv_recv_wqe*>(urocedv_ring_entry(&ring_, taken_));
    return urocedv_recv_wqe_segments(wqe) == 1 ? wqe : nullptr;
  }
  void drop() { ++taken_; }
  void prefetch() const {
    if (ring_.count == 0) return;
    fetch_line(ring_.doorbell);
    fetch_line(urocedv_ring_entry(&ring_, taken_));
  }

  bool peek(uint32_t position, Receive& receive) const {
    if (waiting() <= position) [[unlikely]]
      return false;
    const auto* wqe =
        static_cast<const urocedv_recv_wqe*>(urocedv_ring_entry(&ring_, taken_ + position));
    const uint32_t control = urocedv_from_le32(wqe->control);
    receive.tag = urocedv_recv_wqe_tag_of(control);
    receive.count = urocedv_recv_wqe_segments_of(control);
    const auto* segments = reinterpret_cast<const urocedv_data_seg*>(wqe + 1);
    if (receive.count > kMaxSge || sizeof *wqe + receive.count * sizeof *segments > ring_.stride)
        [[unlikely]] {
      receive.count = kMaxSge + 1;
    } else if (receive.count == 1) [[likely]] {
      receive.segments[0] = segments[0];
    } else {
      for (uint32_t i = 0; i < receive.count; ++i) receive.segments[i] = segments[i];
    }
    return true;
  }

  void reset() {
    taken_ = 0;
    if (ring_.count != 0) urocedv_store_release(&ring_.doorbell->index, 0);
  }
  // Throws EINVAL if the waiting WQEs do not fit.
  void resize(const urocedv_ring& ring);

  const Pd pd;
  const uint32_t queue;

 private:
  urocedv_ring ring_;
  uint32_t taken_ = 0;
};

class Srq {
 public:
  explicit Srq(const SrqInit& init)
      : queue(init.ring, init.pd, init.queue),
        port(init.port),
        xrcd(init.xrcd),
        cq(init.cq),
        observer_(init.observer) {}

  [[gnu::noinline]] bool take(Receive& receive) {
    const std::lock_guard guard(sharing);
    if (!queue.take(receive)) return false;
    if (limit != 0 && queue.waiting() < limit) [[unlikely]] {
      limit = 0;
      observer_->on_async_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return true;
  }

  // Whether take() would need no lock, and raise no event.
  bool is_quiet() const { return !sharing.is_shared() && queue.waiting() > limit; }

  ReceiveQueue queue;
  Sharing sharing;
  uint32_t limit = 0;
  const uint32_t port;
  // Of an XRC SRQ.
  Xrcd* const xrcd;
  Cq* const cq;
  Qpn number{};

 private:
  Observer* observer_;
};

}  // namespace uroce::device
