// The device's end of a completion queue.
#pragma once

#include "device/commands.h"
#include "device/core/sharing.h"
#include "device/core/timers.h"

namespace uroce::device {

class Engine;

// A CQE in host order, less its owner bit and timestamp.
struct Completion {
  uint32_t control = 0;
  uint32_t queue = 0;
  uint32_t byte_len = 0;
  uint32_t immediate = 0;
  uint32_t source = 0;
  bool solicited = false;
};

class Cq final : Timer {
 public:
  explicit Cq(const CqInit& init, Engine* owner = nullptr) : engine(owner), init_(init) {}

  // False if the CQ has overrun. `timers` are those of the calling lane.
  bool push(const Completion& completion, Qpn qp, Timers& timers);
  // Whether push() would only write().
  bool is_quiet() const {
    return !sharing.is_shared() && !needs_care_ && unconsumed() < init_.capacity;
  }
  void write(const Completion& completion, Qpn qp) {
    const uint32_t index = produced_++;
    const uint32_t owner = owner_bit(init_.ring, index);
    urocedv_cqe& cqe = entry(index);
    cqe.queue = urocedv_to_le32(completion.queue);
    cqe.qpn = urocedv_to_le32(raw(qp));
    cqe.byte_len = urocedv_to_le32(completion.byte_len);
    cqe.immediate = urocedv_to_le32(completion.immediate);
    cqe.source = urocedv_to_le32(completion.source);
    urocedv_store_release(&cqe.control, completion.control | owner);
  }

  bool is_empty() {
    const std::lock_guard guard(sharing);
    return unconsumed() == 0;
  }

  // The caller holds the lock of a lane that uses the CQ, or of all lanes.
  void arm(bool solicited_only);
  // These two are called only while no lane runs.
  void moderate(uint16_t count, uint16_t microseconds);
  void resize(const urocedv_ring& ring, uint32_t capacity);

  Sharing sharing;
  Engine* const engine;

 private:
  enum class Armed : uint8_t { kNo, kSolicited, kAny };

  static uint32_t owner_bit(const urocedv_ring& ring, uint32_t index) {
    return urocedv_cqe_owner_bits((index & ring.count) == 0 ? 1 : 0);
  }
  urocedv_cqe& entry(uint32_t index) const {
    return static_cast<urocedv_cqe*>(init_.ring.entries)[index & (init_.ring.count - 1)];
  }
  void set_armed(Armed armed) {
    armed_ = armed;
    needs_care_ = armed != Armed::kNo || overrun_ || init_.timestamps;
  }
  uint32_t unconsumed() const {
    return produced_ - urocedv_load_acquire(&init_.ring.doorbell->index);
  }
  void notify(const Completion& completion, Timers& timers);
  void fire();
  void expire() override;

  CqInit init_;
  uint32_t produced_ = 0;
  Armed armed_ = Armed::kNo;
  bool overrun_ = false;
  bool needs_care_ = init_.timestamps;
  // Moderation holds an event back until there are enough CQEs, or the period has passed.
  bool period_running_ = false;
  uint32_t held_ = 0;
  uint32_t enough_ = 0;
  Nanos period_ = 0;
};

}  // namespace uroce::device
